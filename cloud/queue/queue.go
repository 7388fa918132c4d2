// Package queue takes care of SQS messages that are being worked on: it keeps them
// hidden, and deletes or returns them. Calls for several messages go in batches.
package queue

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/lastcalld/lastcall/cloud"
)

// How long a batch that is not full may wait for more entries. A FIFO group's next
// message is held back until the delete, so there the wait is much shorter.
const (
	batchWait     = 25 * time.Millisecond
	fifoBatchWait = time.Millisecond
)

// A Queue handles the messages received from one queue. It is safe for
// concurrent use, and its errors never hold a receipt handle.
type Queue struct {
	Address
	URL    string
	Client *sqs.Client // for the region in URL

	deletes, changes batcher
}

// New returns the queue at queueURL.
func New(cfg aws.Config, queueURL string) *Queue {
	address, _ := ParseURL(queueURL) // SQS itself turns a bad one down
	q := &Queue{Address: address, URL: queueURL, Client: sqs.NewFromConfig(cfg, func(o *sqs.Options) {
		o.Region = cmp.Or(address.Region, o.Region)
	})}
	wait := batchWait
	if q.FIFO() {
		wait = fifoBatchWait
	}
	q.deletes = batcher{gap: wait, call: q.deleteBatch}
	q.changes = batcher{gap: wait, call: q.changeBatch}
	return q
}

// Delete deletes a message, trying until ctx ends.
func (q *Queue) Delete(ctx context.Context, receiptHandle string) error {
	return redact(q.deletes.retry(ctx, entry{handle: receiptHandle}), receiptHandle)
}

func (q *Queue) deleteBatch(ctx context.Context, entries []entry) ([]types.BatchResultErrorEntry, error) {
	in := &sqs.DeleteMessageBatchInput{QueueUrl: &q.URL}
	for i, e := range entries {
		in.Entries = append(in.Entries, types.DeleteMessageBatchRequestEntry{Id: new(strconv.Itoa(i)), ReceiptHandle: &e.handle})
	}
	out, err := q.Client.DeleteMessageBatch(ctx, in)
	if err != nil {
		return nil, err
	}
	return out.Failed, nil
}

func (q *Queue) changeBatch(ctx context.Context, entries []entry) ([]types.BatchResultErrorEntry, error) {
	in := &sqs.ChangeMessageVisibilityBatchInput{QueueUrl: &q.URL}
	for i, e := range entries {
		in.Entries = append(in.Entries, types.ChangeMessageVisibilityBatchRequestEntry{
			Id: new(strconv.Itoa(i)), ReceiptHandle: &e.handle, VisibilityTimeout: int32(e.hideFor / time.Second),
		})
	}
	out, err := q.Client.ChangeMessageVisibilityBatch(ctx, in)
	if err != nil {
		return nil, err
	}
	return out.Failed, nil
}

// gone reports whether the message was deleted, or is no longer ours.
func gone(err error) bool {
	return strings.HasSuffix(cloud.Code(err), "MessageNotInflight") ||
		cloud.Says(err, "InvalidParameterValue", "parameter ReceiptHandle") ||
		cloud.Says(err, "ReceiptHandleIsInvalid", "expired")
}

func malformed(err error) bool { return cloud.Code(err) == "ReceiptHandleIsInvalid" && !gone(err) }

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
