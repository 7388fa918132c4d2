package loop

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/when"
)

// A task is its step's drain.Host. These methods are called from the step's goroutines.

// reportPoll is how often a step that ships the report looks whether its
// neighbours are done.
const reportPoll = 10 * time.Millisecond

func (t *task) Deadline() time.Time {
	if t.Method == drain.Follow {
		return t.slot.Load().Deadline
	}
	return t.slot.Load().WrapUp
}

func (t *task) Forced() bool { return !t.slot.Load().Deadline.IsZero() }

func (t *task) Save(record json.RawMessage) error {
	return t.loop.apply(agent.TaskSaved{Task: t.Task, Record: record}, nil)
}

func (t *task) ForgetEntry() {
	_ = t.loop.apply(agent.TaskSaved{Task: drain.Task{Step: t.Step, Method: drain.Enter}}, nil)
}

func (t *task) Describe(detail string) {
	t.loop.post(agent.TaskDescribed{Task: t.Task, Detail: detail})
}

func (t *task) Extend(d time.Duration) {
	t.loop.post(agent.TaskExtended{Task: t.Task, Until: time.Now().Add(d)})
}

func (t *task) Problem(err error) { t.loop.post(agent.TaskTroubled{Task: t.Task, Err: err}) }

func (t *task) Stopped(unit string, pid int) {
	t.loop.post(agent.WorkloadStopped{Unit: unit, PID: pid})
}

func (t *task) Panicked(err error) { t.loop.post(agent.TaskPanicked{Task: t.Task, Err: err}) }

func (t *task) Report(ctx context.Context) api.Report {
	plan := t.loop.opts.Config.Plan()
	for {
		report, _ := t.loop.Report()
		busy := slices.ContainsFunc(report.Steps, func(step api.StepReport) bool {
			return step.Status == api.StepRunning && !plan.Spec(step.Name).Type.Early
		})
		if !busy || !when.Sleep(ctx, reportPoll) {
			return report
		}
	}
}
