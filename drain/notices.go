package drain

import (
	"slices"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/internal/when"
)

// SpotWarning is the most time that a Spot notice gives.
const SpotWarning = 2 * time.Minute

// Shortest is the time that a drain gets when its deadline has just passed.
const Shortest = 10 * time.Second

// Workable returns the deadline, or the end of the shortest drain if it leaves no time.
func Workable(deadline, now time.Time) time.Time {
	if deadline.Sub(now) <= time.Second {
		return now.Add(Shortest)
	}
	return deadline
}

// Notify adds a notice, whose deadline may be zero, and reports whether that was news.
// A new notice gives another try to each step that has not succeeded. A repeated one can
// only bring its deadline forward.
func (d *Drain) Notify(reason Reason, deadline, now time.Time) bool {
	notice := d.Standing(reason)
	if notice != nil && when.Earliest(notice.Deadline, deadline).Equal(notice.Deadline) {
		return false
	}
	if reason == Manual && !deadline.IsZero() {
		d.Hurried = now
	}
	if notice != nil {
		notice.Deadline = deadline
		d.replan(now)
		return true
	}
	if d.plan.MaxWait > 0 && reason != Hibernate {
		deadline = when.Earliest(deadline, now.Add(d.plan.MaxWait))
	}
	d.Notices = append(d.Notices, api.Notice{Reason: reason, Seen: now, Deadline: deadline})
	d.replan(now)
	d.oweAgain(now, func(s *step) bool {
		_, follows := s.spec.Step.(Follower)
		return s.Status != api.StepDone || (follows && reason == Shutdown)
	})
	return true
}

// makeUpForHurry follows the drain's end. What a user's deadline cut off is still owed to a
// notice that came after it was given, as it is to one that comes after the end.
func (d *Drain) makeUpForHurry(now time.Time) {
	later := func(n api.Notice) bool {
		return n.Lapsed.IsZero() && n.Reason != Manual && n.Reason != Hibernate && !n.Seen.Before(d.Hurried)
	}
	hurried := d.Reason == Manual && !d.Deadline.IsZero() && now.After(d.Planned)
	if hurried && slices.ContainsFunc(d.Notices, later) {
		d.oweAgain(now, func(s *step) bool { return s.Status == api.StepCutOff })
	}
}

// Lapse withdraws a notice, if there is one, and its deadline with it.
func (d *Drain) Lapse(reason Reason, now time.Time) {
	if notice := d.Standing(reason); notice != nil {
		notice.Lapsed = now
		d.replan(now)
	}
}

// replan takes the deadline and the reason from the notices that stand, unless the report is closed.
func (d *Drain) replan(now time.Time) {
	var leading *api.Notice
	for i := range d.Notices {
		notice := &d.Notices[i]
		if notice.Lapsed.IsZero() && (leading == nil || leading.Reason == Hibernate ||
			!when.Earliest(leading.Deadline, notice.Deadline).Equal(leading.Deadline)) {
			leading = notice
		}
	}
	if leading == nil || !d.Ended.IsZero() {
		return
	}
	d.Reason = leading.Reason
	// A notice that was already overdue has had its overtime from Resume.
	overtime := !leading.Deadline.IsZero() && !leading.Deadline.After(now) && d.Deadline.After(now)
	if !leading.Deadline.Equal(d.Deadline) && !overtime {
		d.Deadline, d.Planned = leading.Deadline, now
	}
}

// Standing returns the notice with this reason, or nil if there is none or it lapsed.
func (d *Drain) Standing(reason Reason) *api.Notice {
	for i := range d.Notices {
		if notice := &d.Notices[i]; notice.Reason == reason && notice.Lapsed.IsZero() {
			return notice
		}
	}
	return nil
}

// Wanted reports whether any notice still stands.
func (d *Drain) Wanted() bool { return d.stands(func(Reason) bool { return true }) }

// cordonOnly reports whether the instance is only going to sleep. Its processes
// survive that, so nothing is stopped.
func (d *Drain) cordonOnly() bool {
	return !d.stands(func(reason Reason) bool { return reason != Hibernate })
}

func (d *Drain) stands(matches func(Reason) bool) bool {
	return slices.ContainsFunc(d.Notices, func(n api.Notice) bool { return n.Lapsed.IsZero() && matches(n.Reason) })
}

// nextDeadline returns the first deadline that is still to come, also of a notice that
// came after the drain's end.
func (d *Drain) nextDeadline(clock *when.Clock) (next time.Time) {
	for _, notice := range d.Notices {
		if notice.Lapsed.IsZero() && !clock.Reached(notice.Deadline) {
			next = when.Earliest(next, notice.Deadline)
		}
	}
	return next
}
