package loop

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/when"
)

// reportPoll is how often a step that ships the report looks whether its
// neighbours are done.
const reportPoll = 10 * time.Millisecond

// A stepTask is one call of a step's Run, Restore or Enter. It is the step's drain.Host.
type stepTask struct {
	end    context.CancelCauseFunc
	done   chan struct{}
	loop   *Loop
	change agent.Change // names the step and its drain
	kill   context.CancelCauseFunc
	turn   chan struct{}

	mu       sync.Mutex
	deadline time.Time
	forced   bool
}

func (l *Loop) spec(name string) *drain.Spec { return l.opts.Config.Plan().Spec(name) }

func (l *Loop) orderStep(order agent.OrderStep) {
	if order.Kind == drain.Launch {
		l.launch(order)
	}
	running := l.steps[order.Step.Name]
	if running == nil || running.change.DrainID != order.DrainID {
		return
	}
	switch order.Kind {
	case drain.Begin:
		running.schedule(order.Order)
		close(running.turn)
	case drain.Reschedule:
		running.schedule(order.Order)
	case drain.WrapUp:
		running.end(context.DeadlineExceeded)
	case drain.Kill, drain.Dismiss:
		running.kill(context.DeadlineExceeded)
	}
}

func (l *Loop) launch(order agent.OrderStep) {
	spec := l.spec(order.Step.Name)
	change := agent.Change{DrainID: order.DrainID, Reason: order.Reason, Step: spec.Name, Type: spec.Type.Name, Record: order.Saved}
	drains := filepath.Join(l.opts.Config.StateDir, "drains")
	l.startStep(change, order.Instance, order.Order, func(ctx context.Context, env *drain.Env) error {
		removeAllBut(drains, order.DrainID)
		env.Dir = filepath.Join(drains, order.DrainID, "step-"+url.PathEscape(spec.Name))
		return spec.Step.Run(ctx, env)
	}, func(m *agent.Machine, err error) { m.StepReturned(order.DrainID, spec.Name, err) })
}

func (l *Loop) restore(action agent.Restore) {
	spec, change := l.spec(action.Change.Step), action.Change
	limit := max(spec.Timeout, drain.DefaultTimeout)
	l.startStep(change, action.Instance, drain.Order{Deadline: time.Now().Add(limit)}, func(ctx context.Context, env *drain.Env) error {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		env.Kill = ctx
		if change.DrainID == "" {
			return spec.Step.(drain.Enterer).Enter(ctx, env)
		}
		return spec.Step.(drain.Restorer).Restore(ctx, env)
	}, func(m *agent.Machine, err error) { m.Restored(change, err) })
}

// startStep calls work beside the loop, but never beside an earlier call for the
// same step.
func (l *Loop) startStep(change agent.Change, instance cloud.Instance, limits drain.Order,
	work func(context.Context, *drain.Env) error, returned func(*agent.Machine, error),
) {
	killed, kill := context.WithCancelCause(l.ctx)
	ctx, end := context.WithCancelCause(killed)
	started := &stepTask{end: end, done: make(chan struct{}), loop: l, change: change, kill: kill, turn: make(chan struct{})}
	started.schedule(limits)
	env := &drain.Env{
		Instance: instance, AWS: l.aws, Log: l.opts.Log.With(zap.String("step", change.Step)),
		Reason: change.Reason, Saved: change.Record, DrainID: change.DrainID,
		Turn: started.turn, Kill: killed, Host: started,
	}
	earlier := l.steps[change.Step]
	l.steps[change.Step] = started
	l.tasks.Go(func() {
		defer close(started.done)
		defer kill(nil)
		err := earlier.wait(ctx)
		if err == nil {
			err = contain(ctx, env, work)
		}
		l.post(func(m *agent.Machine) { returned(m, err) })
	})
}

func (s *stepTask) wait(ctx context.Context) error {
	if s == nil {
		return nil
	}
	select {
	case <-s.done:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("its last run has not returned: %w", context.Cause(ctx))
	}
}

// contain keeps one step's bug from costing the rest of the drain.
func contain(ctx context.Context, env *drain.Env, work func(context.Context, *drain.Env) error) (err error) {
	defer func() {
		if bug := recover(); bug != nil {
			env.Log.Error("step panicked", zap.ByteString("stack", debug.Stack()))
			err = fmt.Errorf("it panicked: %v", bug)
		}
	}()
	return work(ctx, env)
}

func (l *Loop) callOff() {
	for _, running := range l.steps {
		running.kill(drain.ErrCalledOff)
	}
}

// removeAllBut clears away what earlier drains have left.
func removeAllBut(dir, keep string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.Name() != keep {
			_ = os.RemoveAll(filepath.Join(dir, entry.Name()))
		}
	}
}

func (s *stepTask) schedule(order drain.Order) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deadline, s.forced = order.Deadline, order.Forced
}

func (s *stepTask) Deadline() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.deadline
}

func (s *stepTask) Forced() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.forced
}

func (s *stepTask) Save(record json.RawMessage) error {
	change := s.change
	change.Record = record
	return s.loop.apply(func(m *agent.Machine) { m.StepSaved(change) }, nil)
}

func (s *stepTask) Describe(detail string) {
	s.loop.post(func(m *agent.Machine) { m.StepDescribed(s.change.DrainID, s.change.Step, detail) })
}

func (s *stepTask) Report(ctx context.Context) api.Report {
	for {
		report, _ := s.loop.Report()
		busy := slices.ContainsFunc(report.Steps, func(step api.StepReport) bool {
			return step.Status == api.StepRunning && !s.loop.spec(step.Name).Type.Early
		})
		if !busy || !when.Sleep(ctx, reportPoll) {
			return report
		}
	}
}

func (*stepTask) Extend(time.Duration) {}
func (*stepTask) Problem(error)        {}
func (*stepTask) Stopped(string, int)  {}
func (s *stepTask) Panicked(err error) { s.kill(err) }
