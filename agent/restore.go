package agent

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/when"
)

// callOffPatience is how long a restore waits for the steps that were called off,
// which may still be making the change that it is to undo.
const callOffPatience = 10 * time.Second

var restoreBackoff = when.Backoff{First: time.Second, Limit: time.Minute}

type restoring struct {
	call
	since  time.Time
	failed []string // the steps that have had their attempt in this round
}

// StepSaved replaces a step's record; nil removes it. It counts even if the drain
// has gone on without the step, or is over.
func (m *Machine) StepSaved(change Change) {
	i := m.findChange(change.DrainID, change.Step)
	switch {
	case i < 0 && change.Record != nil:
		m.state.Changes = append(m.state.Changes, change)
	case i >= 0 && change.Record != nil:
		m.state.Changes[i] = change
	case i >= 0:
		m.state.Changes = slices.Delete(m.state.Changes, i, i+1)
	}
	m.changed = true
}

func (m *Machine) findChange(drainID, step string) int {
	return slices.IndexFunc(m.state.Changes, func(c Change) bool { return c.DrainID == drainID && c.Step == step })
}

// advanceRestore undoes the changes one by one, newest first, while the instance
// is in service.
func (m *Machine) advanceRestore() {
	if m.state.Drain != nil || m.state.Target.Pooled() || m.notices.awaitingTarget || m.restoring.busy {
		return
	}
	m.enterService()
	if m.draining.steps > 0 && !m.reached(m.restoring.since.Add(callOffPatience)) {
		return
	}
	if kept := slices.DeleteFunc(slices.Clone(m.state.Changes), m.moot); len(kept) < len(m.state.Changes) {
		m.state.Changes, m.changed = kept, true
	}
	r := &m.restoring
	if len(m.state.Changes) == 0 {
		r.failed, r.misses = nil, 0
		m.Fault(problemRestore, nil)
		return
	}
	next, found := m.nextRestore()
	if !found && len(r.failed) > 0 && m.due(&r.call, restoreBackoff) {
		r.failed = nil
		next, found = m.nextRestore()
	}
	if found {
		r.busy = true
		m.do(Restore{next, m.state.Instance})
	}
}

// nextRestore returns the newest change that has not failed in this round. One that
// keeps failing holds up no other, with one exception. What cordon took away is
// traffic, which must not come back to a workload that has not, or under an open launch
// hook. The rest cannot wait for that hook: it may need a service that is to be started.
func (m *Machine) nextRestore() (next Change, found bool) {
	fitForTraffic := m.inService()
	for _, change := range slices.Backward(m.state.Changes) {
		phase := m.plan.Spec(change.Step).Phase
		switch {
		case slices.Contains(m.restoring.failed, change.Step):
			fitForTraffic = fitForTraffic && phase != drain.Stop
		case phase != drain.Cordon || fitForTraffic:
			return change, true
		}
	}
	return Change{}, false
}

// inService reports whether traffic may come. IMDS says InService while launch hooks
// are still open, so Auto Scaling is asked, but its silence holds nothing up.
func (m *Machine) inService() bool {
	g := &m.group
	if m.outside() || (g.membership.err != nil && !g.lifecycle.Pending()) {
		return true
	}
	return !g.readAt.IsZero() && !g.stale && !g.membership.busy && !g.lifecycle.Pending() && !g.lifecycle.Target().Pooled()
}

// enterService queues the steps that act on the first entry into service, behind
// whatever is to be restored.
func (m *Machine) enterService() {
	if m.state.Entered || !m.inService() {
		return
	}
	m.state.Entered, m.changed = true, true
	for _, spec := range m.cfg.Steps {
		if _, enters := spec.Step.(drain.Enterer); enters && m.findChange("", spec.Name) < 0 {
			m.state.Changes = slices.Insert(m.state.Changes, 0, Change{Step: spec.Name, Type: spec.Type.Name, Record: json.RawMessage("{}")})
		}
	}
}

// moot reports whether there is nothing that could undo the change.
func (m *Machine) moot(change Change) bool {
	spec := m.plan.Spec(change.Step)
	if spec == nil || spec.Type.Name != change.Type {
		if change.DrainID != "" {
			m.do(Warn{fmt.Sprintf("what the %s step %q changed cannot be restored: it is no longer in the config", change.Type, change.Step)})
		}
		return true
	}
	_, restores := spec.Step.(drain.Restorer)
	return !restores && change.DrainID != ""
}

// Restored reports Restore.
func (m *Machine) Restored(change Change, err error) {
	m.answered(&m.restoring.call, err, len(m.restoring.failed) == 0)
	switch {
	case err == nil:
		m.StepSaved(Change{DrainID: change.DrainID, Step: change.Step})
		if change.DrainID != "" {
			m.publish(api.Event{Type: api.EventRestored, Step: &api.StepReport{Name: change.Step, Type: change.Type, Status: api.StepDone}, Message: "step restored"})
		}
	case m.state.Drain == nil: // and was not called off by the next one
		m.restoring.failed = append(m.restoring.failed, change.Step)
		m.Fault(problemRestore, fmt.Errorf("step %q: %w", change.Step, err))
	}
}
