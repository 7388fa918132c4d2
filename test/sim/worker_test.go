package sim_test

import (
	"context"
	"slices"
	"time"

	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/internal/when"
	"github.com/lastcalld/lastcall/test/sim"
)

var launchHook = fake.Hook{Name: "lastcall-launch", Launch: true, Heartbeat: 5 * time.Minute, DefaultResult: "CONTINUE"}

type workerPlan struct {
	Lag    time.Duration // of its probes' answers
	Warmup time.Duration // from a boot or a restore until it is ready
}

// A worker knows nothing of lastcall. A step tells it to take no more work, and the
// daemon sees it only through a busy probe and a ready probe.
type worker struct {
	sim.Quieter
	world *world

	// These belong to world.mu.
	quieted  time.Time
	lastWork span
}

func (w *world) addWorker() {
	w.worker = &worker{Quieter: sim.Quieter{Step: &sim.Step{}, Winding: time.Second}, world: w}
	w.Config.Steps = append(w.Config.Steps, drain.Spec{Name: "worker", Type: drain.Type{Name: "sim"}, Phase: drain.Cordon, Step: w.worker})
	w.AddProbe(agent.Probe{Kind: agent.BusyProbe, Name: "work"}, pollInterval, w.Worker.Lag, func() (bool, error) { return w.probedWork(), nil })
	w.AddProbe(agent.Probe{Kind: agent.ReadyProbe, Name: "health"}, pollInterval, w.Worker.Lag, func() (bool, error) { return w.ready(), nil })
}

// Quiet lets the worker take work up to its last moment.
func (k *worker) Quiet(ctx context.Context, env *drain.Env) (bool, error) {
	defer k.world.locked(func() { k.quieted = time.Now() })
	return k.Quieter.Quiet(ctx, env)
}

// started returns when the worker's process last did.
func (k *worker) started() time.Time {
	return slices.MaxFunc(append(k.Restored(), k.world.Booted()), time.Time.Compare)
}

func (w *world) ready() bool {
	return w.worker == nil || time.Since(w.worker.started()) >= w.Worker.Warmup
}

func (w *world) probedWork() (busy bool) {
	if k := w.worker; k != nil {
		started := k.started()
		w.locked(func() { busy = !k.lastWork.from.Before(started) && time.Now().Before(k.lastWork.to) })
	}
	return busy
}

// probedWorkGoesOn reports whether there is such work, and no deadline has given up on it.
func (w *world) probedWorkGoesOn() bool { return w.probedWork() && !w.outOfTime(time.Now()) }

func (w *world) startProbedWork(length time.Duration) {
	k, now := w.worker, time.Now()
	if k == nil || w.State().Lifecycle == fake.WarmedRunning {
		return
	}
	started := k.started()
	w.locked(func() {
		if k.quieted.Before(started) {
			k.lastWork = span{now, when.Latest(k.lastWork.to, now.Add(length))}
		}
	})
	w.later(15*time.Second, func() {
		var settled bool
		w.locked(func() { settled = w.moved.Before(now) && k.lastWork.from.Equal(now) })
		if settled && w.probedWorkGoesOn() && w.State().Lifecycle == fake.InService && !w.disturbedSince(now.Add(-reread)) && !w.clearedLately() {
			w.require(1, w.Protected(), "work that a probe shows was not protected")
		}
	})
}

func (w *world) judgeLaunch(event fake.Event) {
	switch event.Kind {
	case fake.HookHeartbeat:
		w.require(3, false, "the launch hook got a heartbeat")
	case fake.HookCompleted:
		w.require(3, w.ready() || w.lateCalls(), "the launch hook was completed before the worker was ready")
	case fake.HookExpired:
		// A drain keeps the worker down, and so does work from before it.
		since := time.Now().Add(-launchHook.Heartbeat + 10*time.Second)
		var free bool
		w.locked(func() {
			worked := slices.ContainsFunc(w.jobs, func(job *sim.Job) bool { return job.Result().Working() || job.Result().Ended.After(since) })
			free = !w.serving.IsZero() && w.serving.Before(since) && !worked && (w.worker == nil || w.worker.lastWork.to.Before(since))
		})
		w.require(3, !free || w.disturbedSince(since), "the launch hook expired")
	default:
	}
}
