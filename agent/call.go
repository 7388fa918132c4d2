package agent

import (
	"time"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/internal/when"
)

// The whole account shares Auto Scaling's rate limit, so only a call that someone waits
// for is in a hurry.
var (
	whileAwaited = when.Backoff{First: 250 * time.Millisecond, Limit: 5 * time.Second}
	inBackground = when.Backoff{First: time.Second, Limit: 2 * time.Minute}
)

const (
	// firstDeferral is how long look-ups wait after the start, for the calls of a first job.
	firstDeferral = time.Second
	// launchYield is the least that they wait if throttling began at the start. A whole fleet
	// is then probably launching, which takes minutes.
	launchYield = 12 * time.Minute
	// longestDeferral is the most that they wait after a call has been throttled.
	longestDeferral = 20 * time.Minute
)

// A call paces one kind of request: one attempt at a time, and backoff between
// attempts that miss.
type call struct {
	busy   bool
	sent   time.Time
	ended  time.Time
	err    error   // of the last attempt
	misses int     // attempts in a row that failed, or did not bring what was hoped for
	chance float64 // this wait's jitter
	// throttled is since when every attempt has been turned away for its rate, or zero.
	throttled time.Time
}

// A throttledPeriod runs from the first to the last of the calls that were throttled lately.
type throttledPeriod struct {
	first, last time.Time
	chance      float64
}

// due reports whether the next attempt may be made now. The backoff is chosen by
// the caller each time, so a call speeds up the moment that someone waits for it.
func (m *Machine) due(c *call, backoff when.Backoff) bool {
	return !c.busy && (c.misses == 0 || m.reached(c.ended.Add(backoff.Wait(c.misses, c.chance))))
}

func (m *Machine) send(c *call, op Op) {
	c.busy, c.sent = true, m.now()
	m.do(Call{Op: op, Group: m.state.Instance.Group, Timeout: m.callTimeout(op)})
}

// callTimeout returns the time for one attempt. A heartbeat that hangs must leave room for
// many more before the hook expires.
func (m *Machine) callTimeout(op Op) time.Duration {
	if op == Heartbeat {
		return min(m.heartbeatTimeout(longestHeartbeat)/20, cloud.CallTimeout)
	}
	return cloud.CallTimeout
}

func (e CallAnswered) apply(m *Machine) {
	if s := &m.throttling; cloud.Throttled(e.Err) {
		if m.now().Sub(s.last) > longestDeferral {
			s.first = m.now()
		}
		s.last, s.chance = m.now(), m.chance.Float64()
	}
	switch e.Op {
	case ReadMembership:
		m.membershipRead(e.Membership, e.Err)
	case ReadGroup:
		m.groupRead(e.Group, e.Err)
	case ReadHook:
		m.hookRead(e.Hook, e.Err)
	case TakeCensus:
		m.censusTaken(e.Group, e.Err)
	case Protect, Unprotect:
		m.protectionAnswered(e.Err)
	case Heartbeat:
		m.heartbeatAnswered(e.Err)
	case Complete, Abandon:
		m.completionAnswered(e.Op, e.Err)
	case Terminate:
		m.terminationAnswered(e.Err)
	case ReadLaunchHook, CompleteLaunch:
		m.launchAnswered(e)
	}
}

// answered records an attempt's end. It counts as a miss unless it brought what was wanted.
func (m *Machine) answered(c *call, err error, gotWanted bool) {
	switch {
	case !cloud.Throttled(err):
		c.throttled = time.Time{}
	case c.throttled.IsZero() || c.sent.Sub(c.ended) > inBackground.Limit: // or it was throttled long ago
		c.throttled = m.now()
	}
	c.busy, c.ended, c.err, c.chance = false, m.now(), err, m.chance.Float64()
	if c.misses++; err == nil && gotWanted {
		c.misses = 0
	}
}

// deferringLookUps reports whether look-ups that nobody waits for must leave the rate limit to
// the calls of jobs, here or in the rest of the fleet. The longer the throttling has
// lasted, the longer they do.
func (m *Machine) deferringLookUps() bool {
	p := &m.protection
	if (m.awaited() && p.failure == nil) || (p.ended.IsZero() && !m.reached(m.started.Add(firstDeferral))) {
		return true
	}
	s := m.throttling
	least := time.Minute
	if s.first.Before(m.started.Add(time.Minute)) {
		least = launchYield
	}
	wait := min(max(8*s.last.Sub(s.first), least), longestDeferral)
	return !s.last.IsZero() && !m.reached(s.last.Add(when.Backoff{First: wait, Limit: wait}.Wait(1, s.chance)))
}

// slowedIfThrottled slows a backoff for a call that is being throttled, as the rest of the fleet
// is then asking too. Waits start at a second, and the longest may grow to half as
// long as the throttling has lasted, up to limit.
func (c *call) slowedIfThrottled(backoff when.Backoff, limit time.Duration) when.Backoff {
	if !c.throttled.IsZero() {
		backoff.First = max(backoff.First, time.Second)
		backoff.Limit = max(backoff.Limit, min(c.ended.Sub(c.throttled)/2, limit))
	}
	return backoff
}

// nextWithin returns a time in the last quarter of d after the call's last answer, so that a
// fleet does not keep in step.
func (c *call) nextWithin(d time.Duration) time.Time {
	return c.ended.Add(d - time.Duration(c.chance*float64(d/4)))
}
