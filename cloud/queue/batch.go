package queue

import (
	"context"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go"

	"github.com/lastcalld/lastcall/cloud"
)

// MaxBatch is the most messages that SQS receives, deletes or changes in one call.
const MaxBatch = 10

// promptCalls is how many further calls may follow the first without a wait.
const promptCalls = 2

// An entry is one message's part of a batch.
type entry struct {
	handle  string
	hideFor time.Duration // only in a change of visibility
}

// A batcher turns the requests of many goroutines into few calls. Each goroutine
// gets the result of its own entry, as if it had made a call by itself.
type batcher struct {
	// gap spaces out the calls that are not full. After a quiet time the first few
	// go at once, so only a steady flow of requests waits to fill its batches.
	gap time.Duration
	// call gives each entry its index as its id, and returns those that failed.
	call func(context.Context, []entry) ([]types.BatchResultErrorEntry, error)

	mu       sync.Mutex
	open     *batch // takes the next entry
	nextCall time.Time
}

type batch struct {
	entries []entry
	timer   *time.Timer
	done    chan struct{}

	// These are set when done is closed.
	failed []types.BatchResultErrorEntry
	err    error
}

// retry submits an entry until it works, fails for good or ctx ends.
func (b *batcher) retry(ctx context.Context, e entry) error {
	return cloud.RetryFunc(ctx, func(ctx context.Context) error { return b.submit(ctx, e) })
}

// submit makes one attempt. The end of ctx ends only the wait for its result.
func (b *batcher) submit(ctx context.Context, e entry) error {
	batch, id := b.add(e)
	select {
	case <-batch.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	for _, failure := range batch.failed {
		if aws.ToString(failure.Id) == id {
			return entryError{&smithy.GenericAPIError{Code: aws.ToString(failure.Code), Message: aws.ToString(failure.Message)}, failure.SenderFault}
		}
	}
	return cloud.Explain(batch.err)
}

func (b *batcher) add(e entry) (_ *batch, id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open == nil {
		next := &batch{done: make(chan struct{})}
		wait := min(max(time.Until(b.nextCall), -promptCalls*b.gap), b.gap)
		b.nextCall = time.Now().Add(wait + b.gap)
		next.timer = time.AfterFunc(wait, func() { b.send(next) })
		b.open = next
	}
	joined := b.open
	joined.entries = append(joined.entries, e)
	if len(joined.entries) == MaxBatch {
		b.open = nil
		if joined.timer.Stop() {
			go b.send(joined)
		}
	}
	return joined, strconv.Itoa(len(joined.entries) - 1)
}

func (b *batcher) send(batch *batch) {
	b.mu.Lock()
	if b.open == batch {
		b.open = nil
	}
	b.mu.Unlock()

	ctx, cancel := context.WithTimeout(context.Background(), cloud.CallTimeout)
	defer cancel()
	batch.failed, batch.err = b.call(ctx, batch.entries)
	close(batch.done)
}

// An entryError is the failure of one entry in a call that worked. It has the code
// and status that a call of its own would have had, so package cloud can read it.
type entryError struct {
	*smithy.GenericAPIError
	senderFault bool
}

func (e entryError) Error() string { return e.Code + ": " + e.Message }

func (e entryError) HTTPStatusCode() int {
	if e.senderFault {
		return http.StatusBadRequest
	}
	return http.StatusInternalServerError
}
