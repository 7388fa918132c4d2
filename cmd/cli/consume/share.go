package consume

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cmd/cli/job"
)

// quickWork is how long a message may go without a job of its own, and how long a job
// takes in further messages.
const quickWork = 100 * time.Millisecond

// A sharedJob is one message's job, which protects the messages that follow it closely
// until each is deleted or has a job of its own. A warm worker can finish thousands of
// messages a second, and a job for each would cost the daemon more than the work.
type sharedJob struct {
	*job.Job
	joinUntil time.Time

	mu    sync.Mutex
	users int // the job ends when the last has left
	end   api.JobEnd
}

func newSharedJob(held *job.Job) *sharedJob {
	return &sharedJob{Job: held, joinUntil: time.Now().Add(quickWork), users: 1}
}

// join adds a user, unless the daemon might now refuse a new job. s may be nil.
func (s *sharedJob) join() bool {
	if s == nil || time.Now().After(s.joinUntil) || s.Noticed() || !s.Attached() {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users == 0 {
		return false
	}
	s.users++
	return true
}

// leave removes a user, and adds what it has to report to the job's end.
func (s *sharedJob) leave(end api.JobEnd) {
	s.mu.Lock()
	s.end.Outcome = cmp.Or(end.Outcome, s.end.Outcome)
	s.end.AlsoFinished += end.AlsoFinished
	s.end.MessagesReturned += end.MessagesReturned
	s.users--
	last := s.users == 0
	s.mu.Unlock()
	if last {
		s.End(s.end)
	}
}

// share starts work on a message that has joined a shared job. It gets its own job if
// it is not quick or does not succeed. Should the daemon refuse that, it goes on sharing.
func (r *run) share(ctx context.Context, shared *sharedJob, m *message) {
	t := r.newTask(m, job.NewID(m.id), shared.Job)

	var decide sync.Once
	var own *job.Job
	startOwn := func() {
		request := api.JobRequest{Assigned: true, Grace: api.Duration(r.Grace)}
		var err error
		if own, err = job.Start(context.WithoutCancel(ctx), r.Daemon, t.jobID, request, r.Log); err == nil {
			t.job.Store(own)
			context.AfterFunc(own.Stopping(), func() { t.stop(context.Cause(own.Stopping())) })
			shared.leave(api.JobEnd{})
		}
	}
	slow := time.AfterFunc(quickWork, func() { decide.Do(startOwn) })

	r.running.Go(func() {
		end := r.complete(ctx, t, func(v verdict) {
			slow.Stop()
			decide.Do(func() {
				if v != done {
					startOwn()
				}
			})
		})
		switch {
		case own != nil:
			own.End(end)
		case end.Outcome == api.JobFinished:
			shared.leave(api.JobEnd{AlsoFinished: 1})
		default:
			shared.leave(api.JobEnd{MessagesReturned: end.MessagesReturned})
		}
	})
}
