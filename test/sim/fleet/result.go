package fleet

import (
	"slices"
	"time"

	"github.com/lastcalld/lastcall/fake"
)

// A Result is what a run measured. A time that was never reached is zero.
type Result struct {
	Finished int
	CutOff   int // by a scale-in or a rebalance, the only ways that instances go
	// Refused counts the jobs that went back to the queue for want of protection, and
	// TurnedAway those that did because their instance was pending, paused or leaving.
	Refused, TurnedAway int
	// Wait is the time from asking to a grant that 99% of granted jobs stayed within.
	Wait         time.Duration
	HooksExpired int
	// LeftProtected counts the instances that are protected at the end, when all are idle.
	LeftProtected int
	// IdleProtected is the longest that an idle instance was protected.
	IdleProtected time.Duration

	AtWork       time.Duration // from the launch until each instance had started a job
	HalfScaledIn time.Duration // from the scale-in until one third of the instances were gone
	ScaledIn     time.Duration // and until two thirds were
	Replaced     time.Duration // from the hint until half of the hinted instances were gone

	Calls       Calls
	ByPhase     map[Phase]Calls
	ByOperation map[string]Calls
	// Rereads counts the calls of the Busy phase in which an instance read its own entry.
	Rereads int
}

// Calls counts requests to Auto Scaling.
type Calls struct{ All, Throttled int }

func (c Calls) plus(call fake.Call) Calls {
	if c.All++; call.Error == "Throttling" {
		c.Throttled++
	}
	return c
}

// A tally is a Result in the making.
type tally struct {
	Result
	waits                              []time.Duration
	atWork, scaledIn, hinted, replaced int
}

func (f *fleet) count(change func(*tally)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(&f.tally)
}

func (f *fleet) noteAsked(w *worker) { f.count(func(*tally) { w.idleSince = time.Time{} }) }

func (f *fleet) noteGranted(w *worker, waited time.Duration) {
	f.count(func(t *tally) {
		t.waits = append(t.waits, waited)
		if w.worked || f.since(ScaleIn) >= 0 {
			return
		}
		w.worked = true
		if t.atWork++; t.atWork == f.Size {
			t.AtWork = f.since(Launch)
		}
	})
}

func (f *fleet) noteOutcome(w *worker, o outcome) {
	f.count(func(t *tally) {
		w.idleSince = time.Now()
		switch o {
		case finished:
			t.Finished++
		case cutOff:
			t.CutOff++
		case unprotected:
			t.Refused++
		case turnedAway:
			t.TurnedAway++
		}
	})
}

// noteGone needs f.mu.
func (f *fleet) noteGone(w *worker, cause fake.Cause) {
	t := &f.tally
	if cause == fake.CauseScaleIn {
		t.scaledIn++
		if t.scaledIn == (f.Size-f.staying())/2 {
			t.HalfScaledIn = f.since(ScaleIn)
		}
		if t.scaledIn == f.Size-f.staying() {
			t.ScaledIn = f.since(ScaleIn)
		}
	}
	if w.hinted.Load() {
		if t.replaced++; t.replaced == (t.hinted+1)/2 {
			t.Replaced = f.since(Rebalance)
		}
	}
}

// noteIdleProtected takes in that w has been protected until now. It needs f.mu.
func (f *fleet) noteIdleProtected(w *worker) {
	if !w.idleSince.IsZero() {
		f.tally.IdleProtected = max(f.tally.IdleProtected, time.Since(w.idleSince))
	}
}

func (f *fleet) result(group *fake.Group, calls []fake.Call) Result {
	protected := slices.DeleteFunc(group.Instances(), func(i *fake.Instance) bool { return !i.Protected() })
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, instance := range protected {
		f.noteIdleProtected(f.workers[instance.ID()])
	}
	r, waits := f.tally.Result, f.tally.waits
	slices.Sort(waits)
	r.Wait, r.LeftProtected = waits[len(waits)*99/100], len(protected)

	r.ByPhase, r.ByOperation = map[Phase]Calls{}, map[string]Calls{}
	phases := Phases
	for _, call := range calls {
		for len(phases) > 1 && Phase(call.Time.Sub(f.began)) >= phases[1] {
			phases = phases[1:]
		}
		r.Calls = r.Calls.plus(call)
		r.ByPhase[phases[0]] = r.ByPhase[phases[0]].plus(call)
		r.ByOperation[call.Operation] = r.ByOperation[call.Operation].plus(call)
		if phases[0] == Busy && call.Operation == "DescribeAutoScalingInstances" {
			r.Rereads++
		}
	}
	return r
}
