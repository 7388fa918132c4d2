package agent

import (
	"errors"
	"fmt"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/hooks"
)

// lateArrival is how long a call that went unanswered is assumed to be able to
// take effect, and so to undo a later one.
const lateArrival = time.Minute

var errECS = errors.New("ECS manages this group and may own its scale-in protection; " +
	"set protection.mode to never to leave it to ECS, or to always if managed termination protection is off")

// protection is what is known of the scale-in flag.
type protection struct {
	call
	setting bool // what the last call asked for

	protected bool // as last heard from AWS
	sure      bool // and nothing since may have changed it
	wasSure   bool // before the call in flight

	used      bool // a job or consumer has asked
	orphaned  bool // it was found set, with the state that might explain it lost
	failure   error
	idleSince time.Time
	// Until when an unanswered call may still set the flag, or clear it.
	strayOn, strayOff time.Time
}

// confirmed reports whether a job that starts now is protected.
func (p *protection) confirmed() bool { return p.protected && p.sure }

// needsProtection reports whether there is anything to protect against, as far as is known.
func (m *Machine) needsProtection() bool {
	return m.cfg.Protection.Mode != config.ModeNever && !m.outside()
}

// cannotProtect says why waiting for protection is pointless, or nil.
func (m *Machine) cannotProtect() error {
	switch {
	case m.cfg.Protection.Mode == config.ModeAuto && m.group.ECSManaged:
		return errECS
	case m.state.Target.Terminal() || m.state.Target.Pooled():
		return hooks.ErrWrongState
	}
	return nil
}

// whyUnprotected says what protection is still waiting for.
func (m *Machine) whyUnprotected() error {
	g := &m.group
	switch {
	case !m.identified:
		return errors.New("IMDS has not said which instance this is")
	case g.lifecycle.Pending():
		return fmt.Errorf("the instance is not in service yet, but %s", g.lifecycle)
	case m.protection.failure != nil:
		return m.protection.failure
	case g.membership.err != nil:
		return g.membership.err
	case g.settings.err != nil:
		return g.settings.err
	case !g.readAt.IsZero() && g.lifecycle == "":
		return errors.New("the instance is not listed in its Auto Scaling group yet")
	}
	return errors.New("AWS has not answered")
}

// advanceProtection makes the flag follow the jobs.
func (m *Machine) advanceProtection() {
	p := &m.protection
	// Under "never" the flag is touched only to clear what another mode has set.
	leftOver := m.cfg.Protection.Mode == config.ModeNever && m.state.MayBeProtected &&
		m.group.settingsRead && !m.group.ECSManaged && m.jobs.working == 0
	if (!m.needsProtection() && !leftOver) || m.cannotProtect() != nil {
		p.failure = nil
		if !p.used || !errors.Is(m.cannotProtect(), errECS) {
			m.Fault(problemProtection, nil)
		}
		return
	}
	m.claimProtection()
	g := &m.group
	unsettled := (g.readAt.IsZero() && g.membership.err == nil) || g.lifecycle.Pending() || g.lifecycle.Target().Pooled()
	if !m.state.OwnsProtection || m.state.Instance.Group == "" || unsettled || p.busy {
		return
	}

	// A consumer needs no protection, but only setting it shows that a failure is over.
	want := m.jobs.working > 0 || m.admissions.len() > 0 || (m.hopefuls.len() > 0 && p.failure != nil)
	if !want && (p.protected || !p.sure) && m.lingering() {
		return
	}
	stray := &p.strayOn
	if want {
		stray = &p.strayOff
	}
	if p.sure && p.protected == want && !m.reached(*stray) {
		if !cloud.Permanent(p.failure) {
			m.Fault(problemProtection, nil)
		}
		return
	}

	if want != p.setting {
		p.misses = 0 // a job does not wait out the backoff of the opposite call
	}
	backoff := m.admissionBackoff(&p.call)
	if want && !m.awaited() {
		backoff.Limit = 15 * time.Second
	}
	if m.due(&p.call, backoff) {
		m.setProtection(want)
	}
}

// claimProtection takes ownership of the flag when the mode says so.
func (m *Machine) claimProtection() {
	// With the state lost, a flag that the group does not set is taken to be ours.
	orphaned := m.protection.orphaned && !m.group.ProtectsNewInstances
	auto := (m.protection.used || orphaned) && m.group.settingsRead // so not in a group that ECS manages
	if !m.state.OwnsProtection && (auto || m.cfg.Protection.Mode == config.ModeAlways) {
		m.state.OwnsProtection, m.changed = true, true
	}
}

// lingering reports whether an idle instance keeps its protection for now.
func (m *Machine) lingering() bool {
	serving := m.State() == api.Serving
	if m.protection.orphaned {
		// Holders reconnect at once, but a job with a ttl may be running unknown to us.
		hold := reconnectWindow
		if serving {
			hold = lostNotice
		}
		if !m.reached(m.jobs.lostAt.Add(hold)) {
			return true
		}
	}
	return serving && !m.reached(m.protection.idleSince.Add(m.cfg.Protection.Linger))
}

func (m *Machine) setProtection(on bool) {
	p := &m.protection
	p.setting, p.wasSure = on, p.sure
	p.sure = p.sure && p.protected == on
	if !on {
		m.send(&p.call, Unprotect)
		return
	}
	if !m.state.MayBeProtected {
		m.state.MayBeProtected, m.changed = true, true
	}
	m.send(&p.call, Protect)
}

// ProtectionAnswered reports Protect and Unprotect.
func (m *Machine) ProtectionAnswered(err error) {
	p := &m.protection
	m.answered(&p.call, err, true)
	if !errors.Is(err, hooks.ErrWrongState) {
		m.Fault(problemProtection, err)
	}
	if p.setting || err == nil {
		p.failure = err
	}
	own, opposite := &p.strayOff, &p.strayOn
	if p.setting {
		own, opposite = opposite, own
	}
	switch {
	case err == nil:
		p.sure = true
		m.showProtected(p.setting)
		if !p.sent.Before(*opposite) {
			*opposite = time.Time{}
		}
		if !p.setting && p.strayOn.IsZero() && m.state.MayBeProtected {
			m.state.MayBeProtected, m.changed = false, true
		}
	case errors.Is(err, hooks.ErrWrongState):
		p.sure, m.group.stale = false, true
	case cloud.Rejected(err):
		p.sure = p.wasSure
	default:
		*own = m.now().Add(lateArrival)
	}
}

// protectionRead takes in what a look-up, sent at the given time, showed. That can
// raise doubt but confirms nothing, since it may be older than our last call.
func (m *Machine) protectionRead(protected bool, sent time.Time) {
	p := &m.protection
	if p.busy || sent.Before(p.ended) {
		return
	}
	p.orphaned = p.orphaned || (protected && p.sent.IsZero() && !m.jobs.lostAt.IsZero())
	if protected != p.protected {
		p.sure = false
		m.showProtected(protected)
	}
	p.sure = p.sure || (!protected && !m.state.MayBeProtected)
}

func (m *Machine) showProtected(protected bool) {
	if m.protection.protected == protected {
		return
	}
	m.protection.protected = protected
	message := "scale-in protection is off"
	if protected {
		message = "scale-in protection is on"
	}
	m.publish(api.Event{Type: api.EventProtection, Protected: &protected, Message: message})
}
