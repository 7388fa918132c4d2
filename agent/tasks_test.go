package agent_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/internal/when"
	"github.com/lastcalld/lastcall/test/sim"
)

// The stories here are about the calls that the daemon makes to a step.

func TestPanicFailsOnlyItsStep(t *testing.T) {
	tellEach(t, usual, map[string]runFunc{
		"in Run": func(context.Context, *drain.Env) error { panic("a bug") },
		"in a goroutine that Run waits for": func(_ context.Context, env *drain.Env) error {
			var helpers sync.WaitGroup
			helpers.Go(func() { defer env.Recover(); panic("a bug") })
			helpers.Wait()
			return nil
		},
		"in one that was to send Run its result": func(ctx context.Context, env *drain.Env) error {
			go func() { defer env.Recover(); panic("a bug") }()
			<-ctx.Done()
			return ctx.Err()
		},
	}, func(s *story, run runFunc) {
		s.plainStep("buggy", drain.Cordon, run)
		s.step("logs", drain.Flush, &sim.Step{})
		s.start()
		s.ScaleIn()
		s.until(10*time.Second, "the hook to be completed", s.hookCompleted)
		buggy := s.stepReport("buggy")
		s.expect(buggy.Status == api.StepFailed && strings.Contains(buggy.Error, "a bug"), "a failure that names the panic")
		s.expect(s.stepReport("logs").Status == api.StepDone, "the next step to run")
	})
}

// An undoable is a step that saves a record, and whose Restore and Enter a story gives.
type undoable struct{ restore, enter runFunc }

func (undoable) Run(_ context.Context, env *drain.Env) error { return drain.Save(env, true) }

func (u undoable) Restore(ctx context.Context, env *drain.Env) error { return u.restore(ctx, env) }

func (u undoable) Enter(ctx context.Context, env *drain.Env) error { return u.enter(ctx, env) }

func nothing(context.Context, *drain.Env) error { return nil }

func TestRestoreAndEntryAreTriedAgainWhateverWentWrong(t *testing.T) {
	tellEach(t, usual, map[string]runFunc{
		"an error": func(context.Context, *drain.Env) error { return errors.New("no") },
		"a panic":  func(context.Context, *drain.Env) error { panic("a bug") },
		"a hang":   func(ctx context.Context, _ *drain.Env) error { <-ctx.Done(); return ctx.Err() },
	}, func(s *story, mishap runFunc) {
		var restores, entries atomic.Int32
		secondTime := func(calls *atomic.Int32) runFunc {
			return func(ctx context.Context, env *drain.Env) error {
				if calls.Add(1) == 1 {
					return mishap(ctx, env)
				}
				return nil
			}
		}
		s.slowPolls()
		s.ownStep("dns", drain.Cordon, undoable{secondTime(&restores), secondTime(&entries)})
		s.start()
		s.until(5*time.Minute, "a second entry", func() bool { return entries.Load() == 2 })
		s.drain(api.DrainRequest{})
		s.resume()
		s.until(5*time.Minute, "a second restore, and an entry after it", func() bool { return restores.Load() == 2 && entries.Load() == 3 })
		s.pass(10 * time.Minute)
		s.expect(restores.Load() == 2 && entries.Load() == 3 && len(s.status().Problems) == 0, "no more calls, and no problem")
	})
}

func TestEntryFollowsTheAddressAndKnowsWhatItRegistered(t *testing.T) {
	tell(t, func(s *story) {
		changes := make(chan string, 10)
		s.ownStep("dns", drain.Cordon, undoable{nothing, func(_ context.Context, env *drain.Env) error {
			before, _ := drain.Load[string](env)
			changes <- before + ">" + env.Instance.PublicIP
			return drain.Save(env, env.Instance.PublicIP)
		}})
		first := s.State().PublicIP
		s.start()
		s.pass(5 * time.Second)
		s.expect(len(changes) == 1 && <-changes == ">"+first, "an entry at the start")
		s.Restart()
		s.pass(5 * time.Second)
		s.expect(len(changes) == 1 && <-changes == first+">"+first, "another after a restart, whose config may differ")
		elastic := s.AttachElasticIP()
		s.pass(2 * time.Minute)
		s.expect(len(changes) == 1 && <-changes == first+">"+elastic, "one for the new address")
	})
}

func TestEntryForAnAddressThatIsGoneIsCalledOff(t *testing.T) {
	tell(t, func(s *story) {
		first, entered := s.State().PublicIP, make(chan string, 10)
		s.ownStep("dns", drain.Cordon, undoable{nothing, func(ctx context.Context, env *drain.Env) error {
			if env.Instance.PublicIP == first {
				<-ctx.Done()
				return ctx.Err()
			}
			entered <- env.Instance.PublicIP
			return nil
		}})
		s.start()
		s.pass(time.Second)
		elastic := s.AttachElasticIP()
		s.pass(drain.DefaultTimeout - 10*time.Second)
		s.expect(len(entered) == 1 && <-entered == elastic, "the new address to be entered before the old one's time is up")
	})
}

func TestDefaultTimeoutEndsOnlyAStepThatIsStuck(t *testing.T) {
	tellEach(t, usual, map[string]bool{"the type's": false, "the config's": true}, func(s *story, given bool) {
		s.slowPolls()
		s.plainStep("logs", drain.Flush, func(ctx context.Context, env *drain.Env) error {
			for n := 0; when.Sleep(ctx, time.Minute); n++ {
				if n < 30 {
					env.Extend(drain.DefaultTimeout)
				}
			}
			return ctx.Err()
		})
		s.lastSpec().Timeout, s.lastSpec().TimeoutGiven = drain.DefaultTimeout, given
		s.start()
		s.drain(api.DrainRequest{})
		s.pass(time.Hour)
		logs, want := s.stepReport("logs"), 32*time.Minute
		if given {
			want = drain.DefaultTimeout
		}
		s.expect(logs.Status == api.StepCutOff, "the step to be cut off")
		s.expectAt("its end", logs.Ended, logs.Started.Add(want))
	})
}

func TestProgressDoesNotTakeAStepPastTheDeadline(t *testing.T) {
	tell(t, func(s *story) {
		s.plainStep("logs", drain.Flush, func(ctx context.Context, env *drain.Env) error {
			for when.Sleep(ctx, time.Second) {
				env.Extend(drain.DefaultTimeout)
			}
			return ctx.Err()
		})
		s.lastSpec().Timeout = drain.DefaultTimeout
		s.start()
		s.spot(2 * time.Minute)
		s.pass(116 * time.Second)
		s.expectState(api.Drained)
	})
}

func TestStepsProblemShowsUntilItReturns(t *testing.T) {
	tell(t, func(s *story) {
		s.plainStep("worker", drain.Stop, func(ctx context.Context, env *drain.Env) error {
			env.Problem(errors.New("pid 42 has not exited"))
			when.Sleep(ctx, time.Minute)
			return nil
		})
		s.start()
		s.drain(api.DrainRequest{})
		s.pass(30 * time.Second)
		s.expect(strings.Contains(fmt.Sprint(s.status().Problems), "pid 42"), "the step's problem")
		s.pass(time.Minute)
		s.expect(len(s.status().Problems) == 0, "it to end with the step")
	})
}

func (s *story) follower() *sim.Follower {
	logs := &sim.Follower{Step: &sim.Step{Length: time.Second}}
	s.ownStep("logs", drain.Flush, logs)
	s.lastSpec().Type.Early = true
	return logs
}

func following(logs *sim.Follower) bool {
	running, _ := logs.Following()
	return running
}

func TestLogsShipUntilTheInstanceIsGoneAndHoldNothingBack(t *testing.T) {
	tellIn(t, fake.GroupOptions{Hooks: []fake.Hook{ourHook}, ShutdownDelay: time.Hour}, func(s *story) {
		logs := s.follower()
		s.start()
		s.spot(2 * time.Minute)
		s.pass(5 * time.Second)
		s.expectState(api.Drained)
		running, report := logs.Following()
		s.expect(running && !report.Ended.IsZero(), "the step to follow, and to know that the drain has ended")
		s.expect(report.Group == "workers" && report.Zone == s.State().Zone && report.InstanceType != "", "the report to say where it is from")

		s.ForceTerminate()
		s.until(5*time.Second, "the hook to be completed", s.hookCompleted)
		_, report = logs.Following()
		s.expect(!report.HookCompleted.IsZero(), "the step to know of that too")
		s.Restart()
		s.pass(3 * time.Minute)
		s.expect(following(logs) && len(logs.Runs()) == 1, "it to follow after a restart, and past the deadline")

		s.drain(api.DrainRequest{Reason: drain.Shutdown})
		s.expectState(api.Draining)
		s.pass(5 * time.Second)
		s.expect(s.status().State == api.Drained && len(logs.Runs()) == 2 && following(logs), "the shutdown to wait for one more flush")
	})
}

func TestLogsStopShippingInThePoolAndBackInService(t *testing.T) {
	pool := fake.GroupOptions{Hooks: []fake.Hook{ourHook}, WarmPool: fake.WarmedRunning, Reuse: true}
	tellEach(t, member(pool, fake.InstanceOptions{Age: time.Hour}), map[string]func(*story){
		"in the pool": (*story).ScaleIn, "in service": (*story).resume,
	}, func(s *story, then func(*story)) {
		logs := s.follower()
		s.start()
		s.drain(api.DrainRequest{})
		s.pass(time.Minute)
		s.expect(following(logs), "the step to follow")
		then(s)
		s.until(reread, "it to stop", func() bool { return !following(logs) })
	})
}

func TestQuietWorkerIsStoppedOnceAllIsIdle(t *testing.T) {
	tellEach(t, usual, map[string]bool{"it stays": false, "it exits": true}, func(s *story, exits bool) {
		worker := sim.Quieter{Step: &sim.Step{}, Winding: time.Minute, Exits: exits}
		s.ownStep("worker", drain.Cordon, worker)
		s.start()
		job := s.job(2 * time.Minute)
		s.drain(api.DrainRequest{})
		s.expect(worker.Taken(), "the worker to be told at the notice")
		s.pass(3 * time.Minute)
		s.expect(s.stepReport("worker").Status == api.StepDone && (len(worker.Runs()) == 0) == exits, "a stop only for a worker that stays")
		if !exits {
			s.expectAt("the stop", worker.Runs()[0].Started, job.Result().Ended)
		}
		s.resume()
		s.until(15*time.Second, "its restore", func() bool { return !worker.Taken() })
	})
}

func TestQuietWorkerHoldsCordonUntilItsCutoffAndIsThenStopped(t *testing.T) {
	tell(t, func(s *story) {
		worker := sim.Quieter{Step: &sim.Step{Length: time.Second}, Winding: forever}
		s.ownStep("worker", drain.Cordon, worker)
		unmount := s.step("unmount", drain.Stop, &sim.Step{Length: time.Second}, "worker")
		s.start()
		deadline := s.spot(2 * time.Minute)
		s.pass(2 * time.Minute)
		s.expect(len(worker.Runs()) == 1 && worker.Runs()[0].Completed, "the stop")
		s.expect(deadline.Sub(worker.Runs()[0].Started) < 25*time.Second, "the worker to have had all of cordon")
		s.expect(unmount.Runs()[0].Completed && !unmount.Runs()[0].Started.Before(worker.Runs()[0].Ended), "the next step to follow it")
	})
}

// An unheeded step cannot tell its worker to go quiet, but can stop it.
type unheeded struct{ sim.Quieter }

func (unheeded) Quiet(context.Context, *drain.Env) (bool, error) {
	return false, errors.New("no such unit")
}

func TestWorkerThatCouldNotBeQuietedIsStoppedAndItsStepFails(t *testing.T) {
	tell(t, func(s *story) {
		worker := unheeded{sim.Quieter{Step: &sim.Step{}}}
		s.ownStep("worker", drain.Cordon, worker)
		s.start()
		s.drain(api.DrainRequest{})
		s.pass(5 * time.Second)
		said := s.stepReport("worker")
		s.expect(len(worker.Runs()) == 1 && said.Status == api.StepFailed && strings.Contains(said.Error, "no such unit"), "a stop, and the cause in the report")
	})
}

func TestQuietWorkerIsRestartedOnlyWhenItsJobHasEnded(t *testing.T) {
	tell(t, func(s *story) {
		worker := sim.Quieter{Step: &sim.Step{}}
		s.ownStep("worker", drain.Cordon, worker)
		s.start()
		job := s.job(2 * time.Minute)
		s.drain(api.DrainRequest{})
		s.resume()
		s.pass(time.Minute)
		s.expect(worker.Taken(), "no restart under the job")
		job.Wait()
		s.until(5*time.Second, "the restore", func() bool { return !worker.Taken() })
	})
}

func TestRestoresWaitAMomentForAStepThatWasCalledOff(t *testing.T) {
	tell(t, func(s *story) {
		dns := s.step("dns", drain.Cordon, &sim.Step{})
		s.plainStep("web", drain.Stop, func(context.Context, *drain.Env) error {
			time.Sleep(5 * time.Second) // it may be making its change yet
			return nil
		})
		s.start()
		s.drain(api.DrainRequest{})
		s.resume()
		s.pass(4 * time.Second)
		s.expect(dns.Taken(), "no traffic while the step runs")
		s.until(3*time.Second, "the restore", func() bool { return !dns.Taken() })
	})
}
