package drain

import (
	"errors"
	"slices"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/internal/when"
)

// A Method names one of the methods that a step can have.
type Method string

// The methods.
const (
	Quiet   Method = "quiet"
	Run     Method = "run"
	Follow  Method = "follow"
	Restore Method = "restore"
	Enter   Method = "enter"
)

// A Task names one call of a step's method.
type Task struct {
	Step    string
	Method  Method
	DrainID string // the drain that it is part of, or that it undoes
	Try     int
}

// An Assignment is a task that should be running, and its time.
type Assignment struct {
	Task
	Reason Reason
	Slot   Slot
}

// An attempt is the call of Quiet or Run that a step is at.
type attempt struct {
	method   Method
	try      int
	phase    Phase         // whose cut-off it is held to
	began    time.Time     // zero until its turn
	timeout  time.Duration // zero is none
	extended time.Time     // what the step has moved its timeout to
	failure  error         // of the Quiet before this Run
	overdue  bool          // that Quiet ran out of time
}

func (d *Drain) newAttempt(s *step, method Method) *attempt {
	d.tries++
	s.attempt = &attempt{method: method, try: d.tries, timeout: s.spec.Timeout}
	return s.attempt
}

// Assignments lists the tasks that should be running now.
func (d *Drain) Assignments(clock *when.Clock) (all []Assignment) {
	cutoffs := d.cutoffs()
	for _, s := range d.steps {
		task, slot := Task{Step: s.Name, DrainID: d.ID}, Slot{Deadline: d.Deadline}
		switch _, follows := s.spec.Step.(Follower); {
		case s.Status == api.StepRunning:
			task.Method, task.Try, slot = s.attempt.method, s.attempt.try, d.slot(s, cutoffs)
		case s.attempt != nil && s.spec.Type.Early:
			task.Method, task.Try = s.attempt.method, s.attempt.try
		case follows && s.Status.Final() && s.Status != api.StepSkipped:
			task.Method, slot.Deadline = Follow, d.nextDeadline(clock)
		default:
			continue
		}
		all = append(all, Assignment{task, d.Reason, slot})
	}
	return all
}

// current returns the task's step, or nil if the drain has gone on without the task.
func (d *Drain) current(task Task) *step {
	if s := d.byName[task.Step]; s != nil && s.attempt != nil && task.DrainID == d.ID && task.Try == s.attempt.try {
		return s
	}
	return nil
}

// Finish records that a Quiet or Run has returned. exited is Quiet's result.
func (d *Drain) Finish(task Task, exited bool, err error, now time.Time) {
	s := d.current(task)
	if s == nil {
		return
	}
	wrapUp := d.slot(s, d.cutoffs()).WrapUp
	outOfTime := !wrapUp.IsZero() && !now.Before(wrapUp)
	if task.Method == Quiet && !exited {
		next := d.newAttempt(s, Run)
		if s.Status, next.overdue = api.StepPending, outOfTime; !outOfTime {
			next.failure = err
		} else if next.timeout > 0 {
			next.timeout = min(next.timeout, d.plan.StopReserve) // the workload has had its time
		}
		return
	}
	status := api.StepDone
	if failure := errors.Join(s.attempt.failure, err); failure != nil {
		if status, s.Error = api.StepFailed, failure.Error(); err != nil && (outOfTime || errors.Is(err, ErrCutOff)) {
			status = api.StepCutOff
		}
	}
	d.dismiss(s, status, now)
}

// Quieting reports whether cordon waits for a workload to wind down.
func (d *Drain) Quieting() bool {
	return slices.ContainsFunc(d.steps, func(s *step) bool { return s.spec.Quiets() && d.due(s) == Cordon && d.awaited(s) })
}

// QuietRanOut reports whether a workload was still there when its time to wind down was up.
func (d *Drain) QuietRanOut() bool {
	return slices.ContainsFunc(d.steps, func(s *step) bool {
		return s.spec.Quiets() && (s.Status == api.StepCutOff || (s.attempt != nil && s.attempt.overdue))
	})
}

// Describe sets the line in the report of a task's step.
func (d *Drain) Describe(task Task, detail string) {
	if s := d.current(task); s != nil {
		s.Detail = detail
	}
}

// Extend moves the end of a task's default timeout to no sooner than until.
func (d *Drain) Extend(task Task, until time.Time) {
	if s := d.current(task); s != nil && !s.spec.TimeoutGiven {
		s.attempt.extended = when.Latest(s.attempt.extended, until)
	}
}
