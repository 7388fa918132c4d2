package drain

import (
	"slices"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/internal/when"
)

// An Order is something that the drain has decided, for its owner to carry out.
type Order struct {
	Kind     OrderKind
	Step     api.StepReport // as it stands; empty for Enter and End
	Deadline time.Time      // with Launch, Begin and Reschedule: when the step must wrap up
	Forced   bool           // with the same: the drain has a deadline
}

// An OrderKind says what an Order asks for.
type OrderKind int

// The kinds of order.
const (
	Enter      OrderKind = iota // a phase has begun
	Launch                      // call the step's Run
	Begin                       // the step's turn has come
	Reschedule                  // the step's deadline has moved
	WrapUp                      // end the step's context
	Kill                        // end its Env.Kill
	Dismiss                     // the step is over: end both, if it still runs
	End                         // the drain is over
)

// Outside is what, besides its steps, keeps a phase open until its cut-off.
type Outside struct {
	Cordon bool // jobs run, or Auto Scaling is still draining its load balancers
	Stop   bool // a stopped job's holder has not left yet
	Flush  bool // messages are on their way back
}

// A run is what has been ordered for a launched step.
type run struct {
	deadline time.Time
	forced   bool
	wrapped  bool
	killed   bool
}

// Advance does what is due, and returns the orders that follow. It goes at most one
// phase further, since that may change what is outside: call it until it returns none.
func (d *Drain) Advance(clock *when.Clock, outside Outside) []Order {
	switch {
	case !d.Ended.IsZero():
	case d.Phase() == "":
		d.enter(Cordon, clock.Now)
	default:
		settled := d.advanceSteps(clock)
		if len(d.orders) == 0 {
			d.advancePhase(clock, settled, outside)
		}
	}
	return d.takeOrders()
}

// advanceSteps starts and stops steps, and reports whether none holds the phase open.
func (d *Drain) advanceSteps(clock *when.Clock) (settled bool) {
	settled = true
	for i := range d.Steps {
		step := &d.Steps[i]
		if step.Status.Final() {
			continue
		}
		spec := d.plan.Spec(step.Name)
		if step.Status == api.StepPending && d.applies(spec) {
			d.start(clock, step, spec)
		}
		if step.Status == api.StepRunning {
			d.supervise(clock, step, spec)
		}
		due := spec.Phase == d.Phase() || (d.Past(spec.Phase) && step.Status == api.StepRunning)
		settled = settled && (!due || d.settled(clock, spec))
	}
	return settled
}

func (d *Drain) start(clock *when.Clock, step *api.StepReport, spec *Spec) {
	turn := spec.Phase == d.Phase() && !clock.Reached(d.Cutoff(spec.Phase)) &&
		!slices.ContainsFunc(spec.After, func(name string) bool { return d.blocks(clock, d.plan.Spec(name)) })
	// A lingering step that cordon never reached, or lost to a restart, still has stop.
	turn = turn || (spec.lingers() && d.Phase() == Stop)
	early := spec.Type.Early && !d.cordonOnly()
	if !turn && (!early || d.runs[step.Name] != nil) {
		return
	}
	ordered := &run{forced: !d.Deadline.IsZero()}
	if turn {
		step.Status, step.Started = api.StepRunning, clock.Now
		ordered.deadline = d.limits(step, spec).wrapUp
	} else if step.Prepared.IsZero() {
		step.Prepared = clock.Now
	}
	if d.runs[step.Name] == nil {
		d.schedule(Launch, step, ordered)
	}
	if turn {
		d.schedule(Begin, step, ordered)
	}
}

func (d *Drain) schedule(kind OrderKind, step *api.StepReport, ordered *run) {
	d.runs[step.Name] = ordered
	d.orders = append(d.orders, Order{kind, *step, ordered.deadline, ordered.forced})
}

// limits returns a running step's slot. That of a lingering step lies in the stop
// phase; until then it has only a forecast of when it must wrap up.
func (d *Drain) limits(step *api.StepReport, spec *Spec) slot {
	switch {
	case !spec.lingers():
		return d.slot(spec, step.Started)
	case d.Past(Cordon):
		return d.lingeringSlot(spec)
	default:
		return slot{wrapUp: d.Cutoff(Cordon)}
	}
}

// supervise holds a running step to its slot.
func (d *Drain) supervise(clock *when.Clock, step *api.StepReport, spec *Spec) {
	ordered, limits := d.runs[step.Name], d.limits(step, spec)
	if forced := !d.Deadline.IsZero(); !ordered.wrapped && (!limits.wrapUp.Equal(ordered.deadline) || forced != ordered.forced) {
		ordered.deadline, ordered.forced = limits.wrapUp, forced
		d.schedule(Reschedule, step, ordered)
	}
	if !ordered.wrapped && clock.Reached(limits.wrapUp) {
		ordered.wrapped = true
		d.order(WrapUp, step)
	}
	if !ordered.killed && clock.Reached(limits.kill) {
		ordered.killed = true
		d.order(Kill, step)
	}
	if clock.Reached(limits.end) {
		step.Error = "it did not return in time"
		d.dismiss(step, api.StepCutOff, clock.Now)
	}
}

// settled reports whether there is no more waiting for a step in this phase.
func (d *Drain) settled(clock *when.Clock, spec *Spec) bool {
	step := d.step(spec.Name)
	switch {
	case step == nil || step.Status.Final():
		return true
	case step.Status == api.StepPending:
		return !d.applies(spec)
	default:
		timedOut := spec.Timeout > 0 && clock.Reached(step.Started.Add(spec.Timeout))
		return spec.lingers() && d.Phase() == Cordon && timedOut
	}
}

// blocks reports whether the steps that come after this one must still wait. A
// lingering step keeps running when their share of cordon has come.
func (d *Drain) blocks(clock *when.Clock, spec *Spec) bool {
	if d.settled(clock, spec) {
		return false
	}
	step := d.step(spec.Name)
	return !spec.lingers() || step.Status != api.StepRunning || d.Past(Cordon) || !clock.Reached(d.slot(spec, step.Started).end)
}

func (d *Drain) advancePhase(clock *when.Clock, settled bool, outside Outside) {
	phase := d.Phase()
	if phase == Cordon && d.cordonOnly() {
		if settled && len(d.Unfinished()) == 0 {
			d.end(clock.Now)
		}
		return
	}
	held := outside.Flush
	switch phase {
	case Cordon:
		held = outside.Cordon
	case Stop:
		_, givenUp := d.Stragglers()
		held = outside.Stop && !clock.Reached(givenUp)
	}
	if (!settled || held) && !clock.Reached(d.Cutoff(phase)) {
		return
	}
	d.skipPending(phase, clock.Now)
	if phase == Flush {
		d.end(clock.Now)
	} else {
		d.enter(Phases[len(d.Phases)], clock.Now)
	}
}

// skipPending closes the steps that a phase has not reached.
func (d *Drain) skipPending(phase Phase, now time.Time) {
	for i := range d.Steps {
		step := &d.Steps[i]
		if step.Status != api.StepPending || (step.Phase != phase && !d.Past(step.Phase)) {
			continue
		}
		switch spec := d.plan.Spec(step.Name); {
		case !d.applies(spec):
			step.Detail = "not for this notice"
			d.dismiss(step, api.StepSkipped, now)
		case !spec.lingers() || phase != Cordon:
			step.Error = "no time was left for it"
			d.dismiss(step, api.StepCutOff, now)
		}
	}
}

// Finish records that a step's Run has returned. The next Advance has the orders.
func (d *Drain) Finish(name string, err error, now time.Time) {
	ordered, step := d.runs[name], d.step(name)
	switch {
	case ordered == nil: // the drain has gone on without it
	case err == nil:
		d.dismiss(step, api.StepDone, now)
	case ordered.wrapped:
		step.Error = err.Error()
		d.dismiss(step, api.StepCutOff, now)
	default:
		step.Error = err.Error()
		d.dismiss(step, api.StepFailed, now)
	}
}

// Describe sets a step's line in the report.
func (d *Drain) Describe(name, detail string) {
	if d.runs[name] != nil {
		d.step(name).Detail = detail
	}
}

// CallOff closes the report of a drain whose instance returns to service. Its
// owner calls off the steps that run.
func (d *Drain) CallOff(now time.Time) {
	for i := range d.Steps {
		if step := &d.Steps[i]; !step.Status.Final() {
			step.Detail = "the instance returned to service"
			d.dismiss(step, api.StepSkipped, now)
		}
	}
	if d.Ended.IsZero() {
		d.CalledOff = true
		d.end(now)
	}
	d.orders = nil
}

func (d *Drain) dismiss(step *api.StepReport, status api.StepStatus, now time.Time) {
	if step.Status = status; d.runs[step.Name] != nil {
		step.Ended = now
		step.Started = when.Earliest(step.Started, now)
	}
	delete(d.runs, step.Name)
	d.order(Dismiss, step)
}

func (d *Drain) enter(phase Phase, now time.Time) {
	d.closePhase(now)
	d.Phases = append(d.Phases, api.PhaseReport{Phase: phase, Started: now})
	d.orders = append(d.orders, Order{Kind: Enter})
}

func (d *Drain) end(now time.Time) {
	d.closePhase(now)
	d.Ended = now
	d.orders = append(d.orders, Order{Kind: End})
}

func (d *Drain) closePhase(now time.Time) {
	if len(d.Phases) > 0 {
		d.Phases[len(d.Phases)-1].Ended = now
	}
}

func (d *Drain) order(kind OrderKind, step *api.StepReport) {
	d.orders = append(d.orders, Order{Kind: kind, Step: *step})
}

func (d *Drain) takeOrders() []Order {
	orders := d.orders
	d.orders = nil
	return orders
}
