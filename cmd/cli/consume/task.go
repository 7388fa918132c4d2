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

// workerPatience is how long a message that was received waits for a worker that has
// stopped being ready. Giving it back costs it a try, and keeping it delays it.
const workerPatience = time.Minute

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
func (r *run) start(ctx context.Context, messages []*message) (started int, err error) {
	for started < len(messages) {
		if err := ctx.Err(); err != nil {
			return started, err
		}
		id := job.NewID(messages[started].id)
		held, err := job.Start(ctx, r.Daemon, id, api.JobRequest{Grace: api.Duration(r.Grace)}, r.Log)
		if err != nil {
			return started, err
		}
		r.refusals.Store(0)
		t := r.newTask(messages[started], id, held)
		started++

		shared := &sharedJob{Job: held}
		if r.Worker.warm() && r.Checkpoints == nil {
			for ; started < len(messages); started++ {
				r.share(ctx, shared, messages[started])
			}
		}
		r.running.Go(func() { shared.end(r.complete(ctx, t, func(verdict) {})) })
	}
	return started, nil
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

// deliver hands the message to the worker. While that is not ready, the message waits
// in hand, which costs it no try, and nothing more is received.
func (r *run) deliver(ctx context.Context, t *task) result {
	res := r.Worker.work(t)
	if res.verdict != notReady {
		return res
	}
	defer r.pace.holdUp()()
	r.workerUnready(res.why)
	for giveUp := time.Now().Add(workerPatience); res.verdict == notReady; res = r.Worker.work(t) {
		if time.Now().After(giveUp) {
			r.pace.failed(res.why.Error())
			return result{verdict: notStarted, why: res.why}
		}
		if !when.Sleep(ctx, lookEvery) || t.job.Load().Noticed() {
			return result{verdict: notStarted, why: res.why}
		}
	}
	return res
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
