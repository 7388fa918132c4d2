package drain

import (
	"slices"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
)

// Owes reports whether the drain has ended without a step that a notice for this
// reason calls for. After a reboot, which starts services and logs anew, what it
// did no longer counts.
func (d *Drain) Owes(reason Reason, rebooted bool) bool {
	return d.Complete() && reason != Hibernate && slices.ContainsFunc(d.plan.Steps, func(spec Spec) bool {
		return spec.isFor(reason) && (rebooted || !d.attempted(spec.Name))
	})
}

// FollowUp returns the drain that takes this one's place and makes up for what it
// owes. The notices that stand carry over.
func (d *Drain) FollowUp(id string, rebooted bool, now time.Time) *Drain {
	next := New(d.plan, id, d.InstanceID, now)
	for _, notice := range d.Notices {
		if !notice.Lapsed.IsZero() {
			continue
		}
		// A deadline that has been met is no more, unless the instance is due to go.
		if notice.Reason == Spot || notice.Reason == Shutdown {
			notice.Deadline = Workable(notice.Deadline, now)
		} else if !notice.Deadline.After(now) {
			notice.Deadline = time.Time{}
		}
		next.Notify(notice.Reason, notice.Deadline, now)
	}
	for i := range next.Steps {
		if !rebooted && d.attempted(next.Steps[i].Name) {
			next.Steps[i] = *d.step(next.Steps[i].Name)
		}
	}
	return next
}

func (d *Drain) attempted(name string) bool {
	step := d.step(name)
	return step != nil && step.Status != api.StepSkipped
}
