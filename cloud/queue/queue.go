// Package queue takes care of SQS messages that are being worked on: it keeps them
// hidden, and deletes or returns them.
package queue

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/internal/when"
)

// Lease is how long a message is hidden at a time. What is left of it at a
// renewal outlasts a restart of the daemon, yet a dead host strands nothing for long.
const Lease = time.Minute

const renewEvery = Lease / 3

// ErrTwelveHours says that a message can be hidden no longer.
var ErrTwelveHours = errors.New("SQS hides a message for 12 hours at most, and will deliver this one again within a minute")

// A Queue handles the messages received from one queue. It is safe for
// concurrent use, and its errors never hold a receipt handle.
type Queue struct {
	URL    string
	Client *sqs.Client // for the region in URL
}

// New returns the queue at queueURL.
func New(cfg aws.Config, queueURL string) *Queue {
	address, _ := ParseURL(queueURL) // SQS itself turns a bad one down
	return &Queue{URL: queueURL, Client: sqs.NewFromConfig(cfg, func(o *sqs.Options) {
		o.Region = cmp.Or(address.Region, o.Region)
	})}
}

// Keep hides a message, at once and again and again, until ctx ends, the message
// is gone or its 12 hours are used up. It calls failed for the first of each run
// of failures, and keeps trying. It lets a call in flight finish, so a Return
// that follows is not undone.
func (q *Queue) Keep(ctx context.Context, receiptHandle string, failed func(error)) {
	backoff := when.Backoff{First: 200 * time.Millisecond, Limit: 5 * time.Second}
	var hiddenUntil time.Time
	for failures := 0; ctx.Err() == nil; {
		err := q.hide(ctx, receiptHandle, Lease)
		switch {
		case err == nil:
			failures, hiddenUntil = 0, time.Now().Add(Lease)
			when.Sleep(ctx, renewEvery)
		case gone(err):
			return
		case malformed(err): // the message is not being hidden, and will run twice
			failed(redact(err, receiptHandle))
			return
		case beyondLimit(err):
			q.takeWhatIsLeft(ctx, receiptHandle, max(time.Until(hiddenUntil), 0))
			failed(ErrTwelveHours)
			return
		default:
			if failures++; failures == 1 {
				failed(redact(err, receiptHandle))
			}
			when.Sleep(ctx, backoff.Wait(failures, rand.Float64()))
		}
	}
}

// KeepReceived is Keep for a message that was just received with a visibility
// timeout of Lease. For a short job it makes no call at all.
func (q *Queue) KeepReceived(ctx context.Context, receiptHandle string, failed func(error)) {
	when.Sleep(ctx, renewEvery)
	q.Keep(ctx, receiptHandle, failed)
}

// takeWhatIsLeft searches for the longest time that SQS still grants. It refuses
// too long a one without saying what is left, and we did not see the receive.
func (q *Queue) takeWhatIsLeft(ctx context.Context, receiptHandle string, granted time.Duration) {
	for refused := Lease; refused-granted > time.Second && ctx.Err() == nil; {
		if try := (granted + refused) / 2; q.hide(ctx, receiptHandle, try) == nil {
			granted = try
		} else {
			refused = try
		}
	}
}

// Return makes a message visible again, trying until ctx ends. One that is gone
// is no error.
func (q *Queue) Return(ctx context.Context, receiptHandle string) error {
	return q.ReturnAfter(ctx, receiptHandle, 0)
}

// ReturnAfter is Return for a message that is to stay hidden for delay more.
func (q *Queue) ReturnAfter(ctx context.Context, receiptHandle string, delay time.Duration) error {
	_, err := cloud.Retry(ctx, q.Client.ChangeMessageVisibility, q.visibility(receiptHandle, delay))
	if gone(err) || malformed(err) {
		return nil
	}
	return redact(err, receiptHandle)
}

// Delete deletes a message, trying until ctx ends.
func (q *Queue) Delete(ctx context.Context, receiptHandle string) error {
	_, err := cloud.Retry(ctx, q.Client.DeleteMessage, &sqs.DeleteMessageInput{QueueUrl: &q.URL, ReceiptHandle: &receiptHandle})
	return redact(err, receiptHandle)
}

// hide makes one call, which the end of ctx does not cut short.
func (q *Queue) hide(ctx context.Context, receiptHandle string, d time.Duration) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cloud.CallTimeout)
	defer cancel()
	_, err := q.Client.ChangeMessageVisibility(ctx, q.visibility(receiptHandle, d))
	return cloud.Explain(err)
}

func (q *Queue) visibility(receiptHandle string, d time.Duration) *sqs.ChangeMessageVisibilityInput {
	return &sqs.ChangeMessageVisibilityInput{QueueUrl: &q.URL, ReceiptHandle: &receiptHandle, VisibilityTimeout: int32(d / time.Second)}
}

// gone reports whether the message was deleted, or is no longer ours.
func gone(err error) bool {
	_, notInFlight := errors.AsType[*types.MessageNotInflight](err)
	return notInFlight || cloud.Says(err, "InvalidParameterValue", "parameter ReceiptHandle")
}

func malformed(err error) bool {
	_, invalid := errors.AsType[*types.ReceiptHandleIsInvalid](err)
	return invalid
}

func beyondLimit(err error) bool {
	return cloud.Says(err, "InvalidParameterValue", "parameter VisibilityTimeout")
}

// redact takes the receipt handle out of an error, as SQS quotes it. The cause
// is dropped with it.
func redact(err error, receiptHandle string) error {
	if err == nil || receiptHandle == "" || !strings.Contains(err.Error(), receiptHandle) {
		return err
	}
	return errors.New(strings.ReplaceAll(err.Error(), receiptHandle, "(the receipt handle)"))
}
