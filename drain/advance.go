package drain

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/internal/when"
)

// Advance does what is due, and returns the events that tell of it. held says whether
// something besides its steps, such as a job, keeps the phase open until its cut-off.
//
// It goes at most one phase further, since that may change what holds the phase: call it
// until it returns no events.
func (d *Drain) Advance(clock *when.Clock, held bool) (news []api.Event) {
	switch {
	case !d.Ended.IsZero():
	case d.Phase() == "":
		d.enter(Cordon, clock.Now)
	default:
		d.shareOutAgain(clock.Now)
		if d.advanceSteps(clock); len(d.news) == 0 {
			d.advancePhase(clock, held)
		}
	}
	news, d.news = d.news, nil
	return news
}

// advanceSteps begins the steps whose turn has come, and gives up those that are past their slot.
func (d *Drain) advanceSteps(clock *when.Clock) {
	cutoffs := d.cutoffs()
	for _, s := range d.steps {
		switch {
		case s.Status == api.StepRunning && clock.Reached(d.slot(s, cutoffs).End):
			s.Error = "it did not return in time"
			d.dismiss(s, api.StepCutOff, clock.Now)
		case s.Status != api.StepPending:
		case d.awaited(s) && !clock.Reached(cutoffs[d.Phase()]) && !d.blocked(s):
			d.begin(s, clock.Now)
		case s.spec.Type.Early && s.attempt == nil && d.applies(s) && !d.cordonOnly():
			d.newAttempt(s, Run)
			s.Prepared = cmp.Or(s.Prepared, clock.Now)
		}
	}
}

// due returns the phase from which on the step's next call is owed.
func (d *Drain) due(s *step) Phase {
	quiets := s.spec.Quiets() && (s.spec.Phase == Cordon || !d.cordonOnly())
	if quiets && (s.attempt == nil || s.attempt.method == Quiet) {
		return Cordon
	}
	return s.spec.runPhase()
}

// awaited reports whether the phase that the drain is in waits for the step.
func (d *Drain) awaited(s *step) bool {
	owed := s.Status == api.StepRunning || (s.Status == api.StepPending && d.applies(s))
	return owed && !before(d.Phase(), d.due(s))
}

func (d *Drain) blocked(s *step) bool {
	return slices.ContainsFunc(s.spec.After, func(name string) bool { return d.awaited(d.byName[name]) })
}

// Settled reports whether the phase that the drain is in waits for no step.
func (d *Drain) Settled() bool { return !slices.ContainsFunc(d.steps, d.awaited) }

func (d *Drain) begin(s *step, now time.Time) {
	if s.attempt == nil {
		method := Run
		if s.spec.Quiets() && d.Phase() == Cordon {
			method = Quiet
		}
		d.newAttempt(s, method)
	}
	s.attempt.phase, s.attempt.began = d.Phase(), now
	s.Status, s.Started = api.StepRunning, cmp.Or(s.Started, now)
	d.announce(s)
}

func (d *Drain) advancePhase(clock *when.Clock, held bool) {
	switch phase := d.Phase(); {
	case phase == Cordon && d.cordonOnly():
		// A notice that has lapsed may have left a later phase's step running.
		if d.Settled() && len(d.StepsWith(api.StepRunning)) == 0 {
			d.end(clock.Now)
		}
	case (held || !d.Settled()) && !clock.Reached(d.Cutoff(phase)):
	case phase == Flush:
		d.closeSteps(clock.Now)
		d.end(clock.Now)
		d.makeUpForHurry(clock.Now)
	default:
		d.enter(Phases[len(d.Phases)], clock.Now)
	}
}

// closeSteps gives their last status to the steps that the drain has not reached.
func (d *Drain) closeSteps(now time.Time) {
	for _, s := range d.steps {
		switch {
		case s.Status.Final():
		case d.applies(s):
			s.Error = "no time was left for it"
			d.dismiss(s, api.StepCutOff, now)
		default:
			s.Detail = "not for this notice"
			d.dismiss(s, api.StepSkipped, now)
		}
	}
}

// CallOff closes the report of a drain whose instance returns to service.
func (d *Drain) CallOff(now time.Time) {
	for _, s := range d.steps {
		if !s.Status.Final() {
			s.Detail = "the instance returned to service"
			d.dismiss(s, api.StepSkipped, now)
		}
	}
	if d.Ended.IsZero() {
		d.CalledOff = true
		d.end(now)
	}
}

func (d *Drain) dismiss(s *step, status api.StepStatus, now time.Time) {
	if s.attempt != nil {
		s.Started, s.Ended = cmp.Or(s.Started, now), now
	}
	s.Status, s.attempt = status, nil
	d.announce(s)
}

func (d *Drain) announce(s *step) {
	message := "step " + strings.ReplaceAll(string(s.Status), "_", " ")
	d.news = append(d.news, api.Event{Type: api.EventStep, Step: new(*s.StepReport), Message: message})
}

func (d *Drain) enter(phase Phase, now time.Time) {
	d.closePhase(now)
	d.Phases = append(d.Phases, api.PhaseReport{Phase: phase, Started: now})
	if phase == Stop {
		d.JobsStopped = cmp.Or(d.JobsStopped, now)
	}
	d.news = append(d.news, api.Event{Type: api.EventPhase, Phase: phase, Message: string(phase) + " phase"})
}

func (d *Drain) end(now time.Time) {
	d.closePhase(now)
	d.Ended = now
	d.news = append(d.news, api.Event{Type: api.EventDrained, Reason: d.Reason, Report: new(d.Clone()), Message: "drain ended"})
}

func (d *Drain) closePhase(now time.Time) {
	if len(d.Phases) > 0 {
		d.Phases[len(d.Phases)-1].Ended = now
	}
}
