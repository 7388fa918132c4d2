package drain

import (
	"slices"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
)

// A Drain is one drain, from its first notice until the instance is gone or
// returns to service. Its JSON is all that a restart needs.
type Drain struct {
	api.Report
	// Planned is when the time was last shared out. What was left then scales the reserves.
	Planned time.Time `json:"planned"`
	// Hurried is when a user last brought the drain's deadline forward.
	Hurried time.Time `json:"hurried,omitzero"`
	// HadJobs keeps the stop phase's reserve once a job has needed it.
	HadJobs bool `json:"had_jobs,omitempty"`
	// JobsStopped is when the stop phase first began. No job starts after that, even if
	// a late step takes the drain back to cordon.
	JobsStopped time.Time `json:"jobs_stopped,omitzero"`
	// Boot names the boot of the operating system in which the steps had their tries.
	Boot string `json:"boot,omitempty"`

	plan   *Plan
	steps  []*step // those that the plan still has
	byName map[string]*step
	behind map[Phase]map[string]int
	tries  int
	news   []api.Event

	lastCutoffs map[Phase]time.Time // as Advance last saw them
}

// A step joins a step's config with its line in the report.
type step struct {
	spec *Spec
	*api.StepReport
	attempt *attempt // nil unless this process has begun the step, and it is not over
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
	for i, step := range d.Steps {
		if d.find(step.Name) != i || (!d.Ended.IsZero() && step.Status == api.StepRunning) {
			return false
		}
	}
	return d.ID != "" && len(d.Notices) > 0
}

func (d *Drain) find(name string) int {
	return slices.IndexFunc(d.Steps, func(step api.StepReport) bool { return step.Name == name })
}

// Resume takes up a saved drain, under a plan that may have changed. Finished
// steps stay finished, and unfinished ones will run again.
func (d *Drain) Resume(plan *Plan, now time.Time) {
	d.plan, d.steps, d.byName, d.behind = plan, nil, map[string]*step{}, map[Phase]map[string]int{}
	for _, phase := range Phases {
		d.behind[phase] = plan.queuedBehind(phase)
	}
	for _, spec := range plan.Steps {
		if d.find(spec.Name) < 0 {
			d.Steps = append(d.Steps, unbegun(&spec))
		}
	}
	for i := range d.Steps {
		line := &d.Steps[i]
		switch spec := plan.Spec(line.Name); {
		case spec != nil:
			if line.Status == api.StepRunning {
				line.Status = api.StepPending
			}
			if line.Status == api.StepPending && d.Complete() {
				line.Status, line.Detail = api.StepSkipped, "added to the config after the drain"
			}
			line.Type, line.Phase = spec.Type.Name, spec.Phase
			d.byName[line.Name] = &step{spec: spec, StepReport: line}
			d.steps = append(d.steps, d.byName[line.Name])
		case !line.Status.Final():
			line.Status, line.Detail = api.StepSkipped, "no longer in the config"
		}
	}
	// Every cut-off has passed and the instance is still here, so the logs can still
	// be saved: in what is left of the margin, or else in the shortest drain.
	if end := d.Cutoff(Flush); d.Ended.IsZero() && !end.IsZero() && !now.Before(end) {
		d.Deadline, d.Planned = Workable(d.Deadline, now), now
	}
}

func unbegun(spec *Spec) api.StepReport {
	return api.StepReport{Name: spec.Name, Type: spec.Type.Name, Phase: spec.Phase, Status: api.StepPending}
}

// InBoot says which boot this is. A new one has started services and logs anew, so
// what the steps did before it no longer counts.
func (d *Drain) InBoot(boot string, now time.Time) {
	if d.Boot == boot {
		return
	}
	d.Boot = boot
	if d.oweAgain(now, func(*step) bool { return true }); d.Ended.IsZero() {
		d.goBack(now)
	}
	// Only cordon can wait for this boot's jobs, so without it none may start.
	if !d.Past(Cordon) {
		d.JobsStopped = time.Time{}
	}
}

// oweAgain gives another try to the chosen steps among those that are over, and takes the
// drain back as far as what is now owed needs.
func (d *Drain) oweAgain(now time.Time, chosen func(*step) bool) {
	first := Phase("")
	for _, s := range d.steps {
		if s.Status.Final() && d.applies(s) && chosen(s) {
			*s.StepReport = unbegun(s.spec)
		}
		if due := d.due(s); s.Status == api.StepPending && d.applies(s) && (first == "" || before(due, first)) {
			first = due
		}
	}
	if !d.Ended.IsZero() && (first != "" || !d.Complete()) {
		d.reopen(now)
	}
	if first != "" && d.Past(first) {
		d.goBack(now)
	}
}

// reopen takes up a drain that had ended. It has met its deadline, so only one that AWS
// or the operating system still holds it to counts from here on.
func (d *Drain) reopen(now time.Time) {
	for i := range d.Notices {
		switch notice := &d.Notices[i]; {
		case !notice.Lapsed.IsZero(), notice.Reason == Spot, notice.Reason == Shutdown:
		case !notice.Deadline.After(now) || (notice.Reason == Manual && notice.Seen.Before(now)):
			notice.Deadline = time.Time{}
		}
	}
	d.Ended, d.Deadline, d.HadJobs = time.Time{}, time.Time{}, false
	d.backTo(d.Phase())
	if d.replan(now); !d.Deadline.IsZero() {
		d.Deadline = Workable(d.Deadline, now)
	}
}

// goBack returns to the first phase that still has time, so that late steps keep their
// order. A step whose own phase is out of time runs in a later one.
func (d *Drain) goBack(now time.Time) {
	for _, phase := range Phases {
		if cutoff := d.Cutoff(phase); d.Past(phase) && (cutoff.IsZero() || cutoff.Sub(now) > time.Second) {
			d.backTo(phase)
			return
		}
	}
}

func (d *Drain) backTo(phase Phase) {
	if i := slices.Index(Phases, phase); i >= 0 {
		d.Phases = d.Phases[:i+1]
		d.Phases[i].Ended = time.Time{}
	}
}

// applies reports whether one of the notices that stand calls for the step.
func (d *Drain) applies(s *step) bool { return d.stands(s.spec.isFor) }

// Phase returns the phase that the drain is in or ended in, or "".
func (d *Drain) Phase() Phase {
	if len(d.Phases) == 0 {
		return ""
	}
	return d.Phases[len(d.Phases)-1].Phase
}

// Past reports whether the drain is in a later phase than this one.
func (d *Drain) Past(phase Phase) bool { return before(phase, d.Phase()) }

// Complete reports whether the drain has ended after all its phases, which one for
// hibernation has not.
func (d *Drain) Complete() bool { return !d.Ended.IsZero() && d.Past(Stop) }
