// Package consume hands each message of an SQS queue to a worker: a command that it
// starts, or an HTTP server that is already running.
//
// Every receive uses up one of a message's tries, so it receives only for free
// slots and only under a consumer's hold. A message is always covered by that
// hold or by a job until it has been deleted or given back, so a drain cannot
// end while one is in hand.
package consume

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cloud/checkpoint"
	"github.com/lastcalld/lastcall/cmd/cli/job"
	"github.com/lastcalld/lastcall/internal/when"
)

// MaxConcurrency leaves most of the daemon's job limit to others.
const MaxConcurrency = 1000

const (
	// askEvery is how often a consumer that may not receive asks the daemon again.
	askEvery = time.Second
	// lookEvery is how often it looks whether the worker has become ready.
	lookEvery = 200 * time.Millisecond
	// slowestStart is how long a worker may be unready before that shows as a problem.
	slowestStart = 10 * time.Minute
)

// refusalBackoff follows refused jobs. Each refusal has cost messages a try.
var refusalBackoff = when.Backoff{First: 2 * askEvery, Limit: time.Minute}

// A Consumer says which worker gets the messages of which queue.
type Consumer struct {
	QueueURL    string
	Worker      Worker
	Concurrency int
	Poll        time.Duration     // the longest wait of one receive
	Grace       time.Duration     // see api.JobRequest
	Checkpoints *checkpoint.Store // may be nil
	Daemon      *api.Client
	Session     *cloud.Session
	Log         func(string)
}

// Run consumes until ctx ends, or until a fault that waiting cannot mend. Either
// way it lets the open polls and the work in hand finish.
func (c Consumer) Run(ctx context.Context) error {
	if _, err := c.Daemon.PollStatus(ctx, func(api.Status) bool { return true }); err != nil {
		return unlessCanceled(err)
	}
	from, err := openQueue(ctx, c)
	if err != nil {
		return unlessCanceled(err)
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	r := &run{
		Consumer: c, queue: from, fail: fail, pace: newPace(c.Concurrency, from.batch, c.Log),
		refused: condition{log: c.Log, over: "receiving again"},
		unready: condition{log: c.Log, over: "the worker is ready"},
	}
	c.Log(fmt.Sprintf("consuming %s, %d at a time", c.QueueURL, c.Concurrency))
	for ctx.Err() == nil {
		when.Sleep(ctx, r.receiveUnderHold(ctx))
	}
	r.running.Wait()
	return unlessCanceled(context.Cause(ctx))
}

func unlessCanceled(err error) error {
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// A run is the state of one call of Run.
type run struct {
	Consumer
	queue     *source
	pace      *pace
	fail      context.CancelCauseFunc
	running   sync.WaitGroup
	refusals  atomic.Int64              // of jobs, in a row
	newestJob atomic.Pointer[sharedJob] // nil unless messages may share jobs

	refused condition // the daemon takes no consumer or no job
	unready condition // the worker takes no message
	atLimit sync.Once
}

// A shift is the receiving that is done under one consumer's hold.
type shift struct {
	hold  *job.Job
	open  context.Context // ends when no further poll may begin
	close context.CancelFunc
	polls sync.WaitGroup

	mu        sync.Mutex
	unstarted []*message
	refusal   error // why they got no job
}

// receiveUnderHold works one shift, and returns how long to wait before the next.
func (r *run) receiveUnderHold(ctx context.Context) time.Duration {
	problem := r.problem()
	hold, err := job.Start(ctx, r.Daemon, job.NewID("consumer"), api.JobRequest{Consumer: true, Problem: problem}, r.Log)
	if err != nil {
		if ctx.Err() == nil {
			r.refused.begin("not receiving: " + err.Error())
		}
		return askEvery
	}
	r.refused.end()
	r.queue.givenBack.Clear()

	s := &shift{hold: hold}
	s.open, s.close = context.WithCancel(hold.Stopping())
	defer s.close()
	defer context.AfterFunc(ctx, s.close)()
	for s.open.Err() == nil && ctx.Err() == nil {
		if r.problem() != problem {
			// A hold carries one problem, so the next shift begins while this one's polls end.
			r.running.Go(s.finish)
			return 0
		}
		r.pollIfDue(ctx, s)
	}
	s.finish()
	if s.refusal == nil || ctx.Err() != nil || api.Refused(s.refusal, api.CodeNotTaking) {
		return askEvery
	}
	r.refused.begin("not receiving: " + s.refusal.Error())
	return refusalBackoff.Wait(int(r.refusals.Add(1)), rand.Float64())
}

// problem returns what the daemon's status should say about this consumer, if anything.
func (r *run) problem() string {
	if what, since := r.unready.current(); what != "" && time.Since(since) > slowestStart {
		return what
	}
	return r.pace.problem()
}

// workerUnready logs why the worker takes nothing. A busy host meets a limit on tasks
// or files with every message, so that is logged once, and is no problem.
func (r *run) workerUnready(why error) {
	if errors.Is(why, job.ErrNoRoom) {
		r.atLimit.Do(func() { r.Log(fmt.Sprintf("taking fewer than %d messages at a time: %v", r.Concurrency, why)) })
		return
	}
	r.unready.begin("not receiving: " + why.Error())
}

// pollIfDue begins one poll in the background, or else waits a while.
func (r *run) pollIfDue(ctx context.Context, s *shift) {
	want := r.pace.next(s.open)
	if want == 0 {
		return
	}
	room, err := r.Worker.room(s.open, r.pace.load())
	switch {
	case s.open.Err() != nil:
	case err != nil:
		r.workerUnready(err)
		when.Sleep(s.open, lookEvery)
	case room <= 0 || !s.hold.Attached():
		when.Sleep(s.open, api.RetryInterval)
	default:
		r.unready.end()
		want = min(want, room)
		alone := r.pace.pollBegins(want)
		s.polls.Go(func() {
			messages, err := r.queue.receive(s.open, want, alone)
			if err != nil {
				r.fail(err)
			}
			// Also if told to stop meanwhile: the try is spent, and the cause may have passed.
			started, err := r.start(ctx, s, messages)
			if err != nil {
				s.refuse(messages[started:], err)
			}
			r.pace.pollEnds(want, started)
		})
	}
}

// refuse ends the shift because these messages got no job.
func (s *shift) refuse(messages []*message, cause error) {
	s.close()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unstarted, s.refusal = append(s.unstarted, messages...), cause
}

// finish gives back what was not started, and ends the hold. It waits for the polls
// first, as each of them could take such a message again and use up another try.
func (s *shift) finish() {
	s.polls.Wait()
	var returns sync.WaitGroup
	var returned atomic.Int64
	for _, m := range s.unstarted {
		returns.Go(func() {
			if m.giveBack("it was not started") {
				returned.Add(1)
			}
		})
	}
	returns.Wait()
	s.hold.End(api.JobEnd{MessagesReturned: int(returned.Load())})
}
