// Package job runs a command as a job: the job is granted before the command
// starts, outlives restarts of the daemon, and ends after the command has.
package job

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/internal/when"
)

// A Job is a hold that is taken again whenever its connection is lost.
type Job struct {
	api.Grant
	client  *api.Client
	warn    func(string)
	events  chan api.Event
	lost    atomic.Bool
	ending  atomic.Bool
	release context.CancelFunc

	interrupted bool
}

// NewID returns an id that starts with label, and is unique even among containers.
func NewID(label string) string {
	return fmt.Sprintf("%.48s-%s", label, strings.ToLower(rand.Text()[:8]))
}

// Start asks for a job and waits for the answer, also through a restart of the
// daemon. From then on ctx no longer matters: the job lasts until End. What its
// holder should know about goes to warn.
func Start(ctx context.Context, client *api.Client, id string, request api.JobRequest, warn func(string)) (*Job, error) {
	held, release := context.WithCancel(context.WithoutCancel(ctx))
	detach := context.AfterFunc(ctx, release)

	j := &Job{client: client, warn: warn, events: make(chan api.Event, 8), release: release}
	var stream *api.Stream
	err := api.Patiently(held, func() (err error) {
		j.Grant, stream, err = client.Hold(held, id, request)
		return err
	})
	if !detach() {
		err = context.Cause(ctx)
	}
	if err != nil {
		release()
		return nil, err
	}
	// The work is under way now, so a daemon that has forgotten it must still take it.
	request.Assigned = !request.Consumer
	go j.follow(held, stream, request)
	return j, nil
}

// Events delivers the events of a hold that runs no command. A hold that the
// daemon will not take back gets a stop.
func (j *Job) Events() <-chan api.Event { return j.events }

// Attached reports whether the daemon has the hold at this moment.
func (j *Job) Attached() bool { return !j.lost.Load() }

// End ends the job as finished. If the daemon cannot be told, it lets go of the
// job by itself, a minute after it has restarted.
func (j *Job) End() {
	j.ending.Store(true)
	// Only afterwards: to the daemon, a connection that closes first is a holder that died.
	defer j.release()
	ctx := context.Background()
	if err := api.Patiently(ctx, func() error { return j.client.EndJob(ctx, j.ID) }); err != nil {
		j.warn(fmt.Sprintf("could not end job %s: %v", j.ID, err))
	}
}

// follow delivers the job's events, from one connection after another.
func (j *Job) follow(ctx context.Context, stream *api.Stream, request api.JobRequest) {
	for stream != nil {
		event, err := stream.Next()
		if err == nil {
			j.deliver(ctx, event)
			continue
		}
		stream.Close()
		j.lost.Store(true)
		stream = j.reattach(ctx, request)
		j.lost.Store(stream == nil)
	}
}

func (j *Job) deliver(ctx context.Context, event api.Event) {
	select {
	case j.events <- event:
	case <-ctx.Done():
	}
}

// reattach takes the hold again. It returns nil if the job is over.
func (j *Job) reattach(ctx context.Context, request api.JobRequest) *api.Stream {
	lost, warned := time.Now(), false
	for !j.ending.Load() {
		_, stream, err := j.client.Hold(ctx, j.ID, request)
		if err == nil {
			if warned {
				j.warn("the daemon is back, and holds job " + j.ID)
			}
			return stream
		}
		if api.Refused(err, api.CodeNotTaking) {
			status, _ := j.client.Status(ctx)
			j.deliver(ctx, api.Event{Type: api.EventStop, Reason: status.Reason})
			return nil
		}
		// An ordinary restart is not worth a line in the command's output.
		if !warned && time.Since(lost) > api.Patience {
			warned = true
			j.warn(fmt.Sprintf("job %s goes on, and keeps trying the daemon: %v", j.ID, err))
		}
		if !when.Sleep(ctx, api.RetryInterval) {
			break
		}
	}
	return nil
}
