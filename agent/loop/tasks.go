package loop

import (
	"context"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/newest"
)

// A task is one call of a step's method. It holds that call to its slot.
type task struct {
	drain.Task
	loop     *Loop
	wrapUp   context.CancelCauseFunc // ends the call's context
	kill     context.CancelCauseFunc // ends that, and Env.Kill
	turn     chan struct{}
	reports  chan api.Report
	slot     atomic.Pointer[drain.Slot]
	timers   []*time.Timer
	reported api.Report
}

func (l *Loop) startTask(start agent.StartTask) {
	killed, kill := context.WithCancelCause(context.Background())
	ctx, wrapUp := context.WithCancelCause(killed)
	t := &task{Task: start.Task, loop: l, wrapUp: wrapUp, kill: kill, turn: make(chan struct{}), reports: make(chan api.Report, 1)}
	l.steps[t.Task] = t
	t.move(start.Slot)
	if report, found := l.machine.Report(); found {
		t.offer(report)
	}
	env := &drain.Env{
		Instance: start.Instance, AWS: l.aws, Log: l.opts.Log.With(zap.String("step", t.Step)),
		Reason: start.Reason, Saved: start.Saved, Entry: start.Entry, DrainID: t.DrainID,
		Turn: t.turn, Kill: killed, Reports: t.reports, Host: t,
	}
	l.tasks.Go(func() {
		returned := agent.TaskReturned{Task: t.Task}
		defer func() { l.deliver(delivery{before: t.forget, event: returned}) }()
		defer kill(nil)
		defer env.Recover()
		returned.Exited, returned.Err = t.call(ctx, env)
	})
}

func (t *task) call(ctx context.Context, env *drain.Env) (exited bool, err error) {
	cfg := t.loop.opts.Config
	step := cfg.Plan().Spec(t.Step).Step
	switch t.Method {
	case drain.Enter:
		return false, step.(drain.Enterer).Enter(ctx, env)
	case drain.Restore:
		return false, step.(drain.Restorer).Restore(ctx, env)
	}
	drains := filepath.Join(cfg.StateDir, "drains")
	removeAllBut(drains, t.DrainID)
	env.Dir = filepath.Join(drains, t.DrainID, "step-"+url.PathEscape(t.Step))
	switch t.Method {
	case drain.Quiet:
		return step.(drain.Quieter).Quiet(ctx, env)
	case drain.Follow:
		return false, step.(drain.Follower).Follow(ctx, env)
	default:
		return false, step.Run(ctx, env)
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

func (t *task) move(slot drain.Slot) {
	if before := t.slot.Swap(&slot); !slot.Began.IsZero() && (before == nil || before.Began.IsZero()) {
		close(t.turn)
	}
	t.stopTimers()
	if !slot.WrapUp.IsZero() {
		t.timers = []*time.Timer{
			time.AfterFunc(time.Until(slot.WrapUp), func() { t.wrapUp(context.DeadlineExceeded) }),
			time.AfterFunc(time.Until(slot.Kill), func() { t.kill(context.DeadlineExceeded) }),
		}
	}
}

func (t *task) stopTimers() {
	for _, timer := range t.timers {
		timer.Stop()
	}
}

func (t *task) forget() {
	t.stopTimers()
	delete(t.loop.steps, t.Task)
}

func (l *Loop) stopTask(stop agent.StopTask) {
	if stop.OutOfTime {
		l.steps[stop.Task].stop(context.DeadlineExceeded)
	} else {
		l.steps[stop.Task].stop(drain.ErrCalledOff)
	}
}

// stop ends the task. Follow has a moment for what is left.
func (t *task) stop(cause error) {
	t.stopTimers()
	if t.wrapUp(cause); t.Method == drain.Follow {
		t.timers = []*time.Timer{time.AfterFunc(drain.Grace, func() { t.kill(cause) })}
	} else {
		t.kill(cause)
	}
}

// shareReport gives the drain's tasks its report.
func (l *Loop) shareReport() {
	if len(l.steps) > 0 {
		report, _ := l.machine.Report()
		for _, t := range l.steps {
			t.offer(report)
		}
	}
}

// offer replaces the report that waits for the task, if this one is its drain's and is news.
func (t *task) offer(report api.Report) {
	if report.ID != t.DrainID || (t.Method == drain.Follow && reflect.DeepEqual(report, t.reported)) {
		return
	}
	t.reported = report
	newest.Put(t.reports, report)
}
