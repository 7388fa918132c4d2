package consume

import (
	"context"
	"fmt"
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
	id       string
	queue    *source
	received time.Time
	lease    *queue.Lease
}

func (q *source) keep(received types.Message) *message {
	m := &message{Message: received, id: aws.ToString(received.MessageId), queue: q, received: time.Now()}
	m.lease = q.KeepReceived(context.Background(), aws.ToString(m.ReceiptHandle), func(err error) { m.logf("cannot be kept hidden: %v", err) })
	return m
}

func (m *message) attribute(name types.MessageSystemAttributeName) string {
	return m.Attributes[string(name)]
}

// delete reports whether it worked.
func (m *message) delete() bool {
	defer m.lease.Stop()
	ctx, cancel := context.WithTimeout(context.Background(), deleteLimit)
	defer cancel()
	err := m.queue.Delete(ctx, aws.ToString(m.ReceiptHandle))
	if err != nil {
		m.logf("is done but could not be deleted, so it will be delivered again: %v", err)
	}
	return err == nil
}

// giveBack lets another consumer have the message at once, and reports whether to count
// that. Our own open poll can bring a message straight back, and it counts only once.
func (m *message) giveBack(why string) bool {
	if !m.release(0, "goes back to the queue: "+why) {
		return false
	}
	_, again := m.queue.givenBack.Swap(m.id, true)
	return !again
}

// retryLater hands the message over to the queue's own visibility timeout and dead-letter rules.
func (m *message) retryLater(why string) {
	delay := max(min(m.queue.visibility, maxHidden-time.Since(m.received)), 0).Truncate(time.Second)
	m.release(delay, fmt.Sprintf("failed, and goes back to the queue in %s: %s", delay, why))
}

// release tries until the lease runs out, when the message comes back by itself.
func (m *message) release(delay time.Duration, news string) bool {
	m.logf("%s", news)
	err := m.lease.Return(context.Background(), delay)
	if err != nil {
		m.logf("was not given back, and comes back by itself: %v", err)
	}
	return err == nil
}

func (m *message) logf(format string, args ...any) {
	m.queue.log("message " + m.id + " " + fmt.Sprintf(format, args...))
}
