package consume

import (
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/lastcalld/lastcall/cloud/queue"
)

const (
	// deleteLimit rides out an outage of SQS, since the alternative is doing the work twice.
	deleteLimit = 5 * time.Minute
	// maxHidden is SQS's 12 hours from the receive, less room for the calls themselves.
	maxHidden = 12*time.Hour - time.Minute
)

// A message is kept hidden until one of delete, giveBack and retryLater.
type message struct {
	types.Message
	id, handle string
	queue      *source
	received   time.Time
	lease      *queue.Lease
}

func (q *source) keep(received types.Message) *message {
	m := &message{
		Message: received, id: aws.ToString(received.MessageId), handle: aws.ToString(received.ReceiptHandle),
		queue: q, received: time.Now(),
	}
	m.lease = q.KeepReceived(context.Background(), m.handle, func(err error) { m.logf("cannot be kept hidden: %v", err) })
	return m
}

func (m *message) delete() {
	defer m.lease.Stop()
	ctx, cancel := context.WithTimeout(context.Background(), deleteLimit)
	defer cancel()
	if err := m.queue.Delete(ctx, m.handle); err != nil {
		m.logf("is done but could not be deleted, so it will be delivered again: %v", err)
	}
}

// giveBack lets another consumer have the message at once.
func (m *message) giveBack(why string) { m.release(0, "goes back to the queue: "+why) }

// retryLater hands the message over to the queue's own visibility timeout and dead-letter rules.
func (m *message) retryLater(why string) {
	delay := max(min(m.queue.visibility, maxHidden-time.Since(m.received)), 0).Truncate(time.Second)
	m.release(delay, fmt.Sprintf("failed, and goes back to the queue in %s: %s", delay, why))
}

// release tries for one lease, after which the message comes back by itself.
func (m *message) release(delay time.Duration, news string) {
	m.logf("%s", news)
	ctx, cancel := context.WithTimeout(context.Background(), queue.LeaseTime)
	defer cancel()
	if err := m.lease.Return(ctx, delay); err != nil {
		m.logf("could not be given back, and will come back by itself: %v", err)
	}
}

func (m *message) logf(format string, args ...any) {
	m.queue.log("message " + m.id + " " + fmt.Sprintf(format, args...))
}

func (m *message) variables() []string {
	variables := []string{
		"LASTCALL_QUEUE_URL=" + m.queue.URL,
		"LASTCALL_MESSAGE_ID=" + m.id,
		"LASTCALL_MESSAGE_GROUP_ID=" + m.Attributes[string(types.MessageSystemAttributeNameMessageGroupId)],
		"LASTCALL_RECEIVE_COUNT=" + m.Attributes[string(types.MessageSystemAttributeNameApproximateReceiveCount)],
	}
	taken := map[string]bool{}
	for _, attribute := range slices.Sorted(maps.Keys(m.MessageAttributes)) {
		// Besides letters, digits and "_", SQS allows only these two in a name.
		name := "LASTCALL_ATTRIBUTE_" + strings.NewReplacer("-", "_", ".", "_").Replace(strings.ToUpper(attribute))
		for taken[name] {
			name += "_"
		}
		taken[name] = true
		value := m.MessageAttributes[attribute]
		variables = append(variables, name+"="+aws.ToString(value.StringValue)+base64.StdEncoding.EncodeToString(value.BinaryValue))
	}
	return variables
}
