package sim

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/when"
)

// A Step stands in for a step that acts on the host: it takes something away, takes
// its time, and gives it back when it is restored.
type Step struct {
	Length time.Duration
	Fails  error
	// FailsOnly, unless zero, is how many runs end with Fails.
	FailsOnly int
	// Stubborn steps do not wrap up, and return only when they are killed.
	Stubborn bool
	// Deaf steps do not return even then, but when Length is over or they are called off.
	Deaf bool
	// RestoreFails is how many attempts to restore go wrong.
	RestoreFails int

	mu       sync.Mutex
	runs     []Run
	taken    bool
	restored []time.Time
}

// A Run is one call of a Step.
type Run struct {
	DrainID   string
	Started   time.Time // when its turn came
	WrappedUp time.Time // when it was told to
	Ended     time.Time
	Completed bool // it took its whole Length
	Succeeded bool // and did not fail
}

// Spec returns the step as part of a config.
func (s *Step) Spec(name string, phase drain.Phase, after ...string) drain.Spec {
	return drain.Spec{Name: name, Type: drain.Type{Name: "sim"}, Phase: phase, After: after, Step: s}
}

// Runs returns the calls whose turn came, in order.
func (s *Step) Runs() []Run {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.runs)
}

// Taken reports whether the step has run since it was last restored.
func (s *Step) Taken() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.taken
}

// Restored returns when the step was restored.
func (s *Step) Restored() []time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.restored)
}

func (s *Step) locked(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

// Run implements drain.Step.
func (s *Step) Run(ctx context.Context, env *drain.Env) error {
	select {
	case <-env.Turn:
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := drain.Save(env, true); err != nil {
		return err
	}
	var this int
	s.locked(func() {
		this, s.taken = len(s.runs), true
		s.runs = append(s.runs, Run{DrainID: env.DrainID, Started: time.Now()})
	})
	due := time.Now().Add(s.Length)
	completed := when.Sleep(ctx, s.Length)
	if !completed {
		s.locked(func() { s.runs[this].WrappedUp = time.Now() })
	}
	if !completed && (s.Stubborn || s.Deaf) {
		completed = when.Sleep(env.Kill, time.Until(due))
	}
	if !completed && s.Deaf && !drain.CalledOff(env.Kill) {
		time.Sleep(time.Until(due))
	}
	var err error
	if !completed {
		err = ctx.Err()
	} else if s.FailsOnly == 0 || this < s.FailsOnly {
		err = s.Fails
	}
	s.locked(func() {
		s.runs[this].Ended, s.runs[this].Completed, s.runs[this].Succeeded = time.Now(), completed, err == nil
	})
	return err
}

// Restore implements drain.Restorer.
func (s *Step) Restore(ctx context.Context, _ *drain.Env) (err error) {
	if !when.Sleep(ctx, time.Second) {
		return ctx.Err()
	}
	s.locked(func() {
		if s.RestoreFails > 0 {
			s.RestoreFails, err = s.RestoreFails-1, context.DeadlineExceeded
		} else {
			s.taken, s.restored = false, append(s.restored, time.Now())
		}
	})
	return err
}
