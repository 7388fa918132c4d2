// Package agent decides what the daemon does. A [Machine] takes events in and
// gives actions out, on one goroutine and without I/O; agent/loop feeds it and
// carries the actions out.
//
// An event only records a fact. After each one the machine compares what is with
// what should be, and asks for the difference, so the order in which facts arrive
// does not matter, and a restart is just a machine that starts with more of them.
package agent

import (
	"bytes"
	"math/rand/v2"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/when"
)

// A Machine is the state of one instance's daemon.
type Machine struct {
	cfg     config.Config
	plan    *drain.Plan
	boot    string
	started time.Time
	chance  *rand.Rand

	state State
	saved []byte // the state's fingerprint when it was last saved
	found Found  // set aside until it is known to be this instance's

	jobs             jobTable
	waitingJobs      waitlist // for protection
	waitingConsumers waitlist // until protection is known to work
	whereabouts      whereabouts
	group            group
	protection       protection
	launch           launch
	probes           probes
	departure        departure
	scheduled        []ScheduledEvent // nil until IMDS has been asked
	census           call
	termination      call
	throttling       throttledPeriod
	tasks            supervisor
	faults           []*fault
	announced        api.State

	clock   when.Clock
	save    Save
	actions []Action
}

// NewMachine starts a machine from what was saved. boot names this boot of the
// operating system, and chance is the source of all jitter.
func NewMachine(cfg config.Config, boot string, found Found, chance *rand.Rand, now time.Time) *Machine {
	return &Machine{
		cfg: cfg, plan: cfg.Plan(), boot: boot, started: now, chance: chance, found: found,
		jobs: newJobTable(found.Restarted), tasks: newSupervisor(), probes: newProbes(cfg),
		protection: protection{idleSince: now}, clock: when.Clock{Now: now},
	}
}

// Step applies an event, which is nil if only time has passed. It returns what to
// do, in order, and when to step again at the latest, or zero. A Save comes first:
// nothing else may be done before it.
func (m *Machine) Step(now time.Time, event Event) (actions []Action, wake time.Time) {
	m.clock = when.Clock{Now: now}
	if event != nil {
		event.apply(m)
	}
	// One decision can make another due, so go round until all is at rest.
	for {
		decided := len(m.actions)
		m.clock.Wake = time.Time{}
		m.advance()
		if state := m.state.fingerprint(); !bytes.Equal(state, m.saved) {
			m.saved, m.save.State = state, &m.state
		} else if len(m.actions) == decided {
			return m.takeActions(), m.clock.Wake
		}
	}
}

func (m *Machine) advance() {
	m.expireJobs()
	if m.identified() {
		m.advanceNotices()
		m.advanceRebalance()
		m.returnToService()
	}
	m.announceState()
	m.admit()
	m.tellConsumers()
	m.advanceReadiness()
	if m.identified() {
		m.advanceDrain()
		m.advanceLaunch()
		m.advanceDeparture()
		m.advanceTermination()
		m.supervise()
		m.advanceProtection()
		m.advanceMembership()
		m.advanceGroup()
	}
	m.advanceProbes()
	m.advanceProblems()
}

func (m *Machine) now() time.Time { return m.clock.Now }

// reached reports whether t has come, and has the machine woken then if not.
func (m *Machine) reached(t time.Time) bool { return m.clock.Reached(t) }

// ahead reports whether t is set and still to come, and has the machine woken then.
func (m *Machine) ahead(t time.Time) bool { return !t.IsZero() && !m.reached(t) }

func (m *Machine) do(action Action) { m.actions = append(m.actions, action) }

func (m *Machine) publish(event api.Event) {
	event.Time = m.now()
	m.do(Publish{event})
}

func (m *Machine) takeActions() []Action {
	actions, save := m.actions, m.save
	// What is saved is saved under the instance's id, so not before that is known.
	if m.identified() && (save.State != nil || len(save.Jobs) > 0) {
		actions = append([]Action{save}, actions...)
	}
	m.actions, m.save = nil, Save{}
	return actions
}
