package fleet

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/internal/when"
	"github.com/lastcalld/lastcall/test/sim"
)

// Instances come up at random within bootSpread, from soonestBoot after their launch.
const (
	soonestBoot = 20 * time.Second
	bootSpread  = time.Minute
)

// afterRefusal is how lastcall consume waits before it risks another message.
var afterRefusal = when.Backoff{First: 2 * time.Second, Limit: time.Minute}

// A worker is an instance that takes jobs from the queue, one at a time.
type worker struct {
	*fleet
	instance *fake.Instance
	chance   *rand.Rand
	powerOff context.CancelFunc
	hinted   atomic.Bool
	node     atomic.Pointer[sim.Node] // nil unless an agent runs

	// These belong to fleet.mu.
	worked    bool
	idleSince time.Time // zero while it has a job, granted or not
}

// An outcome is what became of one try at a job.
type outcome int

const (
	finished    outcome = iota
	cutOff              // after it had started
	unprotected         // refused, as protection was not confirmed
	turnedAway          // refused, as the instance is paused or leaving
)

func (w *worker) run(ctx context.Context) {
	if !when.Sleep(ctx, soonestBoot+w.upTo(bootSpread)) {
		return
	}
	if w.way.HasAgent() {
		defer w.startAgent().PowerOff()
	}
	for refusals := 0; ctx.Err() == nil; {
		if summary, ok := w.summary(); ok && summary.State != api.Serving {
			when.Sleep(ctx, lookEvery)
			continue
		}
		j, ok := w.queue.receive(ctx)
		if !ok {
			return
		}
		result := w.try(ctx, j)
		if result == finished {
			refusals = 0
			continue
		}
		refusals++
		when.Sleep(ctx, afterRefusal.Wait(refusals, w.chance.Float64()))
		if node := w.node.Load(); node != nil && result == unprotected {
			awaitConsumersHold(ctx, node)
		}
	}
}

// awaitConsumersHold does as lastcall consume does after a refusal. It asks every second
// for a consumer's hold, which the daemon grants once protection works.
func awaitConsumersHold(ctx context.Context, node *sim.Node) {
	for asking := ctx.Err() == nil; asking; {
		hold := node.Run(&sim.Job{ID: "consumer", Request: api.JobRequest{Consumer: true}})
		keep := context.AfterFunc(ctx, hold.Kill)
		asking = api.Refused(hold.Wait().Refusal, api.CodeUnprotected) && when.Sleep(ctx, time.Second)
		keep()
	}
}

func (w *worker) try(ctx context.Context, j job) outcome {
	asked := time.Now()
	w.noteAsked(w)
	result := w.work(ctx, j.length, func() { w.noteGranted(w, time.Since(asked)) })
	w.noteOutcome(w, result)
	if result == finished {
		w.queue.finish(j)
	} else {
		w.queue.giveBack(j)
	}
	if w.way == Toggling && result == finished {
		w.toggle(ctx, false)
	}
	return result
}

// work asks for the job in the fleet's way, and does it if it is granted.
func (w *worker) work(ctx context.Context, length time.Duration, granted func()) outcome {
	if node := w.node.Load(); node != nil {
		return runJob(ctx, node, length, granted)
	}
	if w.way == Toggling {
		if refusal, ok := w.toggle(ctx, true); !ok {
			return refusal
		}
	}
	granted()
	if !when.Sleep(ctx, length) {
		return cutOff
	}
	return finished
}

func (w *worker) upTo(d time.Duration) time.Duration {
	return time.Duration(w.chance.Int64N(int64(d)))
}
