package fake_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
)

type consumer struct {
	*fake.Queue
	t      *testing.T
	client *sqs.Client
}

func newConsumer(t *testing.T, host *faketest.Host, opts fake.QueueOptions) consumer {
	return consumer{host.Cloud.AddQueue(opts), t, sqs.NewFromConfig(host.AWS)}
}

func (c consumer) poll() []types.Message {
	return must(c.client.ReceiveMessage(c.t.Context(), &sqs.ReceiveMessageInput{
		QueueUrl: new(c.URL()), WaitTimeSeconds: 20,
		MessageSystemAttributeNames: []types.MessageSystemAttributeName{"All"}, MessageAttributeNames: []string{"All"},
	})).Messages
}

func (c consumer) hide(m types.Message, seconds int32) error {
	return errOf(c.client.ChangeMessageVisibility(c.t.Context(), &sqs.ChangeMessageVisibilityInput{QueueUrl: new(c.URL()), ReceiptHandle: m.ReceiptHandle, VisibilityTimeout: seconds}))
}

func (c consumer) remove(m types.Message) error {
	return errOf(c.client.DeleteMessage(c.t.Context(), &sqs.DeleteMessageInput{QueueUrl: new(c.URL()), ReceiptHandle: m.ReceiptHandle}))
}

func TestOnlyTheLatestHandleCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newConsumer(t, faketest.Standard(t), fake.QueueOptions{})
		must(c.client.SendMessage(t.Context(), &sqs.SendMessageInput{QueueUrl: new(c.URL()), MessageBody: new("é <1>"),
			MessageAttributes: map[string]types.MessageAttributeValue{"kind": {DataType: new("String"), StringValue: new("video")}}}))
		first := c.poll()[0]
		equal(t, "message", *first.Body+*first.MessageAttributes["kind"].StringValue, "é <1>video")
		equal(t, "hidden", len(c.poll()), 0)
		second := c.poll()[0]
		equal(t, "receives", second.Attributes["ApproximateReceiveCount"], "2")

		refused(t, c.hide(first, 60), "InvalidParameterValue", "Message does not exist")
		equal(t, "a stale delete", c.remove(first), nil)
		equal(t, "counts", c.Counts(), fake.QueueCounts{InFlight: 1})
		pass(time.Second)
		refused(t, c.hide(second, 43200), "InvalidParameterValue", "beyond the limit")
		pass(time.Minute)
		refused(t, c.hide(second, 60), "AWS.SimpleQueueService.MessageNotInflight", "")
		equal(t, "delete", c.remove(second), nil)
		equal(t, "counts", c.Counts(), fake.QueueCounts{Deleted: 1})
	})
}

func TestACancelledPollStillSwallowsAMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newConsumer(t, faketest.Standard(t), fake.QueueOptions{})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := c.client.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{QueueUrl: new(c.URL()), WaitTimeSeconds: 20})
		equal(t, "gave up", errors.Is(err, context.DeadlineExceeded), true)
		c.Send("late")
		equal(t, "counts", c.Counts(), fake.QueueCounts{InFlight: 1})
	})
}

func TestAMessageReleasedIntoAWaitingPollStaysDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newConsumer(t, faketest.Standard(t), fake.QueueOptions{})
		c.Send("job")
		first := c.poll()[0]
		time.AfterFunc(time.Second, func() { _ = c.hide(first, 0) })
		equal(t, "delete", c.remove(c.poll()[0]), nil)
		pass(time.Hour)
		equal(t, "counts", c.Counts(), fake.QueueCounts{Deleted: 1})
	})
}

func TestAReleaseUsesUpATry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := faketest.Standard(t)
		dead := host.Cloud.AddQueue(fake.QueueOptions{Name: "dead"})
		c := newConsumer(t, host, fake.QueueOptions{DeadLetter: dead, MaxReceives: 1})
		c.Send("healthy")
		equal(t, "release", c.hide(c.poll()[0], 0), nil)
		equal(t, "received again", len(c.poll()), 0)
		equal(t, "dead letter", dead.Messages()[0].Body, "healthy")
		got := must(c.client.GetQueueAttributes(t.Context(), &sqs.GetQueueAttributesInput{QueueUrl: new(c.URL()), AttributeNames: []types.QueueAttributeName{"RedrivePolicy"}}))
		equal(t, "attributes", got.Attributes, map[string]string{"RedrivePolicy": `{"deadLetterTargetArn":"` + dead.ARN() + `","maxReceiveCount":1}`})
	})
}

func TestAMessageInFlightHoldsBackItsFIFOGroup(t *testing.T) {
	c := newConsumer(t, faketest.Standard(t), fake.QueueOptions{Name: "jobs.fifo"})
	for _, body := range []string{"a1", "a2", "b1"} {
		c.SendMessage(fake.Message{Body: body, Group: body[:1]})
	}
	first, second := c.poll()[0], c.poll()[0]
	equal(t, "delete", c.remove(first), nil)
	equal(t, "order", *first.Body+*second.Body+*c.poll()[0].Body, "a1b1a2")
}

func TestAQueueCanHaveAUsersOwnURL(t *testing.T) {
	host := faketest.Standard(t)
	c := newConsumer(t, host, fake.QueueOptions{Name: "https://sqs.eu-west-1.amazonaws.com/111122223333/encodes"})
	equal(t, "policy", host.Cloud.SetPolicy([]byte(`{"Statement":[{"Effect":"Allow","Action":"sqs:*","Resource":"arn:aws:sqs:eu-west-1:111122223333:encodes"}]}`)), nil)
	c.Send("job")
	equal(t, "body", *c.poll()[0].Body, "job")
}

func TestAMissingQueueHasItsTypeAndItsOldCode(t *testing.T) {
	_, err := sqs.NewFromConfig(faketest.Standard(t).AWS).GetQueueUrl(t.Context(), &sqs.GetQueueUrlInput{QueueName: new("none")})
	refused(t, err, "AWS.SimpleQueueService.NonExistentQueue", "")
	_, typed := errors.AsType[*types.QueueDoesNotExist](err)
	equal(t, "typed", typed, true)
}

func TestABatchIsAnsweredEntryByEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := faketest.Standard(t)
		c := newConsumer(t, host, fake.QueueOptions{Name: "jobs.fifo"})
		equal(t, "policy", host.Cloud.SetPolicy([]byte(`{"Statement":[{"Effect":"Allow","Resource":"*",
			"Action":["sqs:SendMessage","sqs:ReceiveMessage","sqs:DeleteMessage","sqs:ChangeMessageVisibility"]}]}`)), nil)
		failures := func(failed []types.BatchResultErrorEntry) (all []string) {
			for _, f := range failed {
				all = append(all, fmt.Sprint(*f.Id, " ", *f.Code, " ", f.SenderFault))
			}
			return all
		}

		sent := must(c.client.SendMessageBatch(t.Context(), &sqs.SendMessageBatchInput{QueueUrl: new(c.URL()), Entries: []types.SendMessageBatchRequestEntry{
			{Id: new("a"), MessageBody: new("1"), MessageGroupId: new("a")},
			{Id: new("no-group"), MessageBody: new("2")},
			{Id: new("b"), MessageBody: new("3"), MessageGroupId: new("b")},
		}}))
		equal(t, "sends", failures(sent.Failed), []string{"no-group MissingParameter true"})
		a, b := c.poll()[0], c.poll()[0]
		equal(t, "id", *sent.Successful[1].MessageId, *b.MessageId)

		changed := must(c.client.ChangeMessageVisibilityBatch(t.Context(), &sqs.ChangeMessageVisibilityBatchInput{QueueUrl: new(c.URL()), Entries: []types.ChangeMessageVisibilityBatchRequestEntry{
			{Id: new("a"), ReceiptHandle: a.ReceiptHandle, VisibilityTimeout: 600},
			{Id: new("b"), ReceiptHandle: b.ReceiptHandle, VisibilityTimeout: 43201},
		}}))
		equal(t, "changes", failures(changed.Failed), []string{"b InvalidParameterValue true"})

		pass(time.Minute)
		host.Cloud.Inject(fake.Fault{On: "DeleteMessage", Kind: fake.FailEntry, Times: 1})
		deletes := &sqs.DeleteMessageBatchInput{QueueUrl: new(c.URL()), Entries: []types.DeleteMessageBatchRequestEntry{
			{Id: new("a"), ReceiptHandle: a.ReceiptHandle}, {Id: new("b"), ReceiptHandle: b.ReceiptHandle},
		}}
		equal(t, "deletes", failures(must(c.client.DeleteMessageBatch(t.Context(), deletes)).Failed), []string{"a InternalError false", "b ReceiptHandleIsInvalid true"})
		equal(t, "deleted again", *must(c.client.DeleteMessageBatch(t.Context(), deletes)).Successful[0].Id, "a")
		equal(t, "counts", c.Counts(), fake.QueueCounts{Visible: 1, Deleted: 1})
	})
}

func TestABadBatchIsRefusedWhole(t *testing.T) {
	c := newConsumer(t, faketest.Standard(t), fake.QueueOptions{})
	for code, ids := range map[string]string{
		"EmptyBatchRequest": "", "TooManyEntriesInBatchRequest": "0 1 2 3 4 5 6 7 8 9 10",
		"BatchEntryIdsNotDistinct": "a a", "InvalidBatchEntryId": "a b.c", "BatchRequestTooLong": "a b c d",
	} {
		in := &sqs.SendMessageBatchInput{QueueUrl: new(c.URL()), Entries: []types.SendMessageBatchRequestEntry{}}
		for id := range strings.FieldsSeq(ids) {
			in.Entries = append(in.Entries, types.SendMessageBatchRequestEntry{Id: &id, MessageBody: new(strings.Repeat("x", 300<<10))})
		}
		refused(t, errOf(c.client.SendMessageBatch(t.Context(), in)), "AWS.SimpleQueueService."+code, "")
	}
	equal(t, "counts", c.Counts(), fake.QueueCounts{})
}
