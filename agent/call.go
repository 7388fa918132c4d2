package agent

import (
	"time"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/internal/when"
)

// A call paces one kind of request to AWS: one attempt at a time, and backoff
// between attempts that miss.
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

// due reports whether the next attempt may be made now. The backoff is chosen by
// the caller each time, so a call speeds up the moment that someone waits for it.
func (m *Machine) due(c *call, backoff when.Backoff) bool {
	return !c.busy && (c.misses == 0 || m.reached(c.ended.Add(backoff.Wait(c.misses, c.chance))))
}

func (m *Machine) send(c *call, op Op) {
	c.busy, c.sent = true, m.now()
	m.do(Call{Op: op, Group: m.state.Instance.Group})
}

// answered records an attempt's end. It has missed unless it was satisfying.
func (m *Machine) answered(c *call, err error, satisfying bool) {
	switch {
	case !cloud.Throttled(err):
		c.throttled = time.Time{}
	case c.throttled.IsZero() || c.sent.Sub(c.ended) > inBackground.Limit: // or an old spell
		c.throttled = m.now()
	}
	c.busy, c.ended, c.err, c.chance = false, m.now(), err, m.chance.Float64()
	if c.misses++; err == nil && satisfying {
		c.misses = 0
	}
}

// eased slows a backoff for a call that is being throttled, as the rest of the fleet
// is then asking too. Waits start at a second, and the longest may grow to half as
// long as the throttling has lasted, up to limit.
func (c *call) eased(backoff when.Backoff, limit time.Duration) when.Backoff {
	if !c.throttled.IsZero() {
		backoff.First = max(backoff.First, time.Second)
		backoff.Limit = max(backoff.Limit, min(c.ended.Sub(c.throttled)/2, limit))
	}
	return backoff
}

// after returns a time within a quarter more than d after the call's last answer,
// so that a fleet does not keep in step.
func (c *call) after(d time.Duration) time.Time {
	return c.ended.Add(d + time.Duration(c.chance*float64(d/4)))
}
