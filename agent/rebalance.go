package agent

import (
	"cmp"
	"time"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/hooks"
	"github.com/lastcalld/lastcall/internal/when"
)

const (
	// minimumAge keeps replacements, which often get a hint of their own, from
	// replacing each other in a loop.
	minimumAge = 10 * time.Minute
	// censusInterval is how often a hinted instance looks for its replacement.
	censusInterval = time.Minute
	// censusGap is what each member adds to that in a large group. A whole pool can
	// be hinted at once, and then asks twice a second between them at most.
	censusGap = 500 * time.Millisecond
)

func (e HintRead) apply(m *Machine) {
	if !e.Shown {
		m.state.Hint = nil
	}
	if !e.Shown || !m.identified() || m.state.Hint != nil {
		return
	}
	m.census = call{busy: m.census.busy, chance: m.chance.Float64()}
	delay := time.Duration(m.chance.Float64() * float64(m.cfg.Rebalance.Spread))
	oldEnough := when.Earliest(m.state.Instance.Started, m.now()).Add(minimumAge)
	m.state.Hint = &Hint{Seen: m.now(), Replace: when.Latest(m.now(), oldEnough).Add(delay)}
	m.announceNotice(drain.Rebalance, time.Time{})
}

func (m *Machine) advanceRebalance() {
	hint := m.state.Hint
	if hint == nil || hint.Spent || m.state.Drain != nil {
		return
	}
	switch m.cfg.Rebalance.Action {
	case config.RebalancePause:
		m.pause(true)
	case config.RebalanceAuto:
		if m.group.known().CapacityRebalance && m.reached(m.nextCensus()) && m.due(&m.census, inBackground) {
			m.send(&m.census, TakeCensus)
		}
	case config.RebalanceReplace:
		m.pause(false)
		if m.reached(hint.Replace) {
			m.endHintAction()
			m.notify(drain.Rebalance, time.Time{})
			m.wantTermination()
		}
	default:
		m.pause(false)
	}
	// A hint often leads nowhere, and a paused instance is billed all the same.
	if m.paused() && m.jobs.working() == 0 &&
		m.reached(when.Latest(hint.Paused, m.protection.idleSince).Add(m.cfg.Rebalance.PauseLimit())) {
		m.endHintAction()
	}
}

func (m *Machine) nextCensus() time.Time {
	round := time.Duration(max(m.group.known().Desired-1, 0)) * censusGap
	if m.census.ended.IsZero() {
		return m.state.Hint.Seen.Add(time.Duration(m.census.chance * float64(round)))
	}
	return m.census.nextWithin(max(censusInterval, round) * 4 / 3)
}

// censusTaken pauses the instance if the group can do without it. A weighted group can rest
// above its desired capacity, but not by a whole instance until a replacement is in service.
func (m *Machine) censusTaken(found hooks.Group, err error) {
	m.answered(&m.census, err, true)
	if err != nil {
		return
	}
	m.group.settings = &found
	if hint := m.state.Hint; hint != nil && !hint.Spent {
		m.pause(found.CapacityRebalance && found.Others >= found.Desired)
	}
}

func (m *Machine) paused() bool { return m.state.Hint != nil && !m.state.Hint.Paused.IsZero() }

func (m *Machine) pause(on bool) {
	if hint := m.state.Hint; on {
		hint.Paused = cmp.Or(hint.Paused, m.now())
	} else {
		hint.Paused = time.Time{}
	}
}

func (m *Machine) endHintAction() {
	if hint := m.state.Hint; hint != nil {
		hint.Paused, hint.Spent = time.Time{}, true
	}
}
