package agent

import (
	"fmt"
	"time"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
)

// Identified says who this instance is. It is repeated as the answer changes.
func (m *Machine) Identified(instance cloud.Instance) {
	if !m.identified || instance.ID != m.state.Instance.ID {
		m.adopt(instance)
	}
	before := m.state.Instance
	if !instance.Started.Equal(before.Started) {
		m.Woke()
		m.notices.startedAgain = true
	}
	instance.Group = before.Group
	if instance != before {
		m.state.Instance, m.changed = instance, true
	}
}

// Unidentified says that IMDS does not tell who this instance is. State saved
// during this boot can only be this instance's, so a drain in it goes on.
func (m *Machine) Unidentified() {
	if saved := m.found.State; !m.identified && saved != nil && saved.Boot == m.boot {
		m.Identified(saved.Instance)
	}
}

// OnceIdentified drops an event that comes before the instance is known. Notices
// are repeated after Identified, and after Woke.
func OnceIdentified(event Event) Event {
	return func(m *Machine) {
		if m.identified {
			event(m)
		}
	}
}

// adopt takes up the saved state if it is this instance's. Another's was baked
// into the image, and is discarded.
func (m *Machine) adopt(instance cloud.Instance) {
	found := m.found
	if m.identified {
		m.do(CallOff{})
		m.group, m.protection, m.departure = group{}, protection{idleSince: m.now()}, departure{}
	}
	m.found, m.identified, m.state = Found{}, true, State{Instance: instance, Boot: m.boot}
	m.notices.awaitingTarget, m.notices.unwatched = true, true
	m.do(Connect{instance})

	switch {
	case found.State == nil:
	case found.State.Instance.ID != instance.ID:
		m.do(Warn{"discarded the saved state of another instance, " + found.State.Instance.ID})
	default:
		m.state = *found.State
		m.resume(found.Jobs)
	}
	if found.Lost != nil {
		m.jobs.lostAt = m.now()
		m.fault(problemStateLost, fmt.Errorf("%w; jobs with a ttl, and changes to restore, may have been forgotten", found.Lost), true)
	}

	m.save, m.changed = Save{Reset: true}, true
	for _, job := range m.jobs.byID {
		m.saveJob(job)
	}
}

func (m *Machine) resume(jobs []Job) {
	if m.state.Drain != nil {
		m.state.Drain.Resume(m.plan, m.now())
	}
	if m.state.Boot == m.boot {
		if m.state.MayBeProtected { // the last process may have had a call in flight
			m.protection.strayOn, m.protection.strayOff = m.now().Add(lateArrival), m.now().Add(lateArrival)
		}
		for _, job := range jobs {
			m.resumeJob(job)
		}
		return
	}
	m.state.Boot, m.state.Rebooted = m.boot, m.state.Drain != nil // and no job has survived
	m.Woke()
}

// Woke says that the instance is back from a reboot, a stop or hibernation. What
// announced that is over.
func (m *Machine) Woke() {
	for _, reason := range []drain.Reason{drain.Spot, drain.Hibernate, drain.Shutdown, drain.Rebalance} {
		m.lapse(reason)
	}
	m.retireMaintenance()
	m.notices.awaitingTarget, m.notices.unwatched = true, true
	m.state.Hint, m.state.Entered, m.changed = nil, false, true
	m.group.stale = true
}

// launchSettles returns when an answer of "in no group" can be believed. Auto
// Scaling learns of a new instance some time after EC2 has started it.
func (m *Machine) launchSettles() time.Time {
	started := m.state.Instance.Started
	if started.IsZero() || started.After(m.born) { // our clock is behind
		started = m.born
	}
	return started.Add(time.Minute)
}
