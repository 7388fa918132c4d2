package drain

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/lastcalld/lastcall/internal/when"
)

const (
	// margin is left unused before the deadline, which AWS calls approximate.
	margin = 5 * time.Second
	// With less than fullBudget left at the notice, margin and reserves shrink in
	// proportion.
	fullBudget = time.Minute
	// Grace is the most that a step gets between being told to wrap up and the end
	// of its slot.
	Grace = 3 * time.Second
	// queueShare is the most that is kept back for each step that waits, by "after",
	// behind one that hangs.
	queueShare = 10 * time.Second
)

// Cutoff returns when a phase ends at the latest, or zero without a deadline.
func (d *Drain) Cutoff(phase Phase) time.Time { return d.cutoffs()[phase] }

func (d *Drain) cutoffs() map[Phase]time.Time {
	if d.Deadline.IsZero() {
		return nil
	}
	var stop, flush time.Duration
	if d.HadJobs || d.hasSteps(Stop) {
		stop = d.plan.StopReserve
	}
	if d.hasSteps(Flush) {
		flush = d.plan.FlushReserve
	}
	// However large the reserves are set, cordon keeps a tenth of the time.
	left := max(d.Deadline.Sub(d.Planned), 0).Seconds()
	scale := min(1, left/fullBudget.Seconds(), 0.9*left/(margin+stop+flush).Seconds())
	keeping := func(reserved time.Duration) time.Time {
		return d.Deadline.Add(-time.Duration(scale * float64(reserved)))
	}
	return map[Phase]time.Time{Cordon: keeping(margin + flush + stop), Stop: keeping(margin + flush), Flush: keeping(margin)}
}

// shareOutAgain notices a reserve that a late step or job has come to need. That comes out of
// the phase under way, and could end it at once, with no time to wrap up. So what is left is
// shared out as if the notice had come now.
func (d *Drain) shareOutAgain(now time.Time) {
	if d.Cutoff(d.Phase()).Before(d.lastCutoffs[d.Phase()]) {
		d.Planned = now
	}
	d.lastCutoffs = d.cutoffs()
}

// hasSteps reports whether any step has work to do in the phase, or had when the time was shared out.
func (d *Drain) hasSteps(phase Phase) bool {
	return slices.ContainsFunc(d.steps, func(s *step) bool {
		had := s.spec.Phase == phase && !s.Ended.Before(d.Planned)
		return d.applies(s) && s.spec.runPhase() == phase && (had || !s.Status.Final())
	})
}

// A Slot is the time that a task has. A zero time does not limit it.
type Slot struct {
	Began    time.Time // when its turn came; zero while it works ahead of that
	WrapUp   time.Time // its context ends
	Kill     time.Time // Env.Kill ends
	End      time.Time // it is given up
	Deadline time.Time // the drain's own
}

// SlotOf returns the slot of a task that only its timeout limits.
func SlotOf(began time.Time, timeout time.Duration) Slot {
	return Slot{Began: began}.ending(began.Add(timeout), began.Add(timeout+Grace))
}

func (s Slot) ending(wrapUp, end time.Time) Slot {
	s.WrapUp, s.Kill, s.End = wrapUp, end.Add(-end.Sub(wrapUp)/4), end
	return s
}

// slot returns the time that a step's attempt has.
func (d *Drain) slot(s *step, cutoffs map[Phase]time.Time) Slot {
	a := s.attempt
	slot := Slot{Began: a.began, Deadline: d.Deadline}
	if a.began.IsZero() {
		return slot
	}
	if end := cutoffs[a.phase]; !end.IsZero() {
		end = end.Add(-d.keptForQueue(s, end))
		window := max(end.Sub(when.Latest(a.began, d.Planned)), 0)
		slot = slot.ending(end.Add(-min(Grace, window/4)), end)
	}
	if timeout := when.Latest(a.began.Add(a.timeout), a.extended); a.timeout > 0 && when.Earliest(slot.WrapUp, timeout).Equal(timeout) {
		slot = slot.ending(timeout, when.Earliest(slot.End, timeout.Add(Grace)))
	}
	return slot
}

// keptForQueue returns the time before the cut-off that belongs to the steps
// which wait for this one.
func (d *Drain) keptForQueue(s *step, cutoff time.Time) time.Duration {
	behind := d.behind[s.attempt.phase]
	if behind[s.Name] == 0 {
		return 0
	}
	start := s.attempt.began
	if i := slices.Index(Phases, s.attempt.phase); i < len(d.Phases) {
		start = d.Phases[i].Started
	}
	window := max(cutoff.Sub(when.Latest(start, d.Planned)), 0)
	longest := slices.Max(slices.Collect(maps.Values(behind)))
	return time.Duration(behind[s.Name]) * min(queueShare, window/time.Duration(longest+1))
}

// JobSlot returns when the jobs that outlast cordon are stopped, killed and given up. It
// is zero while nothing says when cordon ends.
func (d *Drain) JobSlot() Slot {
	cutoffs := d.cutoffs()
	stop := cmp.Or(d.JobsStopped, cutoffs[Cordon])
	if stop.IsZero() {
		return Slot{}
	}
	window := max(when.Earliest(cutoffs[Stop], stop.Add(max(d.plan.StopReserve, Grace))).Sub(stop), 0)
	end := stop.Add(window)
	return Slot{WrapUp: stop, Kill: end.Add(-min(time.Second, window/8)), End: end}
}
