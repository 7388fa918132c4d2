// Package fleet takes a whole Auto Scaling group of queue workers in three zones through a mass
// launch, a scale-in and a rebalance hint, under one shared rate limit. It runs in a
// testing/synctest bubble.
package fleet

import (
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/lastcalld/lastcall/fake"
)

// A Phase is a part of the run, and its value is when it begins.
type Phase time.Duration

// The phases, in order.
const (
	// Launch starts all instances at once, on a queue that has work for each.
	Launch = Phase(0)
	// Busy changes nothing.
	Busy = Phase(30 * time.Minute)
	// ScaleIn takes away two thirds of the desired capacity, and demand falls with it.
	ScaleIn = Phase(time.Hour)
	// Rebalance gives a hint to one pool. No interruption follows.
	Rebalance = Phase(2 * time.Hour)
	// WindDown ends demand, and lasts until all has been idle for lastLook.
	WindDown = Phase(3 * time.Hour)
)

// Phases lists them.
var Phases = []Phase{Launch, Busy, ScaleIn, Rebalance, WindDown}

const (
	pending  = 30 * time.Second
	shutdown = 30 * time.Second
	lastLook = 10 * time.Minute
	// pools is how many Spot pools the group is spread over.
	pools = 3
	// lookEvery is how often a condition is checked while it is waited for.
	lookEvery = 10 * time.Second
)

// A Scenario is what a run assumes.
type Scenario struct {
	Size int
	Seed uint64
	// Auto Scaling's rate limit is a bucket of Burst calls, refilled at Rate a second.
	Burst int
	Rate  float64
	// Demand is the share of the instances that stay that has work after the scale-in.
	Demand float64
	// InTurn gives a job to the worker that has waited longest, not to a random one.
	InTurn bool
	// Terminating is how long an instance that leaves waits for its hook to open.
	Terminating time.Duration
	Heartbeat   time.Duration // the hook's timeout
	Interval    time.Duration // imds.interval
}

// Standard is the scenario that docs/performance.md reports on.
func Standard(size int) Scenario {
	return Scenario{
		Size: size, Seed: 1, Burst: 100, Rate: 20, Demand: 0.8,
		Terminating: 15 * time.Second, Heartbeat: 30 * time.Minute, Interval: 10 * time.Second,
	}
}

type fleet struct {
	Scenario
	way     Way
	began   time.Time
	ctx     context.Context
	queue   *queue
	group   *fake.Group
	running sync.WaitGroup

	mu       sync.Mutex
	workers  map[string]*worker
	launched uint64
	tally    tally
}

// Run plays a scenario in one way.
func Run(ctx context.Context, s Scenario, way Way) Result {
	ctx, end := context.WithCancel(ctx)
	f := &fleet{Scenario: s, way: way, began: time.Now(), ctx: ctx, queue: newQueue(s), workers: map[string]*worker{}}
	account := fake.New(fake.Options{CallLog: math.MaxInt})
	defer account.Close()
	account.SetRateLimit("autoscaling", s.Burst, s.Rate)
	account.Observe(f.observe)
	group := account.AddGroup(f.groupOptions())
	f.group = group

	group.SetDesired(s.Size)

	f.await(ScaleIn)
	f.queue.lowerDemand(int(s.Demand * float64(s.staying())))
	group.SetDesired(s.staying())

	f.await(Rebalance)
	for n, instance := range group.Instances() {
		if n%pools == 0 && instance.State().Target == fake.InService {
			f.worker(instance.ID()).hinted.Store(true)
			f.count(func(t *tally) { t.hinted++ })
			instance.Rebalance()
		}
	}

	f.await(WindDown)
	f.queue.lowerDemand(0)
	for !f.queue.finished() {
		time.Sleep(lookEvery)
	}
	time.Sleep(lastLook)

	result := f.result(group, account.Calls())
	end()
	f.running.Wait()
	return result
}

func (s Scenario) staying() int { return s.Size / 3 }

func (f *fleet) since(phase Phase) time.Duration { return time.Since(f.began) - time.Duration(phase) }

func (f *fleet) await(phase Phase) { time.Sleep(-f.since(phase)) }

func (f *fleet) groupOptions() fake.GroupOptions {
	opts := fake.GroupOptions{CapacityRebalance: true, LaunchDelay: pending, BalancerDrain: f.Terminating, ShutdownDelay: shutdown}
	opts.Zones = []string{"us-east-1a", "us-east-1b", "us-east-1c"}
	if f.way.HasAgent() {
		opts.Hooks = []fake.Hook{{Name: "lastcall", Heartbeat: f.Heartbeat, DefaultResult: "CONTINUE"}}
	}
	opts.ProtectNew = f.way == Inherited
	if f.way == Policy {
		opts.Choose = f.terminationPolicy()
	}
	return opts
}

// observe starts and ends the workers as the group does their instances.
func (f *fleet) observe(event fake.Event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch w := f.workers[event.State.ID]; {
	case event.Kind == fake.Launched:
		f.launched++
		w = &worker{fleet: f, instance: event.Instance, chance: rand.New(rand.NewPCG(f.Seed, f.launched))}
		ctx, powerOff := context.WithCancel(f.ctx)
		f.workers[event.State.ID], w.powerOff = w, powerOff
		f.running.Go(func() { w.run(ctx) })
	case event.Kind == fake.PowerChanged && event.State.Power == fake.Gone:
		w.powerOff()
		f.noteGone(w, event.State.Cause)
	case event.Kind == fake.ProtectionChanged && !event.State.Protected:
		f.noteIdleProtected(w)
	case event.Kind == fake.HookExpired:
		f.tally.HooksExpired++
	}
}

func (f *fleet) worker(id string) *worker {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.workers[id]
}
