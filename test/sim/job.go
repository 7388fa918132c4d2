package sim

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/loop"
	"github.com/lastcalld/lastcall/internal/when"
)

// reconnectEvery is how often a holder looks for a daemon that is away.
const reconnectEvery = 250 * time.Millisecond

// A Job plays a user's process and the client that holds its job, as lastcall run does.
type Job struct {
	ID      string
	Request api.JobRequest // a hold, unless it has a TTL
	Length  time.Duration
	// Stubborn jobs ignore "stop", and are killed at its deadline.
	Stubborn bool
	// Granted, unless nil, is called at the moment that the work starts.
	Granted func(api.Grant)

	kill context.CancelFunc
	done chan struct{}

	mu     sync.Mutex
	result Result
}

// A Fate is how a job ended.
type Fate string

// The fates. A job that has not ended has none.
const (
	Refused  Fate = "refused"
	Finished Fate = "finished"
	Stopped  Fate = "stopped" // by a drain
	Killed   Fate = "killed"  // by Kill, or with its instance
)

// A Result is what has become of a job so far.
type Result struct {
	Fate    Fate
	Refusal error
	Grant   api.Grant
	Started time.Time
	Ended   time.Time
	Events  []api.Event
}

// Run starts a job in the background, and returns it.
func (n *Node) Run(job *Job) *Job {
	ctx, kill := context.WithCancel(context.Background())
	job.kill, job.done = kill, make(chan struct{})
	job.Request.Hold = job.Request.TTL == 0
	n.mu.Lock()
	n.jobs[job] = struct{}{}
	n.mu.Unlock()
	go func() {
		defer close(job.done)
		defer kill()
		n.work(ctx, job)
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.jobs, job)
	}()
	return job
}

// Jobs returns the jobs that have not returned.
func (n *Node) Jobs() []*Job {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Collect(maps.Keys(n.jobs))
}

// Kill ends the job's process without a word to the daemon.
func (j *Job) Kill() {
	j.kill()
	<-j.done
}

// Wait returns the result once the job has ended.
func (j *Job) Wait() Result {
	<-j.done
	return j.Result()
}

// Result returns what has become of the job so far.
func (j *Job) Result() Result {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.result
}

// Working reports whether the job was granted and has not ended.
func (r Result) Working() bool { return !r.Started.IsZero() && r.Fate == "" }

func (j *Job) update(change func(*Result)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	change(&j.result)
}

func (j *Job) end(fate Fate) { j.update(func(r *Result) { r.Fate, r.Ended = fate, time.Now() }) }

func (n *Node) work(ctx context.Context, job *Job) {
	grant, stream, err := n.ask(ctx, job.ID, job.Request)
	if err != nil {
		job.update(func(r *Result) { r.Refusal = err })
		job.end(Refused)
		return
	}
	job.update(func(r *Result) { r.Grant, r.Started = grant, time.Now() })
	if job.Granted != nil {
		job.Granted(grant)
	}

	working, finish := context.WithTimeout(ctx, job.Length)
	defer finish()
	fate := Finished
	if job.Request.Hold {
		var stopped bool
		if stream, stopped = n.hold(working, job, stream); stopped {
			fate = Stopped
		}
	} else {
		<-working.Done()
	}
	if ctx.Err() != nil {
		fate = Killed
	}
	job.end(fate)
	if fate != Killed {
		_ = n.patiently(ctx, func(daemon *loop.Loop) error { return daemon.EndJob(0, job.ID) })
	}
	if stream != nil {
		stream.Close()
	}
}

// hold follows the job's events, across restarts of the daemon, until its work ends.
func (n *Node) hold(working context.Context, job *Job, stream *loop.Stream) (_ *loop.Stream, stopped bool) {
	for {
		select {
		case <-working.Done():
			return stream, false
		case event, open := <-stream.Events():
			if open {
				job.update(func(r *Result) { r.Events = append(r.Events, *event) })
				if event.Type != api.EventStop {
					continue
				}
				if job.Stubborn {
					when.Sleep(working, time.Until(event.Deadline))
				}
				return stream, true
			}
		}
		again := job.Request
		again.Assigned = !again.Consumer
		var err error
		if _, stream, err = n.ask(working, job.ID, again); err != nil {
			return nil, working.Err() == nil
		}
	}
}

func (n *Node) ask(ctx context.Context, id string, request api.JobRequest) (grant api.Grant, stream *loop.Stream, err error) {
	err = n.patiently(ctx, func(daemon *loop.Loop) (err error) {
		grant, stream, err = daemon.StartJob(ctx, 0, id, request)
		return err
	})
	return grant, stream, err
}

// patiently makes a request, again and again while the daemon is away.
func (n *Node) patiently(ctx context.Context, request func(*loop.Loop) error) error {
	for {
		if daemon := n.Daemon(); daemon != nil {
			if err := request(daemon); !errors.Is(err, loop.ErrStopped) {
				return err
			}
		}
		if !when.Sleep(ctx, reconnectEvery) {
			return ctx.Err()
		}
	}
}
