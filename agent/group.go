package agent

import (
	"fmt"
	"time"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/hooks"
	"github.com/lastcalld/lastcall/internal/when"
)

// The whole account shares Auto Scaling's rate limit, so calls are made when there
// is something to learn, and an idle instance makes none.
var (
	whileAwaited = when.Backoff{First: 250 * time.Millisecond, Limit: 5 * time.Second}
	inBackground = when.Backoff{First: time.Second, Limit: 2 * time.Minute}
	makingWay    = when.Backoff{First: time.Minute, Limit: 10 * time.Minute}
)

const (
	// fallbackInterval is how often the API is asked for what IMDS does not tell.
	fallbackInterval = time.Minute
	// secondLook is how long after the start an instance in no group keeps asking.
	// Later, IMDS's target state says so if it is attached to one.
	secondLook = 5 * time.Minute
	// missingHookInterval is how often the warning about a missing hook is checked.
	missingHookInterval = time.Hour
)

// group is what Auto Scaling has said about the instance since the process began.
type group struct {
	membership call
	lifecycle  hooks.Lifecycle
	readAt     time.Time // when the last answer was asked for; zero before the first
	unlistedAt time.Time // the last answer of "in no group" that came too early to be believed
	stale      bool      // something has happened that the last answer may not show

	settings     call
	settingsRead bool
	hooks.Group

	hook     call
	hookRead bool
}

// outside reports whether the instance is known to be in no group.
func (m *Machine) outside() bool {
	if m.state.Target == hooks.Detached {
		return true
	}
	return m.inNoGroup() && m.state.Target == ""
}

// inNoGroup reports whether Auto Scaling says so, and has had time to know better.
func (m *Machine) inNoGroup() bool {
	return !m.group.readAt.IsZero() && m.group.lifecycle == "" && !m.group.readAt.Before(m.launchSettles())
}

func (m *Machine) advanceGroup() {
	g := &m.group
	if m.wantsMembership() && m.due(&g.membership, m.membershipBackoff()) {
		g.stale = false
		m.send(&g.membership, ReadMembership)
	}
	if m.state.Instance.Group == "" || (g.readAt.IsZero() && g.membership.err == nil) {
		return
	}
	if !g.settingsRead && m.state.Departure == nil && m.due(&g.settings, m.admissionBackoff(&g.settings)) {
		m.send(&g.settings, ReadGroup)
	}
	missing := g.hookRead && !m.state.Hook.Found
	if (!g.hookRead || (missing && m.reached(g.hook.after(missingHookInterval)))) && m.due(&g.hook, m.hookBackoff()) {
		m.send(&g.hook, ReadHook)
	}
}

func (m *Machine) wantsMembership() bool {
	g := &m.group
	switch {
	case m.state.Target == hooks.Detached:
		return false
	case g.stale || g.readAt.IsZero() || g.lifecycle.Pending() || m.awaitingHook():
		return true
	case m.state.Target.Terminal():
		return false
	case g.lifecycle == "":
		return !m.outside() || g.readAt.Before(m.born.Add(secondLook))
	case !m.notices.targetMissing.IsZero():
		return m.reached(when.Latest(m.notices.targetMissing.Add(fallbackInterval), g.membership.after(fallbackInterval)))
	default:
		// The API can lag behind IMDS, and jobs wait while it shows the warm pool.
		return g.lifecycle.Target().Pooled() && m.state.Target == hooks.InService
	}
}

// admissionBackoff paces a call that jobs depend on.
func (m *Machine) admissionBackoff(c *call) when.Backoff {
	switch {
	case !m.awaited():
		return inBackground
	case c.sent.Before(m.admissions.since()):
		return whileAwaited // a job's first attempt comes soon, whatever earlier ones met
	default:
		return c.eased(whileAwaited, m.cfg.Protection.Timeout)
	}
}

func (m *Machine) membershipBackoff() when.Backoff {
	if m.leaving() {
		return m.departureBackoff(&m.group.membership)
	}
	backoff := m.admissionBackoff(&m.group.membership)
	if m.group.lifecycle.Pending() && m.group.membership.err == nil {
		backoff.Limit = min(backoff.Limit, 30*time.Second)
	}
	return backoff
}

// hookBackoff hurries only if a departure has begun with nothing known of the hook.
// Otherwise this is the call that can best make way when calls are scarce.
func (m *Machine) hookBackoff() when.Backoff {
	if m.leaving() && (m.state.Hook == nil || !m.state.Hook.Found) {
		return m.departureBackoff(&m.group.hook)
	}
	if cloud.Throttled(m.group.hook.err) {
		return makingWay
	}
	return inBackground
}

// MembershipRead reports ReadMembership.
func (m *Machine) MembershipRead(found hooks.Membership, err error) {
	g := &m.group
	defer m.reportGroupFault()
	if err != nil {
		g.stale = true
		m.answered(&g.membership, err, false)
		return
	}
	g.lifecycle, g.readAt = found.Lifecycle, g.membership.sent
	if found.Group == "" && !m.inNoGroup() {
		g.unlistedAt = g.readAt
	}
	// A leaving instance keeps its group's name, for the steps that still need it.
	if found.Group != m.state.Instance.Group && (found.Group != "" || m.state.Departure == nil) {
		m.joinGroup(found.Group)
	}
	if found.Group != "" {
		m.protectionRead(found.Protected, g.readAt)
	}
	m.retargetFromAPI()
	m.departureRead()
	m.answered(&g.membership, nil, false)
	if !m.wantsMembership() {
		g.membership.misses = 0
	}
}

func (m *Machine) joinGroup(name string) {
	m.state.Instance.Group, m.state.Hook, m.changed = name, nil, true
	m.group.settingsRead, m.group.hookRead = false, false
	m.group.settings.err, m.group.hook.err = nil, nil
	m.fault(problemNoHook, nil, false)
	if name == "" {
		m.showProtected(false)
	}
}

// GroupRead reports ReadGroup.
func (m *Machine) GroupRead(found hooks.Group, err error) {
	m.answered(&m.group.settings, err, true)
	if err == nil {
		m.group.Group, m.group.settingsRead = found, true
	}
	m.reportGroupFault()
}

// HookRead reports ReadHook.
func (m *Machine) HookRead(found hooks.Hook, err error) {
	m.answered(&m.group.hook, err, true)
	m.reportGroupFault()
	if err != nil {
		return
	}
	name, group := m.cfg.Hook.Name, m.state.Instance.Group
	if found.Short() && !m.leaving() {
		m.do(Warn{fmt.Sprintf("the hook %q lets a job run on for only %s after a scale-in; lengthen it: %s",
			name, found.GlobalTimeout, hooks.PutHookCommand(group, name))})
	}
	var missing error
	if !found.Found {
		missing = fmt.Errorf("the group has no termination hook %q, so a scale-in will not wait for the drain; add it: %s",
			name, hooks.PutHookCommand(group, name))
	}
	m.fault(problemNoHook, missing, true)
	m.state.Hook, m.group.hookRead, m.changed = &found, true, true
}

func (m *Machine) reportGroupFault() {
	for _, c := range []*call{&m.group.membership, &m.group.settings, &m.group.hook} {
		if c.err != nil {
			m.Fault(problemGroup, c.err)
			return
		}
	}
	m.Fault(problemGroup, nil)
}
