package drain

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud"
)

// An Env is what a step is given. Check gets only the first three fields.
type Env struct {
	Instance cloud.Instance
	AWS      aws.Config // its clients do not retry: use cloud.Retry
	Log      *zap.Logger

	Reason Reason
	// Saved is the record that this step last saved in this drain, or nil.
	Saved json.RawMessage
	// Entry is the record that this step's Enter last saved, or nil.
	Entry json.RawMessage

	DrainID string
	// Dir is for progress too large to save as a record. It is this step's alone
	// and lasts until the next drain. It does not exist yet, and the disk may be full.
	Dir string
	// Turn is closed once the step's phase has reached it. Only an early step
	// runs before that.
	Turn <-chan struct{}
	// Kill ends up to 3 s after the step's context. The step must then return at once.
	Kill context.Context
	// Reports delivers the drain's report at once, and again whenever it has changed.
	// A slow reader gets only the newest.
	Reports <-chan api.Report
	Host    Host
}

// A Host is the running drain, as one of its steps sees it.
type Host interface {
	// Deadline is when the step's context will end, or zero if nothing limits it
	// yet. A later notice can bring it forward, and a new job too. For Follow it is
	// when the instance is due to go.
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

	// Steps call these through the Env's methods.
	ForgetEntry()
	Extend(d time.Duration)
	Problem(err error)
	Stopped(unit string, pid int)
	Panicked(err error)
}

// Say sets the step's line in the report: what it did, with no secrets.
func (e *Env) Say(format string, args ...any) {
	e.Host.Describe(fmt.Sprintf(format, args...))
}

// Extend has the type's default timeout end no sooner than d from now. It moves neither
// a deadline nor a timeout that the config gives.
func (e *Env) Extend(d time.Duration) { e.Host.Extend(d) }

// Problem shows err among the daemon's problems, until it is called with nil or the
// step returns.
func (e *Env) Problem(err error) { e.Host.Problem(err) }

// Stopped says that a unit, or else a process, has ended. Jobs with a TTL that were
// started from it end too, since their after-script will not run.
func (e *Env) Stopped(unit string, pid int) { e.Host.Stopped(unit, pid) }

// Recover makes a panic fail this step, and not end the daemon. Defer it first in each
// goroutine that the step starts.
func (e *Env) Recover() {
	if bug := recover(); bug != nil {
		e.Log.Error("step panicked", zap.ByteString("stack", debug.Stack()))
		e.Host.Panicked(fmt.Errorf("it panicked: %v", bug))
	}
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

// ForgetEntry drops the record that Enter saved, once Run has undone what it stands for.
func ForgetEntry(env *Env) {
	if env.Entry != nil {
		env.Entry = nil
		env.Host.ForgetEntry()
	}
}

// Load returns the record last saved, or the zero value if there is none.
func Load[Record any](env *Env) (Record, error) { return decode[Record](env.Saved) }

// LoadEntry returns the record that Enter last saved, or the zero value if there is none.
func LoadEntry[Record any](env *Env) (Record, error) { return decode[Record](env.Entry) }

func decode[Record any](saved json.RawMessage) (record Record, err error) {
	if saved != nil {
		if err = json.Unmarshal(saved, &record); err != nil {
			err = fmt.Errorf("read the step's saved record: %w", err)
		}
	}
	return record, err
}
