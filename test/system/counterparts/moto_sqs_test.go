//go:build system

package counterparts

import (
	"fmt"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
)

type queue struct {
	*moto
	client *sqs.Client
	url    *string
}

func (m *moto) newQueue(visibility string) queue {
	client := sqs.NewFromConfig(m.aws)
	made := call(m.t, client.CreateQueue, &sqs.CreateQueueInput{QueueName: new("jobs"), Attributes: map[string]string{"VisibilityTimeout": visibility}})
	return queue{m, client, made.QueueUrl}
}

func (q queue) send(body string) {
	call(q.t, q.client.SendMessage, &sqs.SendMessageInput{QueueUrl: q.url, MessageBody: &body, MessageAttributes: map[string]types.MessageAttributeValue{
		"trace-id": {DataType: new("String"), StringValue: new("a b")},
	}})
}

// receive takes what another consumer would get within so many seconds.
func (q queue) receive(wait int32) []types.Message {
	return call(q.t, q.client.ReceiveMessage, &sqs.ReceiveMessageInput{QueueUrl: q.url, WaitTimeSeconds: wait}).Messages
}

func (q queue) waitCounts(visible, hidden int) {
	q.t.Helper()
	q.Eventually(fmt.Sprintf("%d messages are visible and %d hidden", visible, hidden), func() bool {
		got := call(q.t, q.client.GetQueueAttributes, &sqs.GetQueueAttributesInput{QueueUrl: q.url, AttributeNames: []types.QueueAttributeName{"All"}}).Attributes
		return got["ApproximateNumberOfMessages"] == fmt.Sprint(visible) && got["ApproximateNumberOfMessagesNotVisible"] == fmt.Sprint(hidden)
	})
}

func TestMotoHidesAnAttachedMessageUntilItsJobIsCutOff(t *testing.T) {
	q := newMoto(t).newQueue("3")
	q.start(fmt.Sprintf("steps: [{type: sqs, queue_url: %q}]", *q.url))
	q.MustRun("run", "--", "true") // so that no time goes on protection while the message is in hand
	q.send("work")
	message := &api.Message{QueueURL: *q.url, ReceiptHandle: *q.receive(5)[0].ReceiptHandle}
	_, err := q.API.StartJob(t.Context(), "work", api.JobRequest{TTL: api.Duration(time.Hour), SQS: message})
	must(t, err)
	if again := q.receive(5); len(again) > 0 {
		t.Fatal("the message came back after the queue's own timeout")
	}

	q.ShowSpotNotice(fake.SpotTerminate, 8*time.Second)
	if report := drained(t, q.Rig); report.Jobs.MessagesReturned != 1 || len(q.receive(1)) != 1 {
		t.Errorf("the message is not back: %+v", report.Jobs)
	}
}

func TestConsumeDeletesRetriesAndReturnsMotosMessages(t *testing.T) {
	q := newMoto(t).newQueue("1")
	q.start("")
	q.Start("consume", "--queue", *q.url, "--poll", "1s", "--", "sh")

	q.send(`echo "größe <&> $LASTCALL_ATTRIBUTE_TRACE_ID $LASTCALL_RECEIVE_COUNT" >>tries; [ "$LASTCALL_RECEIVE_COUNT" = 2 ]`)
	q.Eventually("the second try", func() bool { return q.ReadFile("tries") == "größe <&> a b 1\ngröße <&> a b 2\n" })
	q.waitCounts(0, 0)

	q.send(untilTold)
	q.WaitFile("started")
	if again := q.receive(2); len(again) > 0 {
		t.Fatal("the message came back after the queue's own timeout")
	}
	q.MustRun("drain", "--within", "5s")
	if report := drained(t, q.Rig); len(report.Jobs.CutOff) != 1 {
		t.Errorf("the job was not cut off: %+v", report.Jobs)
	}
	q.waitCounts(1, 0)

	q.WriteFile("finish", "")
	q.resume()
	q.waitCounts(0, 0)
}
