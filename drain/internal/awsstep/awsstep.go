// Package awsstep holds what the steps that turn traffic away have in common.
package awsstep

import (
	"context"
	"errors"
	"time"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/when"
)

// SpotCordon is what a Spot notice's two minutes leave for cordon, after the
// margin and the default reserves.
const SpotCordon = 85 * time.Second

// Change retries a call that is safe to repeat. It also reports whether AWS may
// have carried it out, which an error does not rule out.
func Change(ctx context.Context, call func(context.Context) error) (mayHaveWorked bool, err error) {
	err = cloud.RetryFunc(ctx, func(ctx context.Context) error {
		ctx, done := Uncancelled(ctx)
		defer done()
		err := call(ctx)
		mayHaveWorked = mayHaveWorked || !cloud.Rejected(err)
		return err
	})
	return mayHaveWorked, err
}

// Uncancelled returns the context for one call that changes something. It is not cut
// short if the step is called off meanwhile: AWS would still carry the call out,
// perhaps after the restore has found nothing to undo.
func Uncancelled(ctx context.Context) (context.Context, context.CancelFunc) {
	if ctx.Err() != nil {
		return ctx, func() {}
	}
	limit, _ := ctx.Deadline()
	call, cancel := context.WithDeadline(context.WithoutCancel(ctx), when.Earliest(limit, time.Now().Add(cloud.CallTimeout)))
	stop := context.AfterFunc(ctx, func() {
		if !drain.CalledOff(ctx) && errors.Is(ctx.Err(), context.Canceled) {
			cancel()
		}
	})
	return call, func() {
		stop()
		cancel()
	}
}

// Interrupted is the result of a wait that ctx ended. Running out of time is no
// fault, but a step that was called off has to run again.
func Interrupted(ctx context.Context) error {
	if drain.CalledOff(ctx) {
		return drain.ErrCalledOff
	}
	return nil
}
