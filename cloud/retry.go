package cloud

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/lastcalld/lastcall/internal/when"
)

// CallTimeout bounds one attempt at an ordinary AWS call. It leaves room for a
// second attempt within the 15 s that a drain reserves for a phase.
const CallTimeout = 5 * time.Second

// Retry calls an AWS operation until it works, fails for good or ctx ends, and
// returns its last error, explained. Each attempt gets CallTimeout.
//
//	out, err := cloud.Retry(ctx, client.DescribeTasks, &ecs.DescribeTasksInput{...})
func Retry[In, Out, Option any](ctx context.Context, operation func(context.Context, In, ...Option) (Out, error), in In) (out Out, err error) {
	err = Persist(ctx, CallTimeout, func(ctx context.Context) (err error) {
		out, err = operation(ctx, in)
		return err
	})
	return out, err
}

// Persist is Retry for an attempt that needs its own timeout or a fresh input.
func Persist(ctx context.Context, timeout time.Duration, attempt func(context.Context) error) error {
	backoff := when.Backoff{First: 100 * time.Millisecond, Limit: 5 * time.Second}
	var cause error
	for failures := 1; ; failures++ {
		attemptCtx, cancel := context.WithTimeout(ctx, timeout)
		err := attempt(attemptCtx)
		cancel()
		if err == nil || Permanent(err) {
			return Explain(err)
		}
		// An attempt that ctx cut short says less than the failure before it.
		if cause == nil || ctx.Err() == nil {
			cause = err
		}
		if !when.Sleep(ctx, backoff.Wait(failures, rand.Float64())) {
			return Explain(cause)
		}
	}
}
