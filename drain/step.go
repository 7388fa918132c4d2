package drain

import (
	"context"
	"errors"
	"time"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain/finding"
)

// DefaultTimeout suits a step that has no reason to outlast a Spot notice.
const DefaultTimeout = 2 * time.Minute

// A Type is a kind of step, as the config's "type" key names it.
type Type struct {
	Name    string
	Phase   Phase         // the default
	Timeout time.Duration // the default; zero is none
	// Early steps are run from the notice on, and learn from Env.Turn when their
	// phase has reached them. Their timeout counts from then.
	Early bool
	// New returns a step that holds the default options. The config is decoded
	// into it by its mapstructure tags.
	New func() Step
}

// A Step is one configured piece of a drain. It holds options only, so that it
// can run any number of times. Run is all that it needs; it takes part in more by
// implementing the other interfaces in this file.
type Step interface {
	// Run does the work. When ctx ends it must wrap up, and when env.Kill ends it
	// must return at once. After a restart of the daemon it is run again, with
	// what it saved.
	Run(ctx context.Context, env *Env) error
}

// A Validator is a step whose options can be wrong. A config with one that fails
// does not load.
type Validator interface {
	// Validate checks the options, and touches nothing. Each error starts with the
	// key at fault, as in "unit: ...", and several are joined with errors.Join.
	Validate() error
}

// An AWSCaller is a step that needs permissions, which iam-policy then grants.
type AWSCaller interface {
	// Permissions lists what all of the step's methods need from IAM.
	Permissions() []cloud.Permission
}

// A Checker is a step that doctor can test.
type Checker interface {
	// Check tests, read-only, that Run would work on this instance.
	Check(ctx context.Context, env *Env) []finding.Finding
}

// A WriteChecker is a step with a test that has to write something.
type WriteChecker interface {
	// CheckWrite is called after Check, and only for doctor --write. It writes as Run
	// would, something small that harms nothing, and says what it has left behind.
	CheckWrite(ctx context.Context, env *Env) []finding.Finding
}

// A Restorer is a step that can undo itself.
type Restorer interface {
	// Restore undoes the change that Run saved, and is not called if Run saved
	// nothing. It is called until it returns nil, so it must be safe to repeat.
	Restore(ctx context.Context, env *Env) error
}

// An Enterer is a step that brings traffic to the instance.
type Enterer interface {
	// Enter is called once the instance is in service and ready, until it returns nil.
	// It is called again after each start of the daemon and each drain, and whenever env.Instance changes.
	// What it saves outlasts all of those, and Run and Restore get it from LoadEntry.
	Enter(ctx context.Context, env *Env) error
}

// A Quieter is a step that stops a workload, and may first have it stop taking work.
type Quieter interface {
	// Quiets reports whether the step does that, if it is configured for this phase.
	Quiets(own Phase) bool
	// Quiet is called in cordon, which it holds open until it returns. It harms nothing
	// when ctx ends. Unless the workload has exited, Run follows in the stop phase, with
	// what Quiet saved. Run may also be called without it, if cordon was missed.
	Quiet(ctx context.Context, env *Env) (exited bool, err error)
}

// A Follower is a step that goes on after its Run, as long as the instance does. A
// shutdown notice has it run again.
type Follower interface {
	// Follow is called when Run has returned, with the same record and Dir, and holds
	// back nothing. Its ctx ends when the instance is back in service or in a warm pool,
	// when the daemon stops, or when Run is due again. env.Kill ends 3 s later.
	Follow(ctx context.Context, env *Env) error
}

// A HostActor is a step that may act on this host and not only on AWS. A
// rehearsal runs it only when told to.
type HostActor interface {
	ActsOnHost() bool
}

// A QueueKeeper is a step that lets jobs carry messages of a queue.
type QueueKeeper interface {
	Queue() (url string)
}

// ErrCutOff is wrapped in a step's error to say that it had to force its workload. The
// report then shows the step as cut off.
var ErrCutOff = errors.New("it had to be forced")

// ErrCalledOff is the cause with which a step's context and Env.Kill both end
// when time has not run out: the instance is returning to service, or the daemon
// is restarting. The step ends the processes it started, and harms no other.
var ErrCalledOff = errors.New("the step was called off")

// CalledOff reports whether ctx ended with ErrCalledOff.
func CalledOff(ctx context.Context) bool {
	return errors.Is(context.Cause(ctx), ErrCalledOff)
}

// A Spec is a step with its place in the drain.
type Spec struct {
	Name    string // unique in a config
	Type    Type
	Phase   Phase
	After   []string      // steps of this or an earlier phase, without cycles
	Timeout time.Duration // zero is none
	Reasons []Reason      // empty is all
	Step    Step
	// TimeoutGiven says that Timeout is the config's own, and not the type's default.
	TimeoutGiven bool
}

// Permissions lists what the step needs from IAM, if anything.
func (s Spec) Permissions() []cloud.Permission {
	if caller, ok := s.Step.(AWSCaller); ok {
		return caller.Permissions()
	}
	return nil
}

// Check returns what the step finds on this instance.
func (s Spec) Check(ctx context.Context, env *Env) []finding.Finding {
	if checker, ok := s.Step.(Checker); ok {
		return checker.Check(ctx, env)
	}
	return []finding.Finding{finding.Pass("is configured; a %s step has no test of its own", s.Type.Name)}
}
