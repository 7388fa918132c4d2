// Package job holds a job, and runs a command as one: the job is granted before the
// command starts, outlives restarts of the daemon, and ends after the command has.
package job

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cmd/cli/job/keeper"
	"github.com/lastcalld/lastcall/internal/when"
)

// A Job is a hold, and what the daemon has said about it.
type Job struct {
	api.Grant
	client  *api.Client
	hold    *api.Stream
	grace   time.Duration
	warn    func(string)
	release context.CancelFunc
	changed chan struct{} // has a value when there is news for the command

	mu                        sync.Mutex
	reasons                   []api.Reason // of the notices so far
	notice                    notice       // what the notice file holds
	kill                      time.Time    // zero until a stop
	stopping, halfway, saving moment
	ended                     bool
}

// A StoppedError says that a drain had no more time for a job.
type StoppedError struct {
	ID     string
	Reason api.Reason
}

func (e *StoppedError) Error() string {
	if e.Reason == "" {
		return fmt.Sprintf("job %s was stopped by a drain", e.ID)
	}
	return fmt.Sprintf("job %s was stopped by a drain (%s)", e.ID, e.Reason)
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

	j := &Job{
		client: client, grace: time.Duration(request.Grace), warn: warn, release: release, changed: make(chan struct{}, 1),
		stopping: newMoment(), halfway: newMoment(), saving: newMoment(),
	}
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
	go func() {
		for event, err := j.hold.Next(); err == nil; event, err = j.hold.Next() {
			j.take(event)
		}
	}()
	return j, nil
}

// Attached reports whether the daemon has the hold at this moment.
func (j *Job) Attached() bool { return j.hold.Attached() }

// NoticeFile is the path that holds the notice, from the first one until End.
func (j *Job) NoticeFile() string { return NoticeFile(j.ID) }

// Noticed reports whether the job has had a notice or a stop.
func (j *Job) Noticed() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.reasons) > 0 || !j.kill.IsZero()
}

// Stopping ends when the daemon says stop, or tells a consumer to stop receiving.
// The cause is a [*StoppedError], as it is for Halfway and Saving.
func (j *Job) Stopping() context.Context { return j.stopping.ctx }

// Halfway ends halfway between the stop and its deadline. Work that no signal can reach
// gets the first half, and the upload of its checkpoint the second.
func (j *Job) Halfway() context.Context { return j.halfway.ctx }

// Saving ends when the daemon no longer waits for the holder to save the work.
func (j *Job) Saving() context.Context { return j.saving.ctx }

// End ends the job. If the daemon cannot be told, it lets go of the job by itself,
// a minute after it has restarted.
func (j *Job) End(how api.JobEnd) {
	j.mu.Lock()
	j.ended = true
	j.removeNotice()
	j.mu.Unlock()
	j.hold.StopReconnecting()
	// Only afterwards: to the daemon, a connection that closes first is a holder that died.
	defer j.release()
	ctx := context.Background()
	if err := api.Patiently(ctx, func() error { return j.client.EndJobAs(ctx, j.ID, how) }); err != nil {
		j.warn(fmt.Sprintf("could not end job %s: %v", j.ID, err))
	}
}

// take acts on an event. The notice file is written before anyone else can act on it.
func (j *Job) take(event api.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.ended {
		return
	}
	now, stopped := time.Now(), &StoppedError{j.ID, event.Reason}
	switch event.Type {
	case api.EventNotice:
		j.writeNotice(event)
		if !slices.Contains(j.reasons, event.Reason) {
			j.reasons = append(j.reasons, event.Reason)
		}
	case api.EventStopReceiving:
		j.stopping.advanceTo(now, stopped)
	case api.EventStop:
		if j.notice == (notice{}) {
			j.writeNotice(event)
		}
		if event.Deadline.IsZero() {
			event.Deadline = now.Add(max(keeper.Grace, j.grace))
		}
		j.stopping.advanceTo(now, stopped)
		j.kill = when.Earliest(j.kill, event.Deadline)
		j.halfway.advanceTo(now.Add(event.Deadline.Sub(now)/2), stopped)
		j.saving.advanceTo(event.Until, stopped)
	}
	select {
	case j.changed <- struct{}{}:
	default:
	}
}

// news returns how many reasons the job has had notices for, and when it is to be killed.
func (j *Job) news() (notices int, kill time.Time) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.reasons), j.kill
}

// A moment is a context that ends at the earliest of the times that it is given.
type moment struct {
	ctx context.Context
	end context.CancelCauseFunc
	at  time.Time
}

func newMoment() (m moment) {
	m.ctx, m.end = context.WithCancelCause(context.Background())
	return m
}

func (m *moment) advanceTo(at time.Time, cause error) {
	if at.IsZero() || !m.at.IsZero() && !at.Before(m.at) {
		return
	}
	if m.at = at; time.Until(at) <= 0 {
		m.end(cause)
		return
	}
	time.AfterFunc(time.Until(at), func() { m.end(cause) })
}
