package agent

import (
	"cmp"
	"fmt"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/hooks"
	"github.com/lastcalld/lastcall/internal/when"
)

const (
	// shortestReread is how often a member of a small group reads its own entry again.
	shortestReread = 2 * time.Minute
	// rereadGap is what each member counts towards that in a large group. With the jitter,
	// and the look-ups of the group's size, a whole group stays under one call a second.
	rereadGap = 1300 * time.Millisecond
	// rereadsPerSize is how many re-reads go by between two look-ups of the group's size.
	rereadsPerSize = 12
	// missingHookInterval is how often the warning about a missing hook is checked.
	missingHookInterval = time.Hour
)

// group is what Auto Scaling has said about the instance's group since the process began.
type group struct {
	settings     *hooks.Group // nil until they have been read
	settingsCall call
	hookCall     call
	hookAt       time.Time // when State.Hook was read; zero if it may be out of date
}

// known returns the settings, or none at all if they have not been read.
func (g *group) known() hooks.Group { return *cmp.Or(g.settings, &hooks.Group{}) }

// settled reports whether the settings have been read, or will not be.
func (g *group) settled() bool {
	return g.settings != nil || (g.settingsCall.err != nil && !cloud.Throttled(g.settingsCall.err))
}

func (g *group) rereadInterval() time.Duration {
	return max(shortestReread, time.Duration(g.known().Desired)*rereadGap)
}

// advanceGroup looks up the group's settings and our hook. No job needs either, so they
// wait behind other calls, unless something else needs them.
func (m *Machine) advanceGroup() {
	g, w := &m.group, &m.whereabouts
	m.fault(problemGroup, cmp.Or(w.lookUp.err, g.settingsCall.err, g.hookCall.err))
	if m.state.Instance.Group == "" || (w.readAt.IsZero() && w.lookUp.err == nil) {
		return
	}
	outdated := g.settings == nil || m.reached(g.settingsCall.nextWithin(rereadsPerSize*g.rereadInterval()))
	needed := g.settings == nil && (m.state.Hint != nil || m.awaitsSettings() || m.awaitingECSCheck())
	if outdated && m.state.Departure == nil && (needed || !m.deferringLookUps()) && m.due(&g.settingsCall, inBackground) {
		m.send(&g.settingsCall, ReadGroup)
	}

	ours := m.state.Hook != nil && m.state.Hook.Found
	outdated = g.hookAt.IsZero() || (!ours && m.reached(g.hookCall.nextWithin(missingHookInterval)))
	backoff := inBackground
	if m.leaving() && !ours {
		backoff = m.departureBackoff(&g.hookCall)
	}
	if outdated && (m.leaving() || !m.deferringLookUps()) && m.due(&g.hookCall, backoff) {
		m.send(&g.hookCall, ReadHook)
	}
}

// admissionBackoff paces a call that jobs depend on.
func (m *Machine) admissionBackoff(c *call) when.Backoff {
	switch {
	case !m.awaited():
		return inBackground
	case c.sent.Before(m.waitingJobs.since()):
		return whileAwaited // a job's first attempt comes soon, whatever earlier ones met
	default:
		return c.slowedIfThrottled(whileAwaited, m.cfg.Protection.Timeout/2)
	}
}

func (m *Machine) joinGroup(name string) {
	m.state.Instance.Group, m.state.Hook = name, nil
	m.group = group{settingsCall: call{busy: m.group.settingsCall.busy}, hookCall: call{busy: m.group.hookCall.busy}}
	m.fault(problemNoHook, nil)
	if m.place() == api.PlaceOutside {
		m.protection.forget()
		m.showProtected(false)
	}
}

func (m *Machine) groupRead(found hooks.Group, err error) {
	if m.answered(&m.group.settingsCall, err, true); err == nil {
		m.group.settings = &found
	}
}

func (m *Machine) hookRead(found hooks.Hook, err error) {
	if m.answered(&m.group.hookCall, err, true); err != nil {
		return
	}
	m.state.Hook, m.group.hookAt = &found, m.now()
	name := m.cfg.Hook.Name
	fix := hooks.PutHookCommand(m.state.Instance.Group, name)
	if found.Short() && !m.leaving() {
		m.do(Warn{fmt.Sprintf("the hook %q lets a job run on for only %s after a scale-in; lengthen it: %s", name, found.GlobalTimeout, fix)})
	}
	var missing error
	if !found.Found {
		missing = fmt.Errorf("the group has no termination hook %q, so a scale-in will not wait for the drain; add it: %s", name, fix)
	}
	m.problem(problemNoHook, missing)
}
