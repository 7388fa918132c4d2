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

// LeaseTime is how long a message is hidden at a time. What is left of it at a
// renewal outlasts a restart of the daemon, yet a dead host strands nothing for long.
const LeaseTime = time.Minute

const renewEvery = LeaseTime / 3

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

// A Lease keeps one message hidden in the background. It ends at Stop or Return, when
// its context ends, or when the message is gone or its 12 hours are used up.
type Lease struct {
	queue  *Queue
	handle string
	stop   context.CancelFunc
	done   chan struct{}
}

// Keep hides a message now, and keeps it hidden. It calls failed for the first of
// each run of failures, and keeps trying.
func (q *Queue) Keep(ctx context.Context, receiptHandle string, failed func(error)) *Lease {
	return q.lease(ctx, receiptHandle, 0, failed)
}

// KeepReceived is Keep for a message that was just received with a visibility
// timeout of LeaseTime. For a short job it makes no call at all.
func (q *Queue) KeepReceived(ctx context.Context, receiptHandle string, failed func(error)) *Lease {
	return q.lease(ctx, receiptHandle, renewEvery, failed)
}

func (q *Queue) lease(ctx context.Context, receiptHandle string, firstRenewal time.Duration, failed func(error)) *Lease {
	ctx, stop := context.WithCancel(ctx)
	l := &Lease{q, receiptHandle, stop, make(chan struct{})}
	go func() {
		defer close(l.done)
		when.Sleep(ctx, firstRenewal)
		q.renew(ctx, receiptHandle, failed)
	}()
	return l
}

// Stop ends the renewals. Unless it is deleted, the message comes back within LeaseTime.
func (l *Lease) Stop() { l.stop() }

// Wait returns when the lease has ended and none of its calls is under way.
func (l *Lease) Wait() { <-l.done }

// Return makes the message visible again after delay, trying until ctx ends. A
// message that is gone is no error.
func (l *Lease) Return(ctx context.Context, delay time.Duration) error {
	l.Stop()
	l.Wait() // a late renewal would hide the message again
	_, err := cloud.Retry(ctx, l.queue.Client.ChangeMessageVisibility, l.queue.visibility(l.handle, delay))
	if gone(err) || malformed(err) {
		return nil
	}
	return redact(err, l.handle)
}

func (q *Queue) renew(ctx context.Context, receiptHandle string, failed func(error)) {
	backoff := when.Backoff{First: 200 * time.Millisecond, Limit: 5 * time.Second}
	var hiddenUntil time.Time
	for failures := 0; ctx.Err() == nil; {
		err := q.hide(ctx, receiptHandle, LeaseTime)
		switch {
		case err == nil:
			failures, hiddenUntil = 0, time.Now().Add(LeaseTime)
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

// takeWhatIsLeft searches for the longest time that SQS still grants. It refuses
// too long a one without saying what is left, and we did not see the receive.
func (q *Queue) takeWhatIsLeft(ctx context.Context, receiptHandle string, granted time.Duration) {
	for refused := LeaseTime; refused-granted > time.Second && ctx.Err() == nil; {
		if try := (granted + refused) / 2; q.hide(ctx, receiptHandle, try) == nil {
			granted = try
		} else {
			refused = try
		}
	}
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
