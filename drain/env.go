package drain

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud"
)

// An Env is what a step is given. Check and Enter get only the first three
// fields; Restore gets Reason and Saved too.
type Env struct {
	Instance cloud.Instance
	AWS      aws.Config // its clients do not retry: use cloud.Retry
	Log      *zap.Logger

	Reason Reason
	// Saved is the record that this step last saved in this drain, or nil.
	Saved json.RawMessage

	DrainID string
	// Dir is for progress too large to save as a record. It is this step's alone
	// and lasts until the next drain. It does not exist yet, and the disk may be full.
	Dir string
	// Turn is closed once the step's phase has reached it. Only an early step
	// runs before that.
	Turn <-chan struct{}
	// Kill ends up to 3 s after the step's context, and is the last word.
	Kill context.Context
	Host Host
}

// A Host is the running drain, as one of its steps sees it.
type Host interface {
	// Deadline is when the step's context will end, or zero if nothing limits it
	// yet. A later notice can bring it forward, and a new job too.
	Deadline() time.Time
	// Forced reports whether the drain itself has a deadline.
	Forced() bool
	// Save replaces the step's record, and returns once it would survive a crash.
	// A nil record means that there is nothing to restore. It fails only if the
	// daemon is stopping.
	Save(record json.RawMessage) error
	// Describe sets the step's line in the report.
	Describe(detail string)
	// Report returns the drain's report once no step that is not early is still
	// running, or as it stands when ctx ends.
	Report(ctx context.Context) api.Report
}

// Say sets the step's line in the report: what it did, with no secrets.
func (e *Env) Say(format string, args ...any) {
	e.Host.Describe(fmt.Sprintf(format, args...))
}

// Save records a change before the step makes it, for a second run and for
// Restore. If it fails, the change must not be made. Records hold no secrets, and
// later versions must still read them.
func Save[Record any](env *Env, record Record) error {
	saved, err := json.Marshal(record)
	if err != nil {
		return fmt.Errorf("save the step's record: %w", err)
	}
	env.Saved = saved
	return env.Host.Save(saved)
}

// Forget drops the step's record: it has changed nothing after all.
func Forget(env *Env) {
	if env.Saved != nil {
		env.Saved = nil
		_ = env.Host.Save(nil) // a record too many only costs a restore that finds nothing to do
	}
}

// Load returns the record last saved, or the zero value if there is none.
func Load[Record any](env *Env) (record Record, err error) {
	if env.Saved != nil {
		if err = json.Unmarshal(env.Saved, &record); err != nil {
			err = fmt.Errorf("read the step's saved record: %w", err)
		}
	}
	return record, err
}
