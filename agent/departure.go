package agent

import (
	"cmp"
	"errors"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/hooks"
	"github.com/lastcalld/lastcall/internal/when"
)

// AWS's bounds on a heartbeat timeout, for a hook whose own could not be read.
const (
	shortestHeartbeat = 30 * time.Second
	longestHeartbeat  = 2 * time.Hour
)

// departure is the calls made for State.Departure.
type departure struct {
	stage      hooks.Stage // as of the last look-up
	heartbeat  call
	completion call
	// firstRefusal is when an open hook was first said not to be.
	firstRefusal time.Time
}

func (m *Machine) depart(target hooks.Target) {
	w, before := &m.whereabouts, m.lastDeparture()
	announced := w.shown.Like(target) && w.missingSince.IsZero() && !w.doubts(unwatched) && !target.Like(before)
	m.state.Departure = &Departure{Target: target, Closed: m.now(), Late: !announced}
	m.departure = departure{heartbeat: call{busy: m.departure.heartbeat.busy}, completion: call{busy: m.departure.completion.busy}}
	// The hook's timeouts may have been changed. If they cannot be read now, those
	// learned earlier hold.
	m.group.hookAt, m.group.hookCall.misses, w.lookUp.misses = time.Time{}, 0, 0
	// Each departure is a notice of its own, with its own deadline.
	m.lapse(drain.Lifecycle)
	m.notify(drain.Lifecycle, time.Time{})
}

func (m *Machine) lastDeparture() hooks.Target {
	return cmp.Or(m.state.Departure, new(Departure)).Target
}

// hookIs reports whether there is a departure whose hook is in this state.
func (m *Machine) hookIs(state HookState) bool {
	return m.state.Departure != nil && m.state.Departure.Hook == state
}

// leaving reports whether a departure may still need something of us.
func (m *Machine) leaving() bool { return m.hookIs(HookAwaited) || m.hookIs(HookOpen) }

// awaitingBalancers reports whether Auto Scaling is still draining its load
// balancers, so that nothing may be stopped yet. If AWS does not say, that is
// assumed for drain.budget.
func (m *Machine) awaitingBalancers() bool {
	if !m.hookIs(HookAwaited) || m.goesSoon() {
		return false
	}
	told := m.departure.stage == hooks.Deregistering && m.whereabouts.lookUp.err == nil
	return told || !m.reached(when.Latest(m.state.Departure.Closed, m.started).Add(m.cfg.Drain.Budget))
}

// departureRead places the departure by the lifecycle state that was just read.
func (m *Machine) departureRead() {
	w := &m.whereabouts
	if m.missedDeparture() {
		m.depart(m.state.Target)
	}
	leave := m.state.Departure
	if leave == nil || (w.lifecycle == "" && !m.inNoGroup()) {
		return
	}
	switch m.departure.stage = w.lifecycle.Stage(leave.Target); {
	case w.lifecycle.Retained():
		m.closeHook(HookRetained)
	case m.departure.stage == hooks.Deregistering && leave.Hook == HookAwaited:
		leave.Closed, leave.Late = when.Latest(leave.Closed, w.readAt), false
	case m.departure.stage == hooks.Waiting:
		m.hooksOpened()
	case m.departure.stage == hooks.Over && m.leaving():
		m.closeHook(HookClosed)
	}
}

// missedDeparture reports whether the hooks open again, although IMDS shows no change. They do
// when a retained instance is terminated, and when one has left the warm pool and been
// sent back while nobody watched. A new instance passes through the same states on its first way in.
func (m *Machine) missedDeparture() bool {
	w := &m.whereabouts
	stage := w.lifecycle.Stage(m.state.Target)
	wasInPool := m.state.Target.Pooled() && (m.state.Departure != nil || w.doubts(restartedByEC2))
	return (stage == hooks.Deregistering || stage == hooks.Waiting) && !m.leaving() &&
		(m.hookIs(HookRetained) || (wasInPool && w.doubts(unwatched)))
}

func (m *Machine) hooksOpened() {
	if m.hookIs(HookAwaited) {
		m.state.Departure.Hook = HookOpen
		m.departure.completion.misses, m.departure.heartbeat.misses = 0, 0
		if m.hookMayBeOurs() {
			m.publish(api.Event{Type: api.EventHook, Outcome: api.HookOpen, Message: "the hook is open"})
		}
	}
}

func (m *Machine) closeHook(state HookState) {
	m.state.Departure.Hook = state
	m.departure.heartbeat.sent = time.Time{} // the answer to one in flight no longer counts
	m.fault(problemHook, nil)
}

// hookMayBeOurs reports whether calls in our hook's name can only reach a termination
// hook. On the way to a warm pool that takes a look-up, as launch hooks wait in the
// same state.
func (m *Machine) hookMayBeOurs() bool {
	if hook := m.state.Hook; hook != nil {
		return hook.Found
	}
	return m.state.Instance.Group != "" && !m.state.Departure.Target.Pooled()
}

// heartbeatTimeout returns the hook's, or the given guess.
func (m *Machine) heartbeatTimeout(guess time.Duration) time.Duration {
	if hook := m.state.Hook; hook != nil && hook.HeartbeatTimeout > 0 {
		return hook.HeartbeatTimeout
	}
	return guess
}

// departureBackoff leaves room for a dozen attempts before the hook expires.
func (m *Machine) departureBackoff(c *call) when.Backoff {
	limit := min(m.heartbeatTimeout(shortestHeartbeat)/20, 30*time.Second)
	if !m.group.hookAt.IsZero() && !m.state.Hook.Found {
		limit = 30 * time.Second // there is none to expire
	}
	return c.slowedIfThrottled(when.Backoff{First: 250 * time.Millisecond, Limit: limit}, limit)
}

// advanceDeparture holds our hook open while work remains, and then completes it.
func (m *Machine) advanceDeparture() {
	if !m.leaving() {
		m.lookForOurHook()
		return
	}
	if !m.hookMayBeOurs() {
		return
	}
	calls := &m.departure
	// If the state cannot be read, the hook's own calls tell whether it is open.
	if m.hookIs(HookAwaited) && m.whereabouts.lookUp.err == nil {
		return
	}
	m.limitDrain()
	switch {
	case !calls.firstRefusal.IsZero() && m.reached(calls.firstRefusal.Add(m.heartbeatTimeout(longestHeartbeat))):
		m.closeHook(HookClosed) // ours is closed one way or another, and another's holds the instance
	case !m.finished():
		// Two thirds of the timeout are left for retries, and a few seconds more.
		next := calls.heartbeat.nextWithin(m.heartbeatTimeout(shortestHeartbeat)/3 - 3*time.Second)
		wanted := calls.heartbeat.ended.IsZero() || calls.heartbeat.misses > 0 || m.reached(next)
		if wanted && m.due(&calls.heartbeat, m.departureBackoff(&calls.heartbeat)) {
			m.send(&calls.heartbeat, Heartbeat)
		}
	case m.due(&calls.completion, m.departureBackoff(&calls.completion)):
		m.send(&calls.completion, m.hookResult())
	}
}

// lookForOurHook sends a heartbeat when a look-up shows hooks waiting, and ours is not known
// to be among them. Only the answer can tell. Ours may have opened again since the last
// look-up, or the state that knew of it may be lost.
func (m *Machine) lookForOurHook() {
	w, calls, target := &m.whereabouts, &m.departure, m.state.Target
	waiting := (target.Terminal() || target.Pooled()) && w.lifecycle.Stage(target) == hooks.Waiting
	fresh := w.readAt.After(when.Latest(calls.heartbeat.ended, calls.completion.ended).Add(shortestHeartbeat))
	if waiting && fresh && m.state.Hook != nil && m.state.Hook.Found && !calls.heartbeat.busy {
		m.send(&calls.heartbeat, Heartbeat)
	}
}

// hookResult says how to answer the hook. An instance that was retained for inspection, and is
// now being terminated, is let go whatever its steps did.
func (m *Machine) hookResult() Op {
	d, departures := m.state.Drain, 0
	for _, notice := range d.Notices {
		if notice.Reason == drain.Lifecycle {
			departures++
		}
	}
	if m.cfg.Hook.AbandonOnFailure && departures == 1 && len(d.StepsWith(api.StepFailed, api.StepCutOff)) > 0 {
		return Abandon
	}
	return Complete
}

// limitDrain gives the lifecycle notice the open hook's global timeout as its deadline.
func (m *Machine) limitDrain() {
	leave, hook := m.state.Departure, m.state.Hook
	if leave.Hook != HookOpen || hook == nil || hook.GlobalTimeout == 0 || m.finished() {
		return
	}
	deadline := leave.Closed.Add(hook.GlobalTimeout)
	if leave.Late {
		deadline = deadline.Add(-hook.HeartbeatTimeout)
	}
	// A deadline cannot be taken back, and the hook may have been lengthened since it
	// was last read. So the old timeout is used only once it matters.
	if m.group.hookAt.IsZero() && !m.reached(deadline.Add(-m.cfg.Drain.Budget)) {
		return
	}
	if m.state.Drain.Standing(drain.Lifecycle).Deadline.IsZero() {
		deadline = drain.Workable(deadline, m.now())
	}
	if deadline.After(m.now()) {
		m.notify(drain.Lifecycle, deadline)
	}
}

func (m *Machine) heartbeatAnswered(err error) {
	if c := &m.departure.heartbeat; !m.leaving() && !c.sent.IsZero() { // for lookForOurHook
		if m.answered(c, err, true); err == nil {
			m.depart(m.state.Target)
			m.state.Departure.Late = true
			m.hooksOpened()
		}
	} else if m.hookAnswered(c, err) {
		m.hooksOpened()
		m.publish(api.Event{Type: api.EventHook, Outcome: api.HookHeartbeat, Message: "heartbeat sent"})
	}
}

func (m *Machine) completionAnswered(op Op, err error) {
	if m.hookAnswered(&m.departure.completion, err) {
		if m.closeHook(HookClosed); op == Abandon {
			m.whereabouts.raise(mayHaveMoved) // to see whether it is retained
		}
		m.state.Drain.HookCompleted = m.now()
		m.publish(api.Event{Type: api.EventHook, Outcome: api.HookCompleted, Message: "the hook is completed"})
	}
}

// hookAnswered reports whether a call worked for the departure that is under way.
func (m *Machine) hookAnswered(c *call, err error) bool {
	current := !c.sent.IsZero() && m.leaving()
	if !current {
		*c = call{}
		return false
	}
	m.answered(c, err, true)
	if errors.Is(err, hooks.ErrNoAction) {
		// Too early, too late or just slow to show: only the lifecycle state can tell.
		m.whereabouts.raise(mayHaveMoved)
		m.fault(problemHook, nil)
		if m.hookIs(HookOpen) {
			m.departure.firstRefusal = when.Earliest(m.departure.firstRefusal, m.now())
		}
		return false
	}
	if m.fault(problemHook, err); err == nil {
		m.departure.firstRefusal = time.Time{}
	}
	return err == nil
}
