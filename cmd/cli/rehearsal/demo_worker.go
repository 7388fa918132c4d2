package rehearsal

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"golang.org/x/sync/errgroup"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cloud/queue"
	"github.com/lastcalld/lastcall/cmd/cli/timeline"
	"github.com/lastcalld/lastcall/internal/when"
)

// The lines of the worker's that the demo listens for.
const (
	saysEncoding     = "encoding "
	saysNotReceiving = "signalled by the sqs step: stops receiving, and works on"
)

const (
	pollEvery = 50 * time.Millisecond
	frameTime = 10 * time.Millisecond
	cleanUp   = 400 * time.Millisecond // after being told to stop
)

// A worker is the demo's stand-in for a user's queue consumer, and uses only the
// daemon's public API.
type worker struct {
	queue  *queue.Queue
	daemon *api.Client
	dir    string
	out    io.Writer
}

// DemoWorker encodes the videos that a queue names, each as a job. When ctx ends
// it stops receiving, and returns once those in hand are finished or stopped.
func DemoWorker(ctx context.Context, out io.Writer, endpoint, queueURL, dir string) error {
	w := worker{queue.New(cloud.Local(endpoint, nil).AWS(""), queueURL), api.NewClient(filepath.Join(dir, socketName)), dir, out}
	var videos errgroup.Group
	// An open poll is never abandoned: it would still take a message, and strand it.
	for carryOn := context.WithoutCancel(ctx); ctx.Err() == nil; {
		received, err := w.queue.Client.ReceiveMessage(carryOn, &sqs.ReceiveMessageInput{QueueUrl: &queueURL})
		if err != nil {
			return cloud.Explain(err)
		}
		for _, message := range received.Messages {
			videos.Go(func() error { return w.work(carryOn, message) })
		}
		when.Sleep(ctx, pollEvery)
	}
	fmt.Fprintln(out, saysNotReceiving)
	return videos.Wait()
}

func (w worker) work(ctx context.Context, message types.Message) error {
	video, handle := aws.ToString(message.Body), aws.ToString(message.ReceiptHandle)
	// With the message attached, the daemon keeps it hidden, and returns it if the job is cut off.
	_, events, err := w.daemon.Hold(ctx, video, api.JobRequest{SQS: &api.Message{QueueURL: w.queue.URL, ReceiptHandle: handle}})
	if err != nil {
		return err
	}
	defer events.Close()
	working, stop := context.WithCancel(ctx)
	go func() {
		defer stop()
		for event, err := events.Next(); err == nil && event.Type != api.EventStop; {
			event, err = events.Next()
		}
	}()
	if finished, err := w.encode(working, video); !finished {
		return err
	}
	if err := w.queue.Delete(ctx, handle); err != nil {
		return err
	}
	return w.daemon.EndJob(ctx, video)
}

// encode only writes a log, until the video's time is up or ctx ends.
func (w worker) encode(ctx context.Context, video string) (finished bool, err error) {
	log, err := os.Create(filepath.Join(w.dir, video+".log"))
	if err != nil {
		return false, err
	}
	defer log.Close()
	takes := 4 * time.Second
	if video == longVideo {
		takes = time.Hour
	}
	fmt.Fprintf(w.out, "%s%s, which takes %s\n", saysEncoding, video, timeline.Short(takes))
	for frame, start := 1, time.Now(); time.Since(start) < takes; frame++ {
		fmt.Fprintf(log, "%s %s: encoded frame %d\n", time.Now().Format(time.RFC3339Nano), video, frame)
		if !when.Sleep(ctx, frameTime) {
			fmt.Fprintf(w.out, "told to stop: gives up %s at frame %d\n", video, frame)
			time.Sleep(cleanUp)
			fmt.Fprintf(log, "stopped at frame %d\n", frame)
			return false, nil
		}
	}
	fmt.Fprintln(w.out, "finished", video)
	return true, nil
}
