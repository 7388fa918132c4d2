// Package loop runs an agent.Machine. One goroutine feeds it events and carries out
// its actions; whatever can take time runs beside it, and comes back as an event.
package loop

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/agent/watcher"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cloud/queue"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/hooks"
	"github.com/lastcalld/lastcall/internal/proc"
	"github.com/lastcalld/lastcall/internal/when"
)

// ErrStopped is the answer to a request that the loop's end overtook.
var ErrStopped = errors.New("the daemon is stopping")

const (
	// saveRetry is how often saving is tried while the disk refuses.
	saveRetry = time.Second
	// stopTimeout is how long Run waits for steps that were called off.
	stopTimeout = 5 * time.Second
)

// A Store keeps what the machine saves, as a *store.Store does.
type Store interface{ Save(agent.Save) error }

// Options sets up a Loop.
type Options struct {
	Config  config.Config
	Session *cloud.Session
	Log     *zap.Logger
	Store   Store
	Found   agent.Found
	Host    watcher.Host
	Boot    string // names this boot of the Host
	Looks   Looks

	// NewReader replaces the session's IMDS client, and Chance the source of jitter.
	// Both are for simulations.
	NewReader func() watcher.Reader
	Chance    *rand.Rand

	// Observers get every event. They run on the loop, and must not block.
	Observers []func(api.Event)
	// Connected runs beside the loop once the instance, and so its region, is known.
	Connected func(ctx context.Context, cfg aws.Config)
}

// A Loop is a running agent. Its methods are safe for concurrent use.
type Loop struct {
	opts    Options
	machine *agent.Machine
	inbox   chan delivery
	settled chan struct{}
	stopped chan struct{}
	woke    chan struct{}
	summary atomic.Pointer[api.Summary]
	serial  atomic.Uint64

	// The rest belongs to the loop's goroutine.
	ctx          context.Context // ends with drain.ErrCalledOff
	tasks        sync.WaitGroup
	aws          aws.Config
	scaling      *hooks.Client
	saveErr      error
	retryingSave bool
	clients      map[agent.Client]*client
	followers    map[*Stream]struct{}
	queues       map[string]*queue.Queue
	kept         map[api.Message]*queue.Lease
	watched      map[proc.ID]bool
	steps        map[drain.Task]*task
}

// A delivery is one turn of the loop. Any of its fields may be nil.
type delivery struct {
	before func() // runs on the loop first
	event  agent.Event
	after  func() // runs on the loop once the event's actions are done
}

// New returns a Loop that is ready to Run.
func New(opts Options) *Loop {
	if opts.Chance == nil {
		opts.Chance = rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))
	}
	if opts.NewReader == nil {
		opts.NewReader = func() watcher.Reader { return opts.Session.Metadata() }
	}
	l := &Loop{
		machine: agent.NewMachine(opts.Config, opts.Boot, opts.Found, opts.Chance, time.Now()),
		inbox:   make(chan delivery), settled: make(chan struct{}), stopped: make(chan struct{}), woke: make(chan struct{}, 1),
		aws:     opts.Session.AWS(""), // a job's message cannot wait until the instance is known
		clients: map[agent.Client]*client{}, followers: map[*Stream]struct{}{},
		queues: map[string]*queue.Queue{}, kept: map[api.Message]*queue.Lease{}, steps: map[drain.Task]*task{},
		watched: map[proc.ID]bool{},
	}
	opts.Found = agent.Found{}
	l.opts = opts
	l.summary.Store(new(l.machine.Summary()))
	return l
}

// Run works until ctx ends. Ending it changes nothing: jobs, protection and a drain
// stay as they are for the next process.
func (l *Loop) Run(ctx context.Context) {
	var callOff context.CancelCauseFunc
	l.ctx, callOff = context.WithCancelCause(context.WithoutCancel(ctx))
	defer l.stop(callOff)

	imds := &watcher.Watcher{
		NewReader: l.opts.NewReader, Host: l.opts.Host, Interval: l.opts.Config.IMDS.Interval,
		Report:  l.post,
		Woke:    l.renewCredentials,
		Settled: func() { l.deliver(delivery{after: func() { close(l.settled) }}) },
	}
	l.tasks.Go(func() { imds.Run(l.ctx) })

	timer := time.NewTimer(0)
	defer timer.Stop()
	for ctx.Err() == nil {
		var next delivery
		select {
		case next = <-l.inbox:
		case <-timer.C:
		case <-ctx.Done():
			return
		}
		if wake := l.step(next); wake.IsZero() {
			timer.Stop()
		} else {
			timer.Reset(time.Until(wake))
		}
	}
}

func (l *Loop) step(next delivery) (wake time.Time) {
	if next.before != nil {
		next.before()
	}
	actions, wake := l.machine.Step(time.Now(), next.event)
	if summary := l.machine.Summary(); summary != *l.summary.Load() {
		l.summary.Store(new(summary))
	}
	for _, action := range actions {
		l.perform(action)
	}
	if next.after != nil {
		next.after()
	}
	return wake
}

func (l *Loop) stop(callOff context.CancelCauseFunc) {
	close(l.stopped)
	callOff(drain.ErrCalledOff)
	for _, running := range l.steps {
		running.stop(drain.ErrCalledOff)
	}
	for _, c := range l.clients {
		c.close()
	}
	for follower := range l.followers {
		close(follower.events)
	}
	done := make(chan struct{})
	go func() {
		l.tasks.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(stopTimeout):
	}
}

func (l *Loop) perform(action agent.Action) {
	switch action := action.(type) {
	case agent.Save:
		l.save(action)
		l.shareReport()
	case agent.Connect:
		l.connect(action.Instance)
	case agent.Publish:
		l.publish(action.Event)
	case agent.Warn:
		l.opts.Log.Warn(action.Message)
	case agent.Answer:
		l.answer(action)
	case agent.Tell:
		l.tell(action)
	case agent.HangUp:
		l.hangUp(action.Client)
	case agent.Call:
		l.call(action)
	case agent.KeepMessage:
		l.keep(action.Message)
	case agent.ReleaseMessage:
		l.release(action)
	case agent.Look:
		l.look(action.Probe)
	case agent.WatchProcess:
		l.watch(action.Process)
	case agent.StartTask:
		l.startTask(action)
	case agent.MoveTask:
		l.steps[action.Task].move(action.Slot)
	case agent.StopTask:
		l.stopTask(action)
	}
}

// deliver gives the loop a turn, and reports false if it has stopped. The loop's own
// goroutine must not call it.
func (l *Loop) deliver(next delivery) bool {
	select {
	case l.inbox <- next:
		return true
	case <-l.stopped:
		return false
	}
}

func (l *Loop) post(event agent.Event) { l.deliver(delivery{event: event}) }

// apply is post, and returns only once the event's effects are saved. look, unless
// nil, runs on the loop then.
func (l *Loop) apply(event agent.Event, look func()) error {
	done := make(chan struct{})
	delivered := l.deliver(delivery{event: event, after: func() {
		if look != nil {
			look()
		}
		close(done)
	}})
	if !delivered {
		return ErrStopped
	}
	<-done
	return nil
}

// save stores a change. If the disk refuses, all goes on from memory.
func (l *Loop) save(change agent.Save) {
	l.saveErr = l.opts.Store.Save(change)
	if l.saveErr != nil && !l.retryingSave {
		l.retryingSave = true
		l.tasks.Go(l.retrySave)
	}
}

// retrySave shows the problem, and tries again, until a save has worked.
func (l *Loop) retrySave() {
	var err error
	look := func() { err, l.retryingSave = l.saveErr, l.saveErr != nil }
	for running := l.apply(nil, look) == nil; running; {
		if l.Fault(agent.ProblemState, err); err == nil || !when.Sleep(l.ctx, saveRetry) {
			return
		}
		running = l.apply(nil, func() {
			l.save(agent.Save{})
			look()
		}) == nil
	}
}
