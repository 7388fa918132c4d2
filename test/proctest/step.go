package proctest

import (
	"context"
	"testing"

	"github.com/lastcalld/lastcall/drain"
)

// A Run is a step that is running, with the test in the part of the drain.
type Run struct {
	timeUp, kill context.CancelCauseFunc
	result       chan error
}

// RunStep runs a step in the background. It sets env.Kill.
func RunStep(t testing.TB, step drain.Step, env *drain.Env) *Run {
	run := &Run{result: make(chan error, 1)}
	env.Kill, run.kill = context.WithCancelCause(t.Context())
	ctx, timeUp := context.WithCancelCause(env.Kill)
	run.timeUp = timeUp
	go func() { run.result <- step.Run(ctx, env) }()
	return run
}

// TimeUp ends the step's context.
func (r *Run) TimeUp() { r.timeUp(context.DeadlineExceeded) }

// Kill ends env.Kill too.
func (r *Run) Kill() { r.kill(context.DeadlineExceeded) }

// CallOff ends both, as a resume or a restart of the daemon does.
func (r *Run) CallOff() { r.kill(drain.ErrCalledOff) }

// Wait returns the step's result.
func (r *Run) Wait() error { return <-r.result }
