package when

import (
	"context"
	"math/rand/v2"
	"time"
)

// A Retry says how to repeat a call that fails. It is the one retry loop: AWS calls
// reach it through cloud.Retry.
type Retry struct {
	Wait     func(failures int, chance float64) time.Duration // usually a Backoff's
	Timeout  time.Duration                                    // for each attempt; zero is none
	Attempts int                                              // zero is no limit
	Final    func(error) bool                                 // picks the errors that are not retried; may be nil
}

// Do calls attempt until it works, fails for good or ctx ends, and returns the
// last error.
func (r Retry) Do(ctx context.Context, attempt func(context.Context) error) error {
	var cause error
	for n := 1; ; n++ {
		err := r.once(ctx, attempt)
		if err == nil || (r.Final != nil && r.Final(err)) {
			return err
		}
		// An attempt that ctx cut short says less than the failure before it.
		if cause == nil || ctx.Err() == nil {
			cause = err
		}
		if n == r.Attempts || !Sleep(ctx, r.Wait(n, rand.Float64())) {
			return cause
		}
	}
}

func (r Retry) once(ctx context.Context, attempt func(context.Context) error) error {
	if r.Timeout == 0 {
		return attempt(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	return attempt(ctx)
}
