package agent

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
)

// leaveService has the instance enter service anew, when it next can.
func (m *Machine) leaveService() {
	m.state.Ready, m.probes.readyFrom = false, 0
	clear(m.tasks.entered)
}

// readinessKind returns the kind of probe that says whether the instance is ready for traffic.
func (m *Machine) readinessKind() ProbeKind {
	if len(m.cfg.Ready) > 0 {
		return ReadyProbe
	}
	return StartedProbe
}

// advanceReadiness makes the instance ready once its workload is back, and a look since then
// has found each probe true. It stays so until it leaves service.
func (m *Machine) advanceReadiness() {
	// The saved state, which may have a drain, is known by the time that clients are let in.
	entering := !m.state.Ready && !m.jobs.admittingSince.IsZero() &&
		m.state.Drain == nil && m.place() != api.PlacePooled && m.restored(stopsWorkload)
	m.probes.requireFreshLooks(entering, &m.probes.readyFrom)
	if entering && len(m.notReady()) == 0 {
		if m.state.Ready = true; len(m.cfg.Ready) > 0 {
			m.publish(api.Event{Type: api.EventReady, Message: "ready for traffic"})
		}
	}
}

func (m *Machine) notReady() []string {
	return m.probes.yetToAnswer(m.readinessKind(), true, m.probes.readyFrom)
}

// serviceTasks lists what brings the instance into service: first the restores, and then
// each step's entry.
func (m *Machine) serviceTasks() (tasks []drain.Assignment) {
	// A step that was called off may still be making the change that is to be undone.
	for _, t := range m.tasks.running {
		if t.drains() && !m.stuck(t) {
			return nil
		}
	}
	if m.whereabouts.polled.IsZero() || m.place() == api.PlacePooled {
		return nil
	}
	m.dropUnusableRecords()
	var failure error
	var handled []string // steps with a change to undo
	assign := func(task drain.Task, reason drain.Reason) {
		began := m.now()
		if t := m.tasks.running[task.Step]; t != nil && t.Task == task {
			began = t.Slot.Began
		}
		slot := drain.SlotOf(began, max(m.plan.Spec(task.Step).Timeout, drain.DefaultTimeout))
		tasks = append(tasks, drain.Assignment{Task: task, Reason: reason, Slot: slot})
		if retry := m.tasks.retries[task]; retry != nil {
			failure = cmp.Or(failure, fmt.Errorf("step %q: %w", task.Step, retry.err))
		}
	}

	// Restores go one at a time, newest first. One that has failed is retried beside the
	// others, so that it holds up only the traffic that depends on it.
	turnTaken := false
	for _, t := range m.tasks.running {
		turnTaken = turnTaken || (t.Method == drain.Restore && t.stopped.IsZero() && m.tasks.retries[t.Task] == nil)
	}
	for _, change := range slices.Backward(m.state.Changes) {
		task := drain.Task{Step: change.Step, Method: drain.Restore, DrainID: change.DrainID}
		switch t := m.tasks.running[change.Step]; {
		case slices.Contains(handled, change.Step):
		case t != nil && t.Task == task:
			assign(task, change.Reason)
		case m.stuck(t), !m.mayRestore(change):
		case m.tasks.retries[task] != nil:
			assign(task, change.Reason)
		case !turnTaken:
			turnTaken = true
			assign(task, change.Reason)
		}
		handled = append(handled, change.Step)
	}
	for _, spec := range m.plan.Steps {
		_, enters := spec.Step.(drain.Enterer)
		if enters && m.tasks.entered[spec.Name] != m.state.Instance && !slices.Contains(handled, spec.Name) && m.fitForTraffic() {
			assign(drain.Task{Step: spec.Name, Method: drain.Enter}, "")
		}
	}
	m.fault(problemRestore, failure)
	return tasks
}

// mayRestore reports whether a change can be undone yet. Only traffic waits for a launch
// hook, which may need a service that is to be started.
func (m *Machine) mayRestore(change Change) bool {
	switch spec := m.plan.Spec(change.Step); {
	case change.Quieted && m.earlierWorkGoesOn(): // only a restart undoes that
		return false
	case spec.Phase != drain.Cordon:
		return true
	case stopsWorkload(spec): // such as a consumer, which needs the services that were stopped after it
		return m.restored(func(spec *drain.Spec) bool { return spec.Phase == drain.Stop })
	default:
		return m.fitForTraffic()
	}
}

// earlierWorkGoesOn reports whether a job from before the return to service still runs.
func (m *Machine) earlierWorkGoesOn() bool {
	for _, j := range m.jobs.byID {
		if j.Probe != "" || (!j.Consumer && m.state.LastReport != nil && !j.Started.After(m.state.LastReport.Ended)) {
			return true
		}
	}
	return false
}

// stopsWorkload reports whether a step takes away a workload, and not its traffic.
func stopsWorkload(spec *drain.Spec) bool {
	_, quieter := spec.Step.(drain.Quieter)
	return quieter || spec.Phase == drain.Stop
}

// fitForTraffic reports whether the instance is ready, and no launch hook is open. IMDS says
// InService while one is, so Auto Scaling is asked, but its silence holds nothing up.
func (m *Machine) fitForTraffic() bool {
	w, place := &m.whereabouts, m.place()
	asked := place == api.PlaceOutside || w.lookUp.err != nil || m.protection.confirmed() || !w.doubts(mayHaveMoved)
	return asked && place != api.PlaceLaunching && m.state.Ready
}

// restored reports whether all that these steps took away is back. A Run that is stuck has
// not taken it.
func (m *Machine) restored(among func(*drain.Spec) bool) bool {
	return !slices.ContainsFunc(m.state.Changes, func(change Change) bool {
		spec, t := m.plan.Spec(change.Step), m.tasks.running[change.Step]
		return spec != nil && among(spec) && (!m.stuck(t) || !t.drains())
	})
}

// dropUnusableRecords forgets the records that no step could use.
func (m *Machine) dropUnusableRecords() {
	unconfigured := func(step, kind string) bool {
		gone := m.plan.Spec(step) == nil || m.plan.Spec(step).Type.Name != kind
		if gone {
			m.do(Warn{fmt.Sprintf("what the %s step %q changed cannot be undone: it is no longer in the config", kind, step)})
		}
		return gone
	}
	maps.DeleteFunc(m.state.Entries, func(step string, entry Entry) bool { return entry.Record == nil || unconfigured(step, entry.Type) })
	m.state.Changes = slices.DeleteFunc(m.state.Changes, func(change Change) bool {
		if unconfigured(change.Step, change.Type) {
			return true
		}
		_, restores := m.plan.Spec(change.Step).Step.(drain.Restorer)
		return !restores
	})
}

// recordServiceTask records a Restore or an Enter that has worked.
func (m *Machine) recordServiceTask(t *task) {
	if t.Method == drain.Enter {
		m.tasks.entered[t.Step] = t.instance
		return
	}
	kind := m.plan.Spec(t.Step).Type.Name
	TaskSaved{Task: t.Task}.apply(m)
	m.publish(api.Event{Type: api.EventRestored, Step: &api.StepReport{Name: t.Step, Type: kind, Status: api.StepDone}, Message: "step restored"})
}
