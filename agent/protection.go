package agent

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/hooks"
)

const (
	// lateArrival is how long a call that went unanswered is assumed to be able to
	// take effect, and so to undo a later one.
	lateArrival = time.Minute
	// inheritedFor is how long a flag that was found set, and is nobody's yet, is
	// trusted to have stayed set.
	inheritedFor = time.Minute
	// ecsCheck is how long the first job waits to learn whether ECS manages the group.
	ecsCheck = time.Second
)

var errECS = errors.New("ECS manages this group and may own its scale-in protection; " +
	"set protection.mode to never to leave it to ECS, or to always if managed termination protection is off")

// A flag is the state of the instance's scale-in protection.
type flag int

const (
	flagUnknown flag = iota
	flagOff
	flagSetting
	flagOn
	flagClearing
)

type protection struct {
	flag   flag
	before flag // while setting or clearing: what it was
	goal   flag // of the last call: on or off
	call
	failure error // of the last call to set it

	shown     bool // what AWS last said, for the status
	idleSince time.Time
	// Until when an unanswered call may still set the flag, or clear it.
	lateOnUntil, lateOffUntil time.Time
	// lostAt is when saved state turned out to be missing. A flag that is set may then be
	// protecting jobs that are unknown to us.
	lostAt time.Time
}

// confirmed reports whether a job that starts now is protected.
func (p *protection) confirmed() bool {
	return p.flag == flagOn || (p.flag == flagSetting && p.before == flagOn)
}

// forget makes the flag unknown, or has a call in flight fall back on that.
func (p *protection) forget() {
	if p.before = flagUnknown; !p.busy {
		p.flag = flagUnknown
	}
}

// lateUntil returns until when an unanswered call may still bring the flag to this state.
func (p *protection) lateUntil(to flag) *time.Time {
	if to == flagOn {
		return &p.lateOnUntil
	}
	return &p.lateOffUntil
}

func (f flag) opposite() flag {
	if f == flagOn {
		return flagOff
	}
	return flagOn
}

// needsProtection reports whether there is anything to protect against, as far as is known.
func (m *Machine) needsProtection() bool {
	return m.cfg.Protection.Mode != config.ModeNever && m.place() != api.PlaceOutside
}

// cannotProtect says why waiting for protection is pointless, or nil.
func (m *Machine) cannotProtect() error {
	switch place := m.place(); {
	case m.cfg.Protection.Mode == config.ModeAuto && m.group.known().ECSManaged:
		return errECS
	case place == api.PlaceLeaving, place == api.PlacePooled:
		return hooks.ErrWrongState
	}
	return nil
}

// awaitingECSCheck reports whether a flag that was found set may be ECS's, and the look-up
// that would show it is about to answer.
func (m *Machine) awaitingECSCheck() bool {
	g := &m.group
	return m.cfg.Protection.Mode == config.ModeAuto && m.state.Claim == Unclaimed && m.protection.shown && g.settings == nil &&
		g.settingsCall.err == nil && m.throttling.last.IsZero() && m.ahead(m.whereabouts.lookUp.ended.Add(ecsCheck))
}

// whyUnprotected says what protection is still waiting for.
func (m *Machine) whyUnprotected() error {
	w := &m.whereabouts
	switch {
	case !m.identified():
		return errors.New("IMDS has not said which instance this is")
	case m.place() == api.PlaceLaunching:
		return fmt.Errorf("the instance is not in service yet, but %s", w.lifecycle)
	case !w.readAt.IsZero() && w.lifecycle == "" && w.lookUp.err == nil:
		return errors.New("the instance is not listed in its Auto Scaling group yet")
	}
	return cmp.Or(m.protection.failure, w.lookUp.err, errors.New("AWS has not answered"))
}

// advanceProtection makes the flag follow the jobs.
func (m *Machine) advanceProtection() {
	p, place := &m.protection, m.place()
	goal := m.protectionGoal()
	if goal == flagUnknown || m.state.Instance.Group == "" || place == api.PlaceLaunching || p.busy {
		return
	}
	if p.flag == goal && !m.reached(*p.lateUntil(goal.opposite())) {
		if !cloud.Permanent(p.failure) && m.cannotProtect() == nil {
			m.fault(problemProtection, nil)
		}
		return
	}
	if goal != p.goal {
		p.misses = 0 // a job does not wait out the backoff of the opposite call
	}
	backoff := m.admissionBackoff(&p.call)
	if goal == flagOn && !m.awaited() {
		backoff.Limit = 15 * time.Second
	}
	switch {
	case !m.due(&p.call, backoff):
	case goal == flagOn:
		p.before, p.flag, p.goal, m.state.Claim = p.flag, flagSetting, goal, ClaimSet
		m.send(&p.call, Protect)
	default:
		p.before, p.flag, p.goal = p.flag, flagClearing, goal
		m.send(&p.call, Unprotect)
	}
}

// protectionGoal returns what the flag should be: on, off, or unknown if it is to be left alone.
func (m *Machine) protectionGoal() flag {
	p, obstacle := &m.protection, m.cannotProtect()
	if obstacle != nil || !m.needsProtection() {
		if p.failure = nil; !errors.Is(obstacle, errECS) {
			m.fault(problemProtection, nil)
		}
		// A flag that we set before it turned out not to be ours is given back.
		inGroup := m.place() == api.PlaceInService || m.place() == api.PlaceStandby
		if m.state.Claim == ClaimSet && inGroup && m.jobs.working() == 0 && m.mayClear() {
			return flagOff
		}
		return flagUnknown
	}
	m.claimProtection()
	// A consumer needs no protection, but only setting it shows that a failure is over.
	switch wanted := m.jobs.working()+m.waitingJobs.len() > 0 || (m.waitingConsumers.len() > 0 && p.failure != nil); {
	case m.state.Claim == Unclaimed:
		return flagUnknown
	case wanted:
		return flagOn
	case p.flag == flagOff || (!m.lingering() && m.mayClear()):
		return flagOff
	}
	return flagUnknown
}

// claimProtection takes ownership of the flag when the mode says so.
func (m *Machine) claimProtection() {
	p := &m.protection
	if m.state.Claim != Unclaimed {
		return
	}
	if p.flag == flagOn && m.reached(m.whereabouts.readAt.Add(inheritedFor)) {
		p.forget()
	}
	// With the state lost, a flag that the group does not set is taken to be ours.
	orphaned := !p.lostAt.IsZero() && p.shown && m.group.settings != nil && !m.group.settings.ProtectsNewInstances
	used := len(m.jobs.byID) > 0 || m.awaited()
	if m.cfg.Protection.Mode == config.ModeAlways || orphaned || (used && !m.awaitingECSCheck()) {
		m.state.Claim = ClaimOwned
	}
}

// mayClear reports whether the flag is known not to be ECS's. Its managed termination
// protection needs a group that protects new instances.
func (m *Machine) mayClear() bool {
	settings := m.group.known()
	return m.cfg.Protection.Mode == config.ModeAlways ||
		(m.group.settled() && (!settings.ECSManaged || !settings.ProtectsNewInstances))
}

// awaitsSettings reports whether only the group's settings keep an idle instance protected.
func (m *Machine) awaitsSettings() bool {
	return m.state.Claim != Unclaimed && m.protection.flag != flagOff && m.jobs.working() == 0 &&
		!m.awaited() && !m.lingering() && !m.mayClear() && (m.protection.shown || m.state.Claim == ClaimSet)
}

// lingering reports whether an idle instance keeps its protection for now.
func (m *Machine) lingering() bool {
	p, serving := &m.protection, m.State() == api.Serving
	// Holders reconnect at once, but a job with a ttl may be running unknown to us.
	hold := reconnectWindow
	if serving {
		hold = pastProblemTime
	}
	return m.holdersMayReturn() || (!p.lostAt.IsZero() && !m.reached(p.lostAt.Add(hold))) ||
		(serving && !m.reached(p.idleSince.Add(m.cfg.Protection.Linger)))
}

func (m *Machine) protectionAnswered(err error) {
	p := &m.protection
	m.answered(&p.call, err, true)
	if p.goal == flagOn || err == nil {
		p.failure = err
	}
	switch {
	case err == nil:
		p.flag = p.goal
		m.showProtected(p.goal == flagOn)
		if overtaken := p.lateUntil(p.goal.opposite()); !p.sent.Before(*overtaken) {
			*overtaken = time.Time{}
		}
		if p.goal == flagOff && p.lateOnUntil.IsZero() {
			m.state.Claim = ClaimOwned
		}
	case errors.Is(err, hooks.ErrWrongState):
		p.flag = flagUnknown
		m.whereabouts.raise(mayHaveMoved)
		return
	case cloud.Rejected(err):
		p.flag = p.before
	default: // it may have worked, or may yet
		*p.lateUntil(p.goal) = m.now().Add(lateArrival)
		if p.flag = p.before; p.flag != p.goal {
			p.flag = flagUnknown
		}
	}
	m.fault(problemProtection, err)
}

// protectionRead takes in what a look-up, sent at the given time, showed. It can lag behind
// our own calls, so once one may have been made it raises doubt but confirms nothing.
func (m *Machine) protectionRead(protected bool, sent time.Time) {
	p, read := &m.protection, flagOff
	if protected {
		read = flagOn
	}
	if p.busy || sent.Before(p.ended) {
		return
	}
	m.showProtected(protected)
	switch untouched := p.sent.IsZero() && m.state.Claim != ClaimSet; {
	case untouched && !protected:
		p.flag, p.lostAt = read, time.Time{}
	case untouched && p.lostAt.IsZero() && m.place() != api.PlaceLaunching, !protected && m.state.Claim != ClaimSet:
		p.flag = read
	case p.flag != read:
		p.flag = flagUnknown
	}
}

func (m *Machine) showProtected(protected bool) {
	if m.protection.shown == protected {
		return
	}
	m.protection.shown = protected
	message := "scale-in protection is off"
	if protected {
		message = "scale-in protection is on"
	}
	m.publish(api.Event{Type: api.EventProtection, Protected: &protected, Message: message})
}
