package monitor

import (
	"bytes"
	"fmt"
	"strings"
	"sync"

	"github.com/VictoriaMetrics/metrics"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/steps"
)

// maxSeries bounds one metric's label sets, whatever the events carry.
const maxSeries = 64

// A family is the series of one metric. The library writes no help text, so each
// family has a set of its own to put a header on.
type family struct {
	name, help string
	labels     []string
	set        *metrics.Set
	series     map[string]*metrics.Counter
}

// with returns the series for these label values, and creates it at 0.
func (f *family) with(values ...any) *metrics.Counter {
	name := f.name
	if len(values) > 0 {
		pairs := make([]string, len(values))
		for i, value := range values {
			pairs[i] = fmt.Sprintf("%s=%q", f.labels[i], value)
		}
		name += "{" + strings.Join(pairs, ",") + "}"
	}
	if f.series[name] == nil {
		if len(f.series) == maxSeries {
			return new(metrics.Counter)
		}
		f.series[name] = f.set.NewCounter(name)
	}
	return f.series[name]
}

// A tally holds every metric. Counters exist from the start, since an alert on
// increase() misses a series that is born at 1.
type tally struct {
	mu       sync.Mutex
	families []*family
	noticed  map[drain.Reason]bool // since the instance last began to serve
	active   map[string]bool       // codes of problems

	state, protected, jobs, atRisk, deadline, problems, problem *family
	notices, drains, steps, restores, hook, flips               *family
	started, ended, refused, returned                           *family
}

func newTally() *tally {
	t := &tally{noticed: map[drain.Reason]bool{}, active: map[string]bool{}}
	add := func(name, help string, labels ...string) *family {
		f := &family{"lastcall_" + name, help, labels, metrics.NewSet(), map[string]*metrics.Counter{}}
		if len(labels) == 0 {
			f.with()
		}
		t.families = append(t.families, f)
		return f
	}
	t.state = add("state", "1 for the state that the instance is in.", "state")
	t.protected = add("protected", "1 while AWS has confirmed scale-in protection.")
	t.jobs = add("jobs", "Jobs that run or wait for protection.")
	t.atRisk = add("at_risk", "1 once a notice has said that the instance may go.")
	t.deadline = add("deadline_timestamp_seconds", "The drain's deadline in Unix time, or 0 without one.")
	t.problems = add("problems", "Lasting faults, as lastcall status lists them.")
	t.problem = add("problem", "1 while this lasting fault is present.", "code")
	t.notices = add("notices_total", "Notices received.", "reason")
	t.drains = add("drains_total", "Drains that have ended.", "reason")
	t.steps = add("steps_total", "Steps that have ended.", "type", "status")
	t.restores = add("restores_total", "Steps undone on a return to service.")
	t.hook = add("hook_events_total", "Openings, heartbeats and completions of the lifecycle hook.", "outcome")
	t.flips = add("protection_changes_total", "Times that scale-in protection was set or cleared.")
	t.started = add("jobs_started_total", "Jobs granted.")
	t.ended = add("jobs_ended_total", "Jobs that have ended.", "outcome")
	t.refused = add("jobs_refused_total", "Jobs refused.")
	t.returned = add("messages_returned_total", "SQS messages that went back to their queue.")

	for _, reason := range drain.Reasons {
		t.notices.with(reason)
		t.drains.with(reason)
	}
	for _, typ := range steps.Types {
		for _, status := range []api.StepStatus{api.StepDone, api.StepFailed, api.StepCutOff, api.StepSkipped} {
			t.steps.with(typ.Name, status)
		}
	}
	for _, outcome := range []api.Outcome{api.JobFinished, api.JobFailed, api.JobHandedBack, api.JobLetGo, api.JobExpired, api.JobCutOff} {
		t.ended.with(outcome)
	}
	for _, outcome := range []api.Outcome{api.HookOpen, api.HookHeartbeat, api.HookCompleted, api.HookLaunched} {
		t.hook.with(outcome)
	}
	return t
}

func (t *tally) observe(event api.Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch event.Type {
	case api.EventState:
		if event.State == api.Serving {
			clear(t.noticed)
		}
	case api.EventNotice:
		if !t.noticed[event.Reason] { // it comes again when its deadline moves
			t.noticed[event.Reason] = true
			t.notices.with(event.Reason).Inc()
		}
	case api.EventDrained:
		t.drains.with(event.Report.Reason).Inc()
	case api.EventStep:
		if status := event.Step.Status; status.Final() {
			t.steps.with(event.Step.Type, status).Inc()
		}
	case api.EventRestored:
		t.restores.with().Inc()
	case api.EventHook:
		t.hook.with(event.Outcome).Inc()
	case api.EventProtection:
		t.flips.with().Inc()
	case api.EventJobStarted:
		t.started.with().Inc()
	case api.EventJobEnded:
		t.ended.with(event.Outcome).Inc()
		t.ended.with(api.JobFinished).Add(event.AlsoFinished)
	case api.EventJobRefused:
		t.refused.with().Inc()
	case api.EventMessage:
		t.returned.with().Inc()
	case api.EventProblem:
		t.active[event.Problem.Code] = true
		t.problem.with(event.Problem.Code).Set(1)
	case api.EventProblemCleared:
		delete(t.active, event.Problem.Code)
		t.problem.with(event.Problem.Code).Set(0)
	}
}

// render returns the page whole, so that no slow client holds the lock.
func (t *tally) render(now api.Summary) []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, state := range api.States {
		t.state.with(state).Set(one(state == now.State))
	}
	t.protected.with().Set(one(now.Protected))
	t.jobs.with().Set(uint64(now.JobCount))
	t.atRisk.with().Set(one(now.AtRisk))
	t.deadline.with().Set(uint64(max(now.Deadline.Unix(), 0)))
	t.problems.with().Set(uint64(len(t.active)))

	var page bytes.Buffer
	for _, f := range t.families {
		kind := "gauge"
		if strings.HasSuffix(f.name, "_total") {
			kind = "counter"
		}
		fmt.Fprintf(&page, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", f.name, f.help, kind)
		f.set.WritePrometheus(&page)
	}
	return page.Bytes()
}

func one(is bool) uint64 {
	if is {
		return 1
	}
	return 0
}
