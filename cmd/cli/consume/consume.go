// Package consume runs a command for each message of an SQS queue.
//
// Every receive uses up one of a message's tries, so it receives only for free
// slots and only under a consumer's hold. A message is always covered by that
// hold or by a job of its own until it has been deleted or given back, so a
// drain cannot end while one is in hand.
package consume

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cmd/cli/job"
	"github.com/lastcalld/lastcall/internal/when"
)

// MaxConcurrency leaves most of the daemon's job limit to others.
const MaxConcurrency = 1000

// askEvery is how often a consumer that may not receive asks again.
const askEvery = time.Second

// A Consumer says what to run for the messages of which queue.
type Consumer struct {
	QueueURL    string
	Program     job.Program
	Concurrency int
	Poll        time.Duration // the longest wait of one receive
	Stopping    job.Stopping
	Daemon      *api.Client
	Session     *cloud.Session
	Log         func(string)
}

// Run consumes until ctx ends, or until a fault that waiting cannot mend. Either
// way it lets an open poll and the running commands finish.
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
		Consumer: c, queue: from, fail: fail,
		slots: semaphore.NewWeighted(int64(c.Concurrency)),
		idle:  condition{log: c.Log, over: "receiving again"},
	}
	r.runner = &job.Runner{Program: c.Program, Stopping: c.Stopping, Background: true}
	defer r.runner.Close()
	c.Log(fmt.Sprintf("consuming %s, %d at a time", c.QueueURL, c.Concurrency))
	for ctx.Err() == nil {
		when.Sleep(ctx, r.hold(ctx))
	}
	r.commands.Wait()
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
	queue    *source
	runner   *job.Runner
	fail     context.CancelCauseFunc
	slots    *semaphore.Weighted
	commands sync.WaitGroup
	idle     condition
	refusals int // of jobs, in a row
}

// hold receives for as long as one consumer's hold lasts, and returns how long
// to wait before asking for the next.
func (r *run) hold(ctx context.Context) time.Duration {
	hold, err := job.Start(ctx, r.Daemon, job.NewID("consumer"), api.JobRequest{Consumer: true}, r.Log)
	if err != nil {
		if ctx.Err() == nil {
			r.idle.begin("not receiving: " + err.Error())
		}
		return askEvery
	}
	defer hold.End(api.JobEnd{})
	r.idle.end()

	if err := r.receive(ctx, hold); err != nil && !api.Refused(err, api.CodeNotTaking) {
		// Each refusal has cost messages a try, so do not be quick to risk another.
		r.idle.begin("not receiving: " + err.Error())
		r.refusals++
		return when.Backoff{First: 2 * askEvery, Limit: time.Minute}.Wait(r.refusals, rand.Float64())
	}
	return askEvery
}

// receive fills free slots until ctx ends or the daemon says stop. It fails if a
// message is refused its job.
func (r *run) receive(ctx context.Context, hold *job.Job) error {
	allowed, revoke := context.WithCancel(ctx)
	defer revoke()
	defer context.AfterFunc(hold.Stopping(), revoke)()
	for r.slots.Acquire(allowed, 1) == nil {
		if !hold.Attached() {
			r.slots.Release(1)
			when.Sleep(allowed, api.RetryInterval)
			continue
		}
		free := 1
		for free < r.queue.batch && r.slots.TryAcquire(1) {
			free++
		}
		messages, err := r.queue.receive(allowed, free)
		if err != nil {
			r.fail(err)
		}
		// Also if told to stop meanwhile: the try is spent, and the cause may have passed.
		started, err := r.dispatch(ctx, messages)
		r.slots.Release(int64(free - started))
		if err != nil {
			return err
		}
	}
	return nil
}

// dispatch starts a job for each message, and returns the rest to the queue once
// one is refused or ctx has ended. Nothing more is received meanwhile.
func (r *run) dispatch(ctx context.Context, messages []*message) (started int, err error) {
	for ; started < len(messages) && ctx.Err() == nil; started++ {
		m := messages[started]
		var held *job.Job
		if held, err = job.Start(ctx, r.Daemon, job.NewID(m.id), api.JobRequest{Grace: api.Duration(r.Stopping.Grace)}, r.Log); err != nil {
			break
		}
		r.refusals = 0
		r.commands.Go(func() {
			freeSlot := sync.OnceFunc(func() { r.slots.Release(1) })
			defer freeSlot()
			held.End(api.JobEnd{Outcome: r.work(held, m, freeSlot)})
		})
	}
	var returns sync.WaitGroup
	for _, m := range messages[started:] {
		returns.Go(func() { m.giveBack("it was not started") })
	}
	returns.Wait()
	if ctx.Err() != nil {
		return started, nil
	}
	return started, err
}

// work runs the command for a message, and settles the message by the result.
func (r *run) work(held *job.Job, m *message, exited func()) api.Outcome {
	result, err := r.runner.Run(held, job.Command{Env: m.variables(), Stdin: strings.NewReader(*m.Body), Exited: exited})
	switch {
	case result.Stopped:
		m.giveBack(context.Cause(held.Stopping()).Error())
	case result.Left():
		m.giveBack("its command left at a notice")
	case result.Told:
		// Many programs exit 0 on SIGTERM, with their work undone.
		m.giveBack("its command was told to end")
	case errors.Is(err, syscall.E2BIG):
		m.retryLater("its attributes do not fit in variables, which hold 128 KiB each")
	case err != nil:
		// The next message would fare no better.
		r.fail(err)
		m.giveBack("its command could not be started")
	case result.Status != 0:
		m.retryLater(fmt.Sprintf("its command exited %d", result.Status))
	default:
		m.delete()
	}
	if err != nil {
		return api.JobFailed
	}
	return result.Outcome()
}

// A condition is logged when it begins and when it is over, and not in between.
type condition struct {
	log   func(string)
	over  string
	holds bool
}

func (c *condition) begin(what string) {
	if !c.holds {
		c.log(what)
	}
	c.holds = true
}

func (c *condition) end() {
	if c.holds {
		c.log(c.over)
	}
	c.holds = false
}
