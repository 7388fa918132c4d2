package agent

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
)

func (m *Machine) identified() bool { return m.state.Instance.ID != "" }

func (e Identified) apply(m *Machine) {
	instance := e.Instance
	if instance.ID != m.state.Instance.ID {
		m.adopt(instance)
	}
	before := m.state.Instance
	// Only the identity document has these, and it can fail while the rest of IMDS works.
	instance.Account, instance.Started = cmp.Or(instance.Account, before.Account), cmp.Or(instance.Started, before.Started)
	if !before.Started.IsZero() && !instance.Started.Equal(before.Started) {
		m.wake()
		m.whereabouts.raise(restartedByEC2)
	}
	// A tag names the group only until Auto Scaling itself has.
	if before.Group != "" || !m.whereabouts.readAt.IsZero() {
		instance.Group = before.Group
	}
	m.state.Instance = instance
}

// State saved during this boot can only be this instance's, so a drain in it goes on.
func (Unidentified) apply(m *Machine) {
	if saved := m.found.State; !m.identified() && saved != nil && saved.Boot == m.boot {
		Identified{saved.Instance}.apply(m)
	}
}

// adopt takes up the saved state if it is this instance's. Another's was baked
// into the image, and is discarded.
func (m *Machine) adopt(instance cloud.Instance) {
	found := m.found
	m.found, m.state = Found{}, State{Instance: instance, Boot: m.boot, Ready: m.state.Ready}
	m.whereabouts, m.group, m.departure = whereabouts{doubt: unwatched}, group{}, departure{}
	m.protection = protection{idleSince: m.protection.idleSince}
	m.do(Connect{instance})

	switch {
	case found.State == nil && found.Protecting == instance.ID:
		found.Lost = cmp.Or(found.Lost, errors.New("the state file is gone"))
	case found.State == nil:
	case found.State.Instance.ID != instance.ID:
		m.do(Warn{"discarded the saved state of another instance, " + found.State.Instance.ID})
	default:
		m.state = *found.State
		m.resume(found)
	}
	if found.Protecting == instance.ID {
		m.state.Claim = cmp.Or(m.state.Claim, ClaimSet)
	}
	if m.state.Claim == ClaimSet && found.Restarted { // a call may have been in flight
		m.protection.lateOnUntil, m.protection.lateOffUntil = m.now().Add(lateArrival), m.now().Add(lateArrival)
	}
	if found.Lost != nil {
		m.protection.lostAt = m.now()
		m.passingProblem(problemStateLost, fmt.Errorf("%w; jobs with a ttl, and changes to restore, may have been forgotten", found.Lost))
	}

	m.save, m.saved = Save{Reset: true}, nil
	for _, job := range m.jobs.byID {
		m.saveJob(job)
	}
}

func (m *Machine) resume(found Found) {
	if d := m.state.Drain; d != nil {
		if d.Resume(m.plan, m.now()); slices.Contains(found.Ended, d.ID) {
			m.callOffDrain()
		}
	}
	if m.state.Boot != m.boot { // none of the saved jobs has survived
		m.state.Boot = m.boot
		m.wake()
		return
	}
	for _, job := range found.Jobs {
		m.resumeJob(job)
	}
}

func (Woke) apply(m *Machine) {
	if m.identified() {
		m.wake()
	}
}

// wake follows a reboot, a stop or hibernation, and ends the notices that announced it.
func (m *Machine) wake() {
	for _, reason := range []drain.Reason{drain.Spot, drain.Hibernate, drain.Shutdown, drain.Rebalance} {
		m.lapse(reason)
	}
	m.retireMaintenance()
	m.leaveService()
	m.state.Hint, m.whereabouts.polled = nil, time.Time{}
	m.whereabouts.raise(unwatched)
}
