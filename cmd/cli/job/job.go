// Package job runs a command as a job: the job is granted before the command
// starts, outlives restarts of the daemon, and ends after the command has.
package job

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/lastcalld/lastcall/agent/api"
)

// A Job is a hold that is taken again whenever its connection is lost.
type Job struct {
	api.Grant
	client  *api.Client
	warn    func(string)
	events  chan api.Event
	hold    *api.Stream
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
	err := api.Patiently(held, func() (err error) {
		j.Grant, j.hold, err = client.Hold(held, id, request)
		return err
	})
	if !detach() {
		err = context.Cause(ctx)
	}
	if err != nil {
		release()
		return nil, err
	}
	j.hold.OnOutage(func(err error) {
		if err != nil {
			warn(fmt.Sprintf("job %s goes on, and keeps trying the daemon: %v", id, err))
		} else {
			warn("the daemon is back, and holds job " + id)
		}
	})
	go j.follow(held)
	return j, nil
}

// Events delivers the events of a hold that runs no command. A hold that the
// daemon will not take back gets a stop.
func (j *Job) Events() <-chan api.Event { return j.events }

// Attached reports whether the daemon has the hold at this moment.
func (j *Job) Attached() bool { return j.hold.Attached() }

// End ends the job as finished. If the daemon cannot be told, it lets go of the
// job by itself, a minute after it has restarted.
func (j *Job) End() {
	// Only afterwards: to the daemon, a connection that closes first is a holder that died.
	defer j.release()
	ctx := context.Background()
	if err := api.Patiently(ctx, func() error { return j.client.EndJob(ctx, j.ID) }); err != nil {
		j.warn(fmt.Sprintf("could not end job %s: %v", j.ID, err))
	}
}

// follow delivers the job's events until it has ended.
func (j *Job) follow(ctx context.Context) {
	for event, err := j.hold.Next(); err == nil; event, err = j.hold.Next() {
		select {
		case j.events <- event:
		case <-ctx.Done():
		}
	}
}
