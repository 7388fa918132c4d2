package when

import (
	"context"
	"math/rand/v2"
	"time"
)

// A Backoff spaces out attempts: each wait is twice the last, from First up to
// Limit.
type Backoff struct{ First, Limit time.Duration }

// Wait returns how long to wait after this many failures in a row. It lies in
// the upper half of the nominal wait, by chance in [0, 1), so that a fleet which
// failed together does not retry together.
func (b Backoff) Wait(failures int, chance float64) time.Duration {
	nominal := min(b.First<<min(max(failures-1, 0), 20), b.Limit)
	return nominal/2 + time.Duration(chance*float64(nominal/2))
}

// Sleep waits before the next of a series of polls or attempts, after this many,
// and reports false if ctx ended first.
func (b Backoff) Sleep(ctx context.Context, attempts int) bool {
	return Sleep(ctx, b.Wait(attempts, rand.Float64()))
}

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
			<-ctx.Done() // its own timer is about to fire, and there is no time for another attempt
		}
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
