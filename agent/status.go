package agent

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/words"
)

// State says whether the instance takes work.
func (m *Machine) State() api.State {
	switch d := m.state.Drain; {
	case d != nil && d.Ended.IsZero():
		return api.Draining
	case d != nil:
		return api.Drained
	case m.state.Target.Pooled():
		return api.Waiting
	case m.paused():
		return api.Paused
	default:
		return api.Serving
	}
}

// StateEvent is the current state as an event. Until the instance's place is known, the
// state is only assumed, and scripts must not act on it.
func (m *Machine) StateEvent() (event api.Event, known bool) {
	now := m.Summary()
	return api.Event{Type: api.EventState, Time: m.now(), State: now.State, Reason: now.Reason, Deadline: now.Deadline, Message: string(now.State)}, m.announced != ""
}

func (m *Machine) announceState() {
	if state := m.State(); state != m.announced && (m.placeSettled() || (m.state.Drain != nil && !m.drainInDoubt())) {
		m.announced = state
		event, _ := m.StateEvent()
		m.publish(event)
	}
}

// Summary is the part of the status that costs the same however many jobs there are.
func (m *Machine) Summary() api.Summary {
	summary := api.Summary{
		State: m.State(), InstanceID: m.state.Instance.ID, Group: m.state.Instance.Group, Place: m.place(),
		Protected: m.protection.shown, JobCount: m.jobs.working() + m.waitingJobs.len(),
		AtRisk: m.state.Hint != nil || m.state.Drain != nil,
	}
	summary.Starting = !m.state.Ready && (summary.State == api.Serving || summary.State == api.Paused)
	if d := m.state.Drain; d != nil {
		summary.Reason, summary.Deadline = d.Reason, d.Deadline
		if d.Ended.IsZero() {
			summary.Phase = d.Phase()
		}
	} else if m.paused() {
		summary.Reason = drain.Rebalance
	}
	return summary
}

// Overview is the Status without its lists of jobs.
func (m *Machine) Overview() api.Status {
	status := api.Status{
		Summary: m.Summary(), Consumers: len(m.jobs.consumers),
		Problems: []api.Problem{}, Lifecycle: string(m.whereabouts.lifecycle), WaitingFor: m.waitingFor(),
	}
	for _, f := range m.faults {
		if f.due.IsZero() {
			status.Problems = append(status.Problems, f.Problem)
		}
	}
	for _, change := range slices.Backward(m.state.Changes) {
		if m.state.Drain == nil {
			status.Restoring = append(status.Restoring, change.Step)
		}
	}
	return status
}

// Status describes the instance.
func (m *Machine) Status() api.Status {
	status := m.Overview()
	status.Jobs = make([]api.Job, 0, m.jobs.working())
	for _, j := range m.jobs.byID {
		if j.Consumer {
			continue
		}
		shown := api.Job{ID: j.ID, UID: j.UID, Started: j.Started, Expires: j.Expires, Held: j.Held, Probe: j.Probe}
		if j.Message != nil {
			shown.QueueURL = j.Message.QueueURL
		}
		status.Jobs = append(status.Jobs, shown)
	}
	slices.SortFunc(status.Jobs, func(a, b api.Job) int { return cmp.Or(a.Started.Compare(b.Started), cmp.Compare(a.ID, b.ID)) })
	if d := m.state.Drain; d != nil {
		status.CutOff = slices.Clone(d.Jobs.CutOff)
	}
	return status
}

// waitingFor words what the drain, or the entry into service, has still to do.
func (m *Machine) waitingFor() string {
	var open []string
	add := func(applies bool, format string, args ...any) {
		if applies {
			open = append(open, fmt.Sprintf(format, args...))
		}
	}
	d := m.state.Drain
	if d == nil {
		unready := m.probes.readyFrom != 0 && len(m.notReady()) > 0
		add(unready && len(m.cfg.Ready) > 0, "ready probe %s", strings.Join(m.notReady(), ", "))
		add(unready && len(m.cfg.Ready) == 0, "units to start")
		add(m.launchAwaitsBoot() && len(m.probes.yetToAnswer(BootedProbe, true, 0)) > 0, "the boot to finish")
		return strings.Join(open, ", ")
	}
	running := d.Ended.IsZero()
	add(running && m.jobs.working() > 0, "%s", words.Count(m.jobs.working(), "job"))
	add(running && len(m.jobs.consumers) > 0, "open long polls")
	for _, step := range d.StepsWith(api.StepRunning) {
		add(true, "step %s", step)
	}
	add(d.Phase() == drain.Cordon && m.awaitingBalancers(), "the group's load balancers")
	add(m.jobs.returning > 0, "messages to return")
	add(m.finished() && m.hookIs(HookOpen) && m.hookMayBeOurs() && m.departure.firstRefusal.IsZero(), "the hook's completion")
	add(m.finished() && m.state.Termination != nil && !m.state.Termination.Accepted && !m.state.Target.Terminal(), "termination")
	return strings.Join(open, ", ")
}

// Report returns the report of the drain that is under way, or else of the last.
func (m *Machine) Report() (api.Report, bool) {
	switch {
	case m.state.Drain != nil:
		return m.state.Drain.Clone(), true
	case m.state.LastReport != nil:
		return m.state.LastReport.Clone(), true
	}
	return api.Report{}, false
}
