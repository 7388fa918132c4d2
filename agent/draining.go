package agent

import (
	"strings"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
)

// notify starts the drain, or adds a notice to the one there is.
func (m *Machine) notify(reason drain.Reason, deadline time.Time) {
	if m.state.Drain == nil {
		m.state.Drain = drain.New(m.plan, m.newDrainID(reason), m.state.Instance.ID, m.now())
		m.state.Drain.Boot = m.boot
		m.probes.idleFrom = 0
		m.leaveService()
	}
	d := m.state.Drain
	first, before := d.Standing(reason) == nil, d.Deadline
	if !d.Notify(reason, deadline, m.now()) {
		return
	}
	if first {
		d.InBoot(m.boot, m.now())
	}
	if d.Ended.IsZero() {
		deadline = d.Deadline // an earlier notice's may come first
	}
	// Jobs have heard of the hint already.
	if (first && reason != drain.Rebalance) || !d.Deadline.Equal(before) {
		m.announceNotice(reason, deadline)
	}
}

// newDrainID returns an id that sorts by time and is safe in paths.
func (m *Machine) newDrainID(reason drain.Reason) string {
	id := m.now().UTC().Format("20060102T150405.000Z-") + string(reason)
	if last := m.state.LastReport; last != nil && strings.HasPrefix(last.ID, id) {
		return last.ID + "-again"
	}
	return id
}

func (m *Machine) advanceDrain() {
	d := m.state.Drain
	if d == nil || !d.Wanted() {
		return
	}
	// Steps that already run are held to their time in any case.
	if m.drainInDoubt() && len(m.tasks.running) == 0 {
		return
	}
	// An instance that was drained into the pool owes nothing for a boot, until a new notice comes.
	if m.place() != api.PlacePooled || d.Ended.IsZero() {
		d.InBoot(m.boot, m.now())
	}
	d.Group, d.Zone, d.InstanceType = m.state.Instance.Group, m.state.Instance.Zone, m.state.Instance.Type
	d.HadJobs = d.HadJobs || (m.jobs.working() > 0 && !m.jobsStopped())
	for _, event := range d.Advance(&m.clock, m.holdsPhase(d)) {
		m.publish(event)
	}
	m.stopJobs(d)
}

// drainInDoubt reports whether the drain may turn out to be over, as it may after a
// boot until IMDS has answered. Nothing is started on a guess.
func (m *Machine) drainInDoubt() bool { return m.whereabouts.polled.IsZero() && !m.goesSoon() }

// holdsPhase reports whether something besides its steps keeps the drain's phase open.
func (m *Machine) holdsPhase(d *drain.Drain) bool {
	switch d.Phase() {
	case drain.Cordon:
		working := len(m.jobs.byID)+m.waitingJobs.len() > 0 || m.holdersMayReturn()
		balancing := m.awaitingBalancers()
		working = m.awaitingIdleProbes(!working && !balancing && d.Settled()) || working
		return balancing || (working && !m.jobsStopped())
	case drain.Stop:
		return m.jobs.held > 0 && m.ahead(d.JobSlot().End)
	default:
		return len(m.jobs.byID)+m.jobs.returning > 0
	}
}

// jobsStopped reports whether the drain is past waiting for jobs, so that none may start.
func (m *Machine) jobsStopped() bool {
	return m.state.Drain != nil && !m.state.Drain.JobsStopped.IsZero()
}

// finished reports whether the drain has nothing more to do before the instance goes.
func (m *Machine) finished() bool {
	d := m.state.Drain
	return d != nil && d.Complete() && d.Boot == m.boot && m.jobs.returning == 0
}

// returnToService ends a drain that no notice asks for any more.
func (m *Machine) returnToService() {
	if d := m.state.Drain; d != nil && !d.Wanted() && !m.whereabouts.polled.IsZero() {
		m.callOffDrain()
	}
}

func (m *Machine) callOffDrain() {
	d := m.state.Drain
	if d.CallOff(m.now()); m.leaving() {
		m.closeHook(HookClosed)
	}
	m.state.LastReport, m.state.Drain, m.state.Termination = &d.Report, nil, nil
	clear(m.tasks.retries)
	m.jobs.stopsPlanned, m.jobs.nextStop = drain.Slot{}, time.Time{}
}
