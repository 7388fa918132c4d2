package consume

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud/checkpoint"
	"github.com/lastcalld/lastcall/cmd/cli/job"
	"github.com/lastcalld/lastcall/internal/when"
)

// longestWait is how long a message that was received may wait to be started. Giving it
// back costs it a try, and keeping it delays it.
const longestWait = time.Minute

// A task is the work on one message, from its job's start to its end.
type task struct {
	*message
	jobID    string
	job      atomic.Pointer[job.Job] // its own, or one that it shares for now
	stopping context.Context         // ends when the job is told to stop
	stop     context.CancelCauseFunc
	freeSlot func() // may be called early, and again
	folder   string // of its checkpoint, if it has one
}

// start gets the messages of one receive their jobs, and starts work on them. It stops
// at the first that is refused, or when ctx has ended.
func (r *run) start(ctx context.Context, s *shift, messages []*message) (started int, err error) {
	for n, m := range messages {
		if err := ctx.Err(); err != nil {
			return n, err
		}
		if shared := r.newestJob.Load(); shared.join() {
			r.share(ctx, shared, m)
			continue
		}
		held, err := r.startJob(ctx, s, m)
		if err != nil {
			return n, err
		}
		r.refusals.Store(0)
		t, shared := r.newTask(m, held.ID, held), newSharedJob(held)
		if r.Worker.warm() && r.Checkpoints == nil {
			r.newestJob.Store(shared)
		}
		r.running.Go(func() { shared.leave(r.complete(ctx, t, func(verdict) {})) })
	}
	return len(messages), nil
}

// startJob waits for a daemon that is at its limit on jobs or open files.
func (r *run) startJob(ctx context.Context, s *shift, m *message) (*job.Job, error) {
	for {
		held, err := job.Start(ctx, r.Daemon, job.NewID(m.id), api.JobRequest{Grace: api.Duration(r.Grace)}, r.Log)
		if !api.Refused(err, api.CodeTooManyJobs) || !r.waitInHand(s.open, m.received, err) {
			return held, err
		}
	}
}

func (r *run) newTask(m *message, jobID string, held *job.Job) *task {
	t := &task{message: m, jobID: jobID, freeSlot: sync.OnceFunc(r.pace.workEnds)}
	t.stopping, t.stop = context.WithCancelCause(held.Stopping())
	t.job.Store(held)
	r.pace.workBegins()
	return t
}

// complete does all that a message needs, and returns how its job is to end. It calls
// worked between the work and the delete or return.
func (r *run) complete(ctx context.Context, t *task, worked func(verdict)) api.JobEnd {
	defer r.pace.settled()
	defer t.stop(nil)
	// Work that left at a notice keeps its slot until its message is back. By then the
	// daemon has said "stop receiving", so no new poll takes the message again.
	defer t.freeSlot()

	var res result
	folder, err := r.restore(t)
	if folder != nil {
		defer folder.Close()
	}
	switch {
	case t.stopping.Err() != nil:
		res = result{verdict: notStarted, why: context.Cause(t.stopping)}
	case err != nil:
		res = result{verdict: failed, why: err}
	default:
		res = r.deliver(ctx, t)
	}
	switch res.verdict {
	case done:
		r.pace.succeeded()
		t.freeSlot()
	case failed:
		r.pace.failed(res.why.Error())
		t.freeSlot()
	case broken:
		r.fail(res.why)
	}
	t.Body = nil // up to 1 MiB, and no longer needed
	worked(res.verdict)
	return r.settle(t, res, folder)
}

func (r *run) restore(t *task) (*checkpoint.Folder, error) {
	if r.Checkpoints == nil {
		return nil, nil
	}
	folder, err := r.Checkpoints.Restore(t.stopping, t.id)
	if err == nil {
		t.folder = folder.Path()
	}
	return folder, err
}

// deliver hands the message to the worker, and waits for one that is not ready.
func (r *run) deliver(ctx context.Context, t *task) result {
	for began, tries := time.Now(), 1; ; tries++ {
		res := r.Worker.work(t)
		if res.verdict != notReady {
			return res
		}
		if tries == 1 {
			t.logf("waits: %v", res.why)
		}
		if t.job.Load().Noticed() || !r.waitInHand(ctx, began, res.why) {
			return result{verdict: notStarted, why: res.why}
		}
	}
}

// waitInHand waits a moment for a message that cannot start yet, which costs it no try.
// Nothing is received meanwhile. It reports false if the message should go back instead.
func (r *run) waitInHand(ctx context.Context, since time.Time, why error) bool {
	if time.Since(since) > longestWait {
		r.pace.failed(why.Error())
		return false
	}
	r.pace.pauseFor(2 * lookEvery)
	return when.Sleep(ctx, lookEvery)
}

// settle deletes or returns the message. A checkpoint is stored before the message can
// be received again, and deleted only once it cannot.
func (r *run) settle(t *task, res result, folder *checkpoint.Folder) api.JobEnd {
	end := api.JobEnd{Outcome: outcomes[res.verdict]}
	if folder != nil && r.store(t, res, folder) && res.verdict == cutOff {
		end.Outcome = api.JobHandedBack
	}
	switch res.verdict {
	case done:
		if t.delete() && folder != nil {
			folder.Delete(t.job.Load().Saving())
		}
	case failed:
		t.retryLater(res.why.Error())
	default:
		if t.giveBack(res.why.Error()) {
			end.MessagesReturned = 1
		}
	}
	return end
}

// store stores the checkpoint of unfinished work, or logs why not.
func (r *run) store(t *task, res result, folder *checkpoint.Folder) (stored bool) {
	switch saving := t.job.Load().Saving(); {
	case res.unfinished && res.verdict == cutOff && r.Worker.warm():
		return folder.LeaveWhenIdle(saving) // we only closed the request, so it may still be writing
	case res.unfinished:
		return folder.Leave(saving, res.doubt)
	case res.verdict == failed || res.verdict == cutOff:
		return folder.Leave(saving, res.why.Error())
	default:
		return false
	}
}
