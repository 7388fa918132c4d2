package cloud

import (
	"context"
	"time"

	"github.com/lastcalld/lastcall/internal/when"
)

// CallTimeout bounds one attempt at an ordinary AWS call. It leaves room for a
// second attempt within the 15 s that a drain reserves for a phase.
const CallTimeout = 5 * time.Second

// Backoff spaces out the attempts at an ordinary AWS call.
var Backoff = when.Backoff{First: 100 * time.Millisecond, Limit: 5 * time.Second}

// Retry calls an AWS operation until it works, fails for good or ctx ends, and
// returns its last error, explained. Each attempt gets CallTimeout.
//
//	out, err := cloud.Retry(ctx, client.DescribeTasks, &ecs.DescribeTasksInput{...})
func Retry[In, Out, Option any](ctx context.Context, operation func(context.Context, In, ...Option) (Out, error), in In) (Out, error) {
	return RetryValue(ctx, func(ctx context.Context) (Out, error) { return operation(ctx, in) })
}

// RetryValue is Retry for any function that returns a value.
func RetryValue[Value any](ctx context.Context, attempt func(context.Context) (Value, error)) (value Value, err error) {
	err = RetryFunc(ctx, func(ctx context.Context) (err error) {
		value, err = attempt(ctx)
		return err
	})
	return value, err
}

// RetryFunc is Retry for any function that returns only an error.
func RetryFunc(ctx context.Context, attempt func(context.Context) error) error {
	return Explain(when.Retry{Wait: Backoff.Wait, Timeout: CallTimeout, Final: Permanent}.Do(ctx, attempt))
}
