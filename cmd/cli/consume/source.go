package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cloud/queue"
	"github.com/lastcalld/lastcall/internal/when"
)

// MaxPoll is the longest that SQS lets a receive wait.
const MaxPoll = 20 * time.Second

// Permissions lists what consuming a queue needs from IAM.
func Permissions(queueURL string) ([]cloud.Permission, error) {
	address, err := queue.ParseURL(queueURL)
	if err != nil {
		return nil, err
	}
	return []cloud.Permission{{
		Actions:   []string{"sqs:ChangeMessageVisibility", "sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"},
		Resources: []string{address.ARN()},
	}}, nil
}

// A source is where messages come from. Several goroutines may receive at once.
type source struct {
	*queue.Queue
	log        func(string)
	poll       time.Duration
	batch      int           // the most to receive at once
	visibility time.Duration // the queue's own timeout
	received   atomic.Bool   // a receive has worked
	failures   atomic.Int64  // of calls, in a row
	givenBack  sync.Map      // ids of messages, since the current shift began
	failing    condition
}

// openQueue reads the queue's settings, which also proves that it is there.
func openQueue(ctx context.Context, c Consumer) (*source, error) {
	address, err := queue.ParseURL(c.QueueURL)
	if err != nil {
		return nil, err
	}
	region := cmp.Or(c.Session.Region(), address.Region)
	if region == "" {
		instance, err := c.Session.Metadata().Identify(ctx)
		if err != nil {
			return nil, fmt.Errorf("the queue's URL names no region, so set AWS_REGION: %w", err)
		}
		region = instance.Region
	}
	q := &source{
		Queue: queue.New(c.Session.AWS(region), c.QueueURL), log: c.Log, poll: c.Poll, batch: queue.MaxBatch,
		failing: condition{log: c.Log, over: "SQS answers again"},
	}
	if q.FIFO() {
		// SQS holds a group's later messages back only if we have not taken them too.
		q.batch = 1
	}
	const timeout = types.QueueAttributeNameVisibilityTimeout
	for ctx.Err() == nil {
		call, cancel := context.WithTimeout(ctx, cloud.CallTimeout)
		out, err := q.Client.GetQueueAttributes(call, &sqs.GetQueueAttributesInput{
			QueueUrl: &q.URL, AttributeNames: []types.QueueAttributeName{timeout},
		})
		cancel()
		if fatal := q.checkCall(ctx, err); fatal != nil {
			return nil, fatal
		}
		if err == nil {
			seconds, _ := strconv.Atoi(out.Attributes[string(timeout)])
			q.visibility = time.Duration(seconds) * time.Second
			return q, nil
		}
	}
	return nil, ctx.Err()
}

// receive makes one long poll for up to n messages, and keeps them hidden. Only
// a fault that waiting cannot mend is an error.
//
// The end of ctx does not cut the poll short: SQS would go on with it, and hide
// a message that nobody has. So only a poll that is alone waits long, and a drain
// finds no more than one still open after a second.
func (q *source) receive(ctx context.Context, n int, alone bool) ([]*message, error) {
	wait := time.Second
	if alone {
		wait = q.poll
	}
	call, cancel := context.WithTimeout(context.WithoutCancel(ctx), wait+2*cloud.CallTimeout)
	defer cancel()
	out, err := q.Client.ReceiveMessage(call, &sqs.ReceiveMessageInput{
		QueueUrl:              &q.URL,
		MaxNumberOfMessages:   int32(n),
		WaitTimeSeconds:       int32(wait / time.Second),
		VisibilityTimeout:     int32(queue.LeaseTime / time.Second),
		MessageAttributeNames: []string{"All"},
		MessageSystemAttributeNames: []types.MessageSystemAttributeName{
			types.MessageSystemAttributeNameApproximateFirstReceiveTimestamp,
			types.MessageSystemAttributeNameApproximateReceiveCount,
			types.MessageSystemAttributeNameMessageGroupId,
		},
	})
	if fatal := q.checkCall(ctx, err); err != nil {
		return nil, fatal
	}
	q.received.Store(true)
	messages := make([]*message, len(out.Messages))
	for i, received := range out.Messages {
		messages[i] = q.keep(received)
	}
	return messages, nil
}

// checkCall takes a call's result. It returns a fault that is in the set-up, and
// backs off after any other.
func (q *source) checkCall(ctx context.Context, err error) error {
	_, missing := errors.AsType[*types.QueueDoesNotExist](err)
	_, full := errors.AsType[*types.OverLimit](err)
	switch {
	case err == nil:
		q.failures.Store(0)
		q.failing.end()
	case missing:
		return fmt.Errorf("there is no queue %s; check its name, account and region (aws sqs list-queues)", q.URL)
	case !q.received.Load() && cloud.Permanent(err) && !full:
		return fmt.Errorf("queue %s: %w", q.URL, cloud.Explain(err))
	case ctx.Err() == nil:
		q.failing.begin(fmt.Sprintf("SQS is failing, and will be tried again: %v", cloud.Explain(err)))
		when.Backoff{First: 200 * time.Millisecond, Limit: MaxPoll}.Sleep(ctx, int(q.failures.Add(1)))
	}
	return nil
}
