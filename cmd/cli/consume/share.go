package consume

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cmd/cli/job"
)

// quickWork is how long a message may go without a job of its own.
const quickWork = 100 * time.Millisecond

// A sharedJob is the job of the first message of a receive. A warm worker can finish a
// message for less than a job costs the daemon, so this job protects the others too,
// until each is deleted or has a job of its own.
type sharedJob struct {
	*job.Job
	sharers  sync.WaitGroup
	finished atomic.Int64 // sharers that never needed a job of their own
}

// share starts work on a message under a shared job. It gets its own job if it is not
// quick or does not succeed. Should the daemon refuse that, it goes on sharing.
func (r *run) share(ctx context.Context, shared *sharedJob, m *message) {
	t := r.newTask(m, job.NewID(m.id), shared.Job)
	shared.sharers.Add(1)

	var decide sync.Once
	var own *job.Job
	startOwn := func() {
		request := api.JobRequest{Assigned: true, Grace: api.Duration(r.Grace)}
		var err error
		if own, err = job.Start(context.WithoutCancel(ctx), r.Daemon, t.jobID, request, r.Log); err == nil {
			t.job.Store(own)
			context.AfterFunc(own.Stopping(), func() { t.stop(context.Cause(own.Stopping())) })
			shared.sharers.Done()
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
		if own != nil {
			own.End(end)
			return
		}
		if end.Outcome == api.JobFinished {
			shared.finished.Add(1)
		}
		shared.sharers.Done()
	})
}

// end ends the job once no message shares it.
func (s *sharedJob) end(end api.JobEnd) {
	s.sharers.Wait()
	end.AlsoFinished = int(s.finished.Load())
	s.End(end)
}
