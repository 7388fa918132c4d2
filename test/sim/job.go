package sim

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/loop"
	"github.com/lastcalld/lastcall/internal/when"
)

// A Job plays a user's process and the client that holds its job, as lastcall run does.
type Job struct {
	ID      string
	Request api.JobRequest // a hold, unless it has a TTL
	Length  time.Duration
	// Stubborn jobs ignore "stop", and are killed at its deadline.
	Stubborn bool
	// End is what its holder says of it at the end.
	End api.JobEnd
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
	// The work is over before its connection closes, so nothing that the daemon
	// does about the closing can be seen to happen under a working job.
	if j.Result().Working() {
		j.end(Killed)
	}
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
	var grant api.Grant
	var stream *api.Stream
	err := untilAnswered(ctx, func() (err error) {
		if job.Request.Hold {
			grant, stream, err = api.Hold(ctx, socket{n}, job.ID, job.Request)
		} else {
			grant, _, err = socket{n}.PutJob(ctx, job.ID, job.Request)
		}
		return err
	})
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
	stopped := make(chan api.Event, 1)
	if stream != nil {
		defer stream.Close()
		go job.follow(stream, stopped)
	}
	fate := Finished
	select {
	case <-working.Done():
	case stop := <-stopped:
		if fate = Stopped; job.Stubborn {
			when.Sleep(working, time.Until(stop.Deadline))
		}
	}
	if ctx.Err() != nil {
		job.end(Killed)
		return
	}
	job.end(fate)
	if stream != nil {
		stream.StopReconnecting()
	}
	_ = untilAnswered(ctx, func() error {
		if daemon := n.Daemon(); daemon != nil {
			return daemon.EndJob(0, job.ID, job.End)
		}
		return loop.ErrStopped
	})
}

// follow records the job's events, up to its stop.
func (j *Job) follow(stream *api.Stream, stopped chan<- api.Event) {
	for event, err := stream.Next(); err == nil; event, err = stream.Next() {
		j.update(func(r *Result) { r.Events = append(r.Events, event) })
		if event.Type == api.EventStop {
			stopped <- event
			return
		}
	}
}

// untilAnswered repeats a request while the daemon is away.
func untilAnswered(ctx context.Context, request func() error) error {
	for {
		if err := request(); !errors.Is(err, loop.ErrStopped) {
			return err
		}
		if !when.Sleep(ctx, api.RetryInterval) {
			return ctx.Err()
		}
	}
}

// A socket is the api.Daemon of a node, without the HTTP in between.
type socket struct{ node *Node }

func (s socket) Status(context.Context) (api.Status, error) {
	if daemon := s.node.Daemon(); daemon != nil {
		return daemon.Overview()
	}
	return api.Status{}, loop.ErrStopped
}

func (s socket) PutJob(ctx context.Context, id string, request api.JobRequest) (api.Grant, *api.Stream, error) {
	daemon := s.node.Daemon()
	if daemon == nil {
		return api.Grant{}, nil, loop.ErrStopped
	}
	grant, stream, err := daemon.StartJob(ctx, 0, agent.Origin{}, id, request)
	if stream == nil {
		return grant, nil, err
	}
	return grant, api.NewStream(func() (api.Event, error) {
		select {
		case event, open := <-stream.Events():
			if open {
				return *event, nil
			}
		case <-ctx.Done():
		}
		return api.Event{}, loop.ErrStopped
	}, stream.Close), nil
}
