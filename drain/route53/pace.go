package route53

import (
	"math"
	"net/netip"
	"time"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
)

// An account may make ten calls a second, and an attempt takes two, between which no
// other host's change may come. The figures below let 200 hosts through in a minute;
// test/sim/crowd measures them.
const (
	// When many hosts leave at once, they take turns in rounds. turn is one host's share.
	turn = 250 * time.Millisecond
	// longestRound has a turn for nearly 200 hosts. It is also for a crowd of unknown size.
	longestRound = 48 * time.Second
	// secondRound is the time after that for the hosts whose turn was spoiled.
	secondRound = 8 * time.Second
	// tick is what attempts start on, by the wall clock. Two that start on different ticks
	// seldom overlap, where any two at random times might.
	tick = 100 * time.Millisecond

	firstSpread  = 500 * time.Millisecond
	widestSpread = 20 * time.Second
)

// A crowd is what a host has learnt of the others that change its record.
type crowd struct {
	hosts   int  // the most that there can be; zero if that is not known
	crowded bool // it has had to wait for its turn
}

// A pacer says how long one host waits after a failed attempt. The first retry is quick.
// If that fails too and Route 53 is throttling, a crowd is at work: the host then waits
// for its turn in a round, so that the crowd's calls come no faster than the limit.
type pacer struct {
	env   *drain.Env
	began time.Time
	crowd

	cause     error // of the last failure
	spread    time.Duration
	throttled bool
}

// note takes in why an attempt failed.
func (p *pacer) note(err error) {
	p.cause, p.throttled = err, p.throttled || rateLimited(err)
}

// rateLimited reports whether the account is out of calls, and not only the zone busy.
func rateLimited(err error) bool {
	return cloud.Throttled(err) && cloud.Code(err) != "PriorRequestNotComplete"
}

func (p *pacer) wait(failures int, chance float64) time.Duration {
	round := longestRound
	if p.hosts > 0 {
		round = min(round, time.Duration(p.hosts)*turn)
	}
	p.spread = min(max(2*p.spread, firstSpread), widestSpread)
	spread := p.spread
	if p.crowded { // a retry goes anywhere in what is left of the rounds
		spread = max(spread, min(round, longestRound+secondRound-time.Since(p.began)))
	}
	switch {
	case rateLimited(p.cause):
	case conflict(p.cause) || cloud.Throttled(p.cause): // only hosts of this record are in the way
		spread = min(spread, round+firstSpread)
	default:
		spread = min(spread, cloud.Backoff.Limit)
	}
	wait := time.Duration(chance * float64(p.leaveTime(spread)))
	if p.throttled && failures > 1 && !p.crowded {
		p.crowded, p.spread = true, firstSpread
		wait = untilTurn(p.env.Instance.PrivateIP, p.leaveTime(round), chance)
	}
	return time.Until(time.Now().Add(wait).Truncate(tick).Add(tick))
}

// leaveTime shortens a wait so that there is time for another attempt after it.
func (p *pacer) leaveTime(wait time.Duration) time.Duration {
	if p.env.Host == nil || p.env.Host.Deadline().IsZero() {
		return wait
	}
	return min(wait, max(time.Until(p.env.Host.Deadline())*2/3, firstSpread))
}

// untilTurn returns the time until this address's turn, in rounds that follow the wall
// clock. Multiplying by the golden ratio spreads the addresses of a subnet evenly, so
// that neighbours never get the same turn. A host with no IPv4 address goes by chance.
func untilTurn(address string, round time.Duration, chance float64) time.Duration {
	if ip, err := netip.ParseAddr(address); err == nil && ip.Is4() {
		bytes := ip.As4()
		_, chance = math.Modf(float64(int(bytes[2])<<8|int(bytes[3])) * math.Phi)
	}
	passed := time.Duration(time.Now().UnixNano()) % round
	return (time.Duration(chance*float64(round)) - passed + round) % round
}
