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

// A Drain is one drain, from its first notice until the instance is gone or
// returns to service. Its JSON is all that a restart needs.
type Drain struct {
	api.Report
	// Planned is when the deadline last moved. What was left then scales the reserves.
	Planned time.Time `json:"planned"`
	// HadJobs keeps the stop phase's reserve once a job has needed it.
	HadJobs bool `json:"had_jobs,omitempty"`

	plan   *Plan
	behind map[string]int
	runs   map[string]*run // the steps launched by this process that are not over
	orders []Order
}

// New starts a drain. It does nothing until it has a notice.
func New(plan *Plan, id, instanceID string, now time.Time) *Drain {
	d := &Drain{Report: api.Report{ID: id, InstanceID: instanceID, Started: now, Steps: []api.StepReport{}}}
	d.Resume(plan, now)
	return d
}

// Valid reports whether a drain that was read from disk can be resumed.
func (d *Drain) Valid() bool {
	for i, phase := range d.Phases {
		if i >= len(Phases) || phase.Phase != Phases[i] {
			return false
		}
	}
	for i := range d.Steps {
		if step := &d.Steps[i]; d.step(step.Name) != step || (!d.Ended.IsZero() && step.Status == api.StepRunning) {
			return false
		}
	}
	return d.ID != "" && len(d.Notices) > 0
}

// Resume takes up a saved drain, under a plan that may have changed. Finished
// steps stay finished, and unfinished ones will run again.
func (d *Drain) Resume(plan *Plan, now time.Time) {
	d.plan, d.behind, d.runs = plan, plan.queuedBehind(), map[string]*run{}
	for i := range d.Steps {
		step := &d.Steps[i]
		switch spec := plan.Spec(step.Name); {
		case step.Status.Final():
		case spec == nil || spec.Phase != step.Phase || spec.Type.Name != step.Type:
			step.Status, step.Detail = api.StepSkipped, "no longer in the config"
		default:
			step.Status = api.StepPending
		}
	}
	for _, spec := range plan.Steps {
		if d.step(spec.Name) == nil && d.Ended.IsZero() && !d.Past(spec.Phase) {
			d.Steps = append(d.Steps, api.StepReport{Name: spec.Name, Type: spec.Type.Name, Phase: spec.Phase, Status: api.StepPending})
		}
	}
	// Every cut-off has passed and the instance is still here, so the logs can still
	// be saved: in what is left of the margin, or else in the shortest drain.
	if end := d.Cutoff(Flush); d.Ended.IsZero() && !end.IsZero() && !now.Before(end) {
		d.Deadline, d.Planned = Workable(d.Deadline, now), now
	}
}

// Notify adds a notice, whose deadline may be zero. It reports whether that was
// news: a repeated notice can only bring its deadline forward.
func (d *Drain) Notify(reason Reason, deadline, now time.Time) bool {
	notice := d.Standing(reason)
	switch {
	case notice == nil:
		if d.plan.MaxWait > 0 && reason != Hibernate {
			deadline = when.Earliest(deadline, now.Add(d.plan.MaxWait))
		}
		d.Notices = append(d.Notices, api.Notice{Reason: reason, Seen: now, Deadline: deadline})
	case when.Earliest(notice.Deadline, deadline).Equal(notice.Deadline):
		return false
	default:
		notice.Deadline = deadline
	}
	if d.Phase() == Cordon && !d.cordonOnly() {
		d.Ended = time.Time{} // it was for hibernation, and there is more to do now
	}
	d.replan(now)
	return true
}

// Lapse withdraws a notice, and its deadline with it. It reports whether there was one.
func (d *Drain) Lapse(reason Reason, now time.Time) bool {
	notice := d.Standing(reason)
	if notice == nil {
		return false
	}
	notice.Lapsed = now
	if d.Wanted() {
		d.replan(now)
	}
	return true
}

// replan takes the deadline and the reason from the notices that stand.
func (d *Drain) replan(now time.Time) {
	var leading *api.Notice
	for i := range d.Notices {
		notice := &d.Notices[i]
		if notice.Lapsed.IsZero() && (leading == nil || leading.Reason == Hibernate ||
			!when.Earliest(leading.Deadline, notice.Deadline).Equal(leading.Deadline)) {
			leading = notice
		}
	}
	if !d.Ended.IsZero() {
		return // the report is closed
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
func (d *Drain) Wanted() bool {
	return slices.ContainsFunc(d.Notices, func(n api.Notice) bool { return n.Lapsed.IsZero() })
}

// cordonOnly reports whether the instance is only going to sleep. Its processes
// survive that, so nothing is stopped.
func (d *Drain) cordonOnly() bool {
	return !slices.ContainsFunc(d.Notices, func(n api.Notice) bool { return n.Lapsed.IsZero() && n.Reason != Hibernate })
}

// Phase returns the latest phase that has begun, or "".
func (d *Drain) Phase() Phase {
	if len(d.Phases) == 0 {
		return ""
	}
	return d.Phases[len(d.Phases)-1].Phase
}

// Past reports whether a later phase than this one has begun.
func (d *Drain) Past(phase Phase) bool { return len(d.Phases) > slices.Index(Phases, phase)+1 }

// Complete reports whether the drain has ended after all its phases, which one for
// hibernation has not.
func (d *Drain) Complete() bool { return !d.Ended.IsZero() && d.Past(Stop) }

// Unfinished names the steps that are running.
func (d *Drain) Unfinished() (names []string) {
	for _, step := range d.Steps {
		if step.Status == api.StepRunning {
			names = append(names, step.Name)
		}
	}
	return names
}

func (d *Drain) step(name string) *api.StepReport {
	for i := range d.Steps {
		if d.Steps[i].Name == name {
			return &d.Steps[i]
		}
	}
	return nil
}

// applies reports whether one of the drain's notices calls for the step.
func (d *Drain) applies(spec *Spec) bool {
	return slices.ContainsFunc(d.Notices, func(n api.Notice) bool { return n.Lapsed.IsZero() && spec.isFor(n.Reason) })
}
