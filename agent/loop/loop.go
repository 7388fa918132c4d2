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
	"github.com/lastcalld/lastcall/internal/when"
)

// ErrStopped is the answer to a request that the loop's end overtook.
var ErrStopped = errors.New("the daemon is stopping")

const (
	// saveRetry is how often saving is tried while the disk refuses.
	saveRetry = time.Second
	// stopPatience is how long Run waits for steps that were called off.
	stopPatience = 5 * time.Second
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
	inbox   chan agent.Event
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
	saveFailed   bool
	retryingSave bool
	afterStep    []func()
	clients      map[agent.Client]*client
	followers    map[*Stream]struct{}
	queues       map[string]*queue.Queue
	kept         map[api.Message]*queue.Lease
	steps        map[string]*stepTask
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
		inbox:   make(chan agent.Event), settled: make(chan struct{}), stopped: make(chan struct{}), woke: make(chan struct{}, 1),
		aws:     opts.Session.AWS(""), // a job's message cannot wait until the instance is known
		clients: map[agent.Client]*client{}, followers: map[*Stream]struct{}{},
		queues: map[string]*queue.Queue{}, kept: map[api.Message]*queue.Lease{}, steps: map[string]*stepTask{},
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
		Report:  func(event agent.Event) { l.post(event) },
		Woke:    l.renewCredentials,
		Settled: func() { l.post(func(*agent.Machine) { l.thenOnLoop(func() { close(l.settled) }) }) },
	}
	l.tasks.Go(func() { imds.Run(l.ctx) })

	timer := time.NewTimer(0)
	defer timer.Stop()
	for ctx.Err() == nil {
		var event agent.Event
		select {
		case event = <-l.inbox:
		case <-timer.C:
		case <-ctx.Done():
			return
		}
		if wake := l.step(event); wake.IsZero() {
			timer.Stop()
		} else {
			timer.Reset(time.Until(wake))
		}
	}
}

func (l *Loop) step(event agent.Event) (wake time.Time) {
	actions, wake := l.machine.Step(time.Now(), event)
	if summary := l.machine.Summary(); summary != *l.summary.Load() {
		l.summary.Store(new(summary))
	}
	for _, action := range actions {
		l.perform(action)
	}
	for _, then := range l.afterStep {
		then()
	}
	l.afterStep = nil
	return wake
}

func (l *Loop) stop(callOff context.CancelCauseFunc) {
	close(l.stopped)
	callOff(drain.ErrCalledOff)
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
	case <-time.After(stopPatience):
	}
}

func (l *Loop) perform(action agent.Action) {
	switch action := action.(type) {
	case agent.Save:
		l.save(action)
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
	case agent.OrderStep:
		l.orderStep(action)
	case agent.CallOff:
		l.callOff()
	case agent.Restore:
		l.restore(action)
	}
}

// post hands the loop an event, and reports false if it has stopped. The loop's own
// goroutine must not call it.
func (l *Loop) post(event agent.Event) bool {
	select {
	case l.inbox <- event:
		return true
	case <-l.stopped:
		return false
	}
}

// thenOnLoop, called in an event, runs then once the event's actions are done.
func (l *Loop) thenOnLoop(then func()) { l.afterStep = append(l.afterStep, then) }

// apply is post, and returns only once the event's effects are saved. look, unless
// nil, sees the machine as the event has left it.
func (l *Loop) apply(event agent.Event, look func(*agent.Machine)) error {
	done := make(chan struct{})
	posted := l.post(func(m *agent.Machine) {
		if event != nil {
			event(m)
		}
		l.thenOnLoop(func() {
			if look != nil {
				look(m)
			}
			close(done)
		})
	})
	if !posted {
		return ErrStopped
	}
	<-done
	return nil
}

// save stores a change. If the disk refuses, all goes on from memory.
func (l *Loop) save(change agent.Save) {
	err := l.opts.Store.Save(change)
	if failed := err != nil; failed != l.saveFailed {
		l.saveFailed = failed
		l.tasks.Go(func() {
			l.post(func(m *agent.Machine) {
				if l.saveFailed == failed {
					m.Fault(agent.ProblemState, err)
				}
			})
		})
	}
	if err != nil && !l.retryingSave {
		l.retryingSave = true
		l.tasks.Go(func() {
			when.Sleep(l.ctx, saveRetry)
			l.post(func(*agent.Machine) {
				l.retryingSave = false
				l.save(agent.Save{})
			})
		})
	}
}
