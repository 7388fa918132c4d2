package sim_test

import (
	"slices"
	"time"

	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/when"
	"github.com/lastcalld/lastcall/test/sim"
)

// Two judgements of promise 2: nothing that is owed is left undone while there is time,
// and no report calls killed work done.

func (s step) isFor(reason drain.Reason) bool {
	return len(s.spec.Reasons) == 0 || slices.Contains(s.spec.Reasons, reason)
}

func (s step) follows() bool { return s.spec.Type.Early }

// served reports whether the step has done its part for a notice. Either a run that
// counts has ended since the notice, or an earlier one succeeded and still holds.
func (w *world) served(s step, noticed time.Time, counts func(sim.Run) bool) bool {
	return slices.ContainsFunc(s.Runs(), func(run sim.Run) bool {
		if run.Ended.IsZero() || !run.Ended.Before(noticed) {
			return counts(run)
		}
		undone := slices.ContainsFunc(s.Restored(), func(at time.Time) bool { return at.After(run.Ended) })
		return run.Succeeded && !undone && !run.Started.Before(w.Booted())
	})
}

// pressed reports whether one of the deadlines that count may have cut into the work for a notice.
func (w *world) pressed(noticed time.Time, counts func(deadline) bool) (pressed bool) {
	queued := time.Duration(len(w.steps)) * 10 * time.Second // a step leaves that to each that waits for it
	w.locked(func() {
		pressed = slices.ContainsFunc(w.deadlines, func(d deadline) bool {
			// A deadline that passes while the daemon is down or blind is made up for afterwards,
			// and so is one whose drain it finds unfinished in a state that is out of date.
			late, _ := within(w.disturbances(), d.at.Add(-reserves))
			late = max(late, w.forgot.Sub(d.at))
			switch d.Reason {
			case drain.Spot, drain.Shutdown:
				late += 2 * agent.SpotReprieve // the instance may still go, and a notice that is seen late counts from then
			case drain.Lifecycle:
				// This is the earliest that the daemon may assume. The latest is counted from the
				// hook's opening, or from a start that knew nothing of it.
				opened := when.Latest(d.given.Add(w.BalancerDrain+pollInterval), w.forgot)
				late += opened.Add(w.Hook.Global).Sub(d.at)
			default:
			}
			return counts(d) && time.Until(d.at) <= reserves+queued && d.at.Add(late+drain.Shortest+2*pollInterval).After(noticed)
		})
	})
	return pressed
}

func (w *world) requireNothingOwed(when string, reason drain.Reason, noticed time.Time, counts func(deadline) bool) {
	if w.pressed(noticed, counts) {
		return
	}
	for _, s := range w.steps {
		served := w.served(s, noticed, func(run sim.Run) bool { return run.Completed })
		w.require(2, served || !s.isFor(reason), "%s while the %s notice was owed %s", when, reason, s.spec.Name)
	}
}

func (w *world) judgeCompletion() {
	var departed time.Time
	w.locked(func() {
		// A call for one departure can reach the hook of the next before IMDS has shown that.
		for _, at := range w.departures {
			if departed.IsZero() || time.Since(at) > 2*pollInterval {
				departed = at
			}
		}
	})
	if !w.lateCalls() {
		w.requireNothingOwed("the hook was completed", drain.Lifecycle, departed, func(d deadline) bool {
			return d.Reason != drain.Manual || !d.given.Before(departed) // a user's binds no later notice
		})
	}
}

// judgeSpotDrain checks, at the deadline, that each step has had its turn.
func (w *world) judgeSpotDrain(noticed time.Time) {
	var only bool
	if w.locked(func() { only = len(w.deadlines) == 1 }); !only {
		return
	}
	for _, s := range w.steps {
		if s.isFor(drain.Spot) {
			w.require(2, w.served(s, noticed, func(sim.Run) bool { return true }), "%s got no turn before a Spot deadline", s.spec.Name)
		}
		if follower, follows := s.spec.Step.(*sim.Follower); follows && s.isFor(drain.Spot) && !s.Deaf && !w.WarmPool {
			following, _ := follower.Following()
			w.require(2, following, "%s stopped shipping before the instance was gone", s.spec.Name)
		}
	}
}

// judgeAccount holds what the daemon says against what the steps and jobs saw.
func (w *world) judgeAccount(event api.Event) {
	switch event.Type {
	case api.EventStep:
		w.judgeStatus(*event.Step, "")
	case api.EventJobEnded:
		if event.Outcome == api.JobFinished {
			w.locked(func() { w.finished = append(w.finished, event.Time) })
			// These holders name no outcome, so only the daemon knows that one was told to stop.
			forgotten := w.fate(event.Job) == sim.Stopped && w.disturbedSince(event.Time.Add(-time.Minute))
			w.require(2, w.fate(event.Job) == sim.Finished || event.Job == "probe:work" || forgotten, "a job that did not finish was called finished")
		}
	case api.EventDrained:
		w.judgeReport(*event.Report)
	default:
	}
}

func (w *world) fate(id string) (fate sim.Fate) {
	w.locked(func() {
		if i := slices.IndexFunc(w.jobs, func(job *sim.Job) bool { return job.ID == id }); i >= 0 {
			fate = w.jobs[i].Result().Fate
		}
	})
	return fate
}

func (w *world) judgeStatus(said api.StepReport, drainID string) {
	for _, s := range w.steps {
		if s.spec.Name == said.Name && said.Status == api.StepDone {
			done := slices.ContainsFunc(s.Runs(), func(run sim.Run) bool {
				return run.Succeeded && !run.Ended.Before(said.Started) && (drainID == "" || run.DrainID == drainID)
			})
			w.require(2, done, "%s was called done, and was not", said.Name)
		}
	}
}

func (w *world) judgeReport(report api.Report) {
	for _, said := range report.Steps {
		w.judgeStatus(said, report.ID)
	}
	var finished int
	w.locked(func() { finished = len(slices.DeleteFunc(slices.Clone(w.finished), report.Started.After)) })
	w.require(2, report.Jobs.Finished <= finished, "the report counts %d finished jobs, and the events %d", report.Jobs.Finished, finished)
	for _, notice := range report.Notices {
		if notice.Lapsed.IsZero() && notice.Reason != drain.Hibernate {
			w.requireNothingOwed("the drain ended", notice.Reason, notice.Seen, func(deadline) bool { return true })
		}
	}
}
