package rehearsal

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/service"
	builtin "github.com/lastcalld/lastcall/drain/steps"
)

const notRun = "not run, as it acts on this host (see --run-host-steps)"

// hostSteps stands between the daemon and the steps that act on this host. It
// holds them back, or else undoes them afterwards: the daemon itself would not,
// as its instance never returns to service.
type hostSteps struct {
	allowed bool

	mu      sync.Mutex
	started []startedStep
	running sync.WaitGroup
}

type startedStep struct {
	name string
	step drain.Step
	env  *drain.Env
}

// A hostStep is what the daemon gets in place of one of them.
type hostStep struct {
	drain.Step
	name  string
	steps *hostSteps
}

// A queueStep is a hostStep whose queue jobs can still name.
type queueStep struct {
	hostStep
	drain.QueueKeeper
}

func (h *hostSteps) intercept(specs []drain.Spec) {
	for i, spec := range specs {
		if !actsOnHost(spec) {
			continue
		}
		step := hostStep{spec.Step, spec.Name, h}
		specs[i].Step = step
		if q, ok := spec.Step.(drain.QueueKeeper); ok {
			specs[i].Step = queueStep{step, q}
		}
	}
}

// actsOnHost assumes the worst of a step from outside lastcall that does not say.
func actsOnHost(spec drain.Spec) bool {
	if actor, ok := spec.Step.(drain.HostActor); ok {
		return actor.ActsOnHost()
	}
	return !slices.ContainsFunc(builtin.Types, func(typ drain.Type) bool { return typ.Name == spec.Type.Name })
}

func unwrap(step drain.Step) drain.Step {
	if wrapped, ok := step.(hostStep); ok {
		return wrapped.Step
	}
	return step
}

func (s hostStep) Run(ctx context.Context, env *drain.Env) error {
	if !s.steps.allowed {
		env.Say(notRun)
		return nil
	}
	defer s.begin(env)()
	return s.Step.Run(ctx, env)
}

func (s hostStep) Quiets(own drain.Phase) bool {
	quieter, ok := s.Step.(drain.Quieter)
	return ok && s.steps.allowed && quieter.Quiets(own)
}

func (s hostStep) Quiet(ctx context.Context, env *drain.Env) (exited bool, err error) {
	defer s.begin(env)()
	return s.Step.(drain.Quieter).Quiet(ctx, env)
}

// begin notes the step for its restore. Its latest Env holds all that it has saved.
func (s hostStep) begin(env *drain.Env) (end func()) {
	h := s.steps
	h.mu.Lock()
	defer h.mu.Unlock()
	h.started = slices.DeleteFunc(h.started, func(earlier startedStep) bool { return earlier.name == s.name })
	h.started = append(h.started, startedStep{s.name, s.Step, env})
	h.running.Add(1)
	return h.running.Done
}

// markNotRun corrects a report in which the steps that were held back count as done.
func markNotRun(report *api.Report) {
	for i, step := range report.Steps {
		if step.Detail == notRun {
			report.Steps[i] = api.StepReport{Name: step.Name, Type: step.Type, Phase: step.Phase, Status: api.StepSkipped, Detail: notRun}
		}
	}
}

// restore undoes what the steps did, last first. The daemon must have stopped.
func (h *hostSteps) restore(ctx context.Context, n *narrator) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.running.Wait()
	var errs []error
	for _, started := range slices.Backward(h.started) {
		restorer, ok := started.step.(drain.Restorer)
		if !ok || started.env.Saved == nil {
			continue
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), drain.DefaultTimeout)
		env := *started.env
		env.Kill, env.Host = ctx, afterDrain{env.Host}
		switch err := restorer.Restore(ctx, &env); {
		case errors.Is(err, service.ErrNotRestarted):
			n.say(byTrouble, "step %s: %v", started.name, err)
		case err != nil:
			errs = append(errs, fmt.Errorf("restore step %s, which you must now do yourself: %w", started.name, err))
		default:
			n.say(byDaemon, "step %s: restored", started.name)
		}
		cancel()
	}
	return errors.Join(errs...)
}

// afterDrain is the Host of a step whose daemon is gone.
type afterDrain struct{ drain.Host }

func (afterDrain) Save(json.RawMessage) error { return nil }
func (afterDrain) Describe(string)            {}
