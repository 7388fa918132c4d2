package agent_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/sim"
)

// The stories here are of troubles that fleets meet in the field.

func TestSlowIMDSStillShowsItsNotice(t *testing.T) {
	for _, delay := range []time.Duration{700 * time.Millisecond, 3 * time.Second} {
		t.Run(delay.String(), func(t *testing.T) {
			tell(t, func(s *story) {
				s.cloud.Inject(fake.Fault{On: "imds", Kind: fake.DelayAnswer, Delay: delay})
				s.start()
				s.pass(time.Minute)
				s.spot(2 * time.Minute)
				s.pass(2*delay + moment)
				s.expectState(api.Drained)
			})
		})
	}
}

func TestNoticesShownForHundredsOfPollsMakeOneDrain(t *testing.T) {
	tellIn(t, fake.GroupOptions{Hooks: []fake.Hook{ourHook, {Name: "theirs"}}}, func(s *story) {
		steps := []*sim.Step{s.step("dns", drain.Cordon, &sim.Step{}), s.step("web", drain.Stop, &sim.Step{}), s.step("logs", drain.Flush, &sim.Step{})}
		s.start()
		s.job(30 * time.Second)
		s.ForceTerminate()
		s.pass(10 * time.Second)
		s.Rebalance()
		s.spot(2 * time.Minute)
		s.cloud.Inject(fake.Fault{On: "imds", Kind: fake.ServerError, Fraction: 0.2}) // each recovery shows them anew
		s.pass(5 * time.Minute)
		for _, step := range steps {
			s.expect(len(step.Runs()) == 1, "each step to run once")
		}
		s.expect(s.Count(targetPath) > 200 && s.published(api.EventDrained) == 1, "one drain")
		s.expectCalls(complete, 1)
	})
}

func TestSpotStopDrainsLikeATermination(t *testing.T) {
	tell(t, func(s *story) {
		web := s.step("web", drain.Stop, &sim.Step{})
		s.start()
		job := s.job(forever)
		s.ShowSpotNotice(fake.SpotStop, 2*time.Minute)
		s.pass(2 * time.Minute)
		s.expectFate(job, sim.Stopped)
		status := s.status()
		s.expect(web.Taken() && status.Reason == drain.Spot && len(status.CutOff) == 1, "a whole drain, and a status that says whom it cut off and why")
	})
}

func TestSpotNoticeAfterAHintStillDrains(t *testing.T) {
	for _, action := range []config.RebalanceAction{config.RebalanceAuto, config.RebalancePause, config.RebalanceReplace} {
		t.Run(string(action), func(t *testing.T) {
			tellOf(t, (*fake.Cloud).Standard, func(s *story) {
				s.Config.Rebalance.Action = action
				web := s.step("web", drain.Stop, &sim.Step{})
				s.start()
				s.Rebalance()
				s.pass(time.Minute)
				s.expect(!web.Taken(), "a new instance to stay")
				s.spot(2 * time.Minute)
				s.pass(moment)
				s.expect(web.Taken() && s.status().Reason == drain.Spot, "the whole drain")
			})
		})
	}
}

func TestThrottledProtectionCostsABoundedWaitAndLeavesNoTrace(t *testing.T) {
	tell(t, func(s *story) {
		s.slowPolls()
		s.start()
		relent := s.cloud.Inject(fake.Fault{On: "autoscaling", Kind: fake.Throttle})
		for range 20 {
			job := s.job(time.Minute)
			s.pass(s.Config.Protection.Timeout)
			s.expect(strings.Contains(s.expectRefused(job, api.CodeUnprotected), "Throttling"), "the cause")
		}
		relent()
		job := s.job(time.Minute)
		s.pass(5 * time.Second)
		s.expect(job.Result().Grant.Protected && len(s.status().Problems) == 0, "the next job to be protected")
	})
}

func TestDrainEndsASteadyStreamOfJobsAndLetsARefreshGoOn(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		var last *sim.Job
		for range 5 {
			last = s.job(45 * time.Second)
			s.pass(30 * time.Second)
		}
		s.Group().Refresh(fake.RefreshWait)
		s.drain(api.DrainRequest{})
		s.expectRefused(s.job(0), api.CodeNotTaking)
		s.expectProtected(true)
		s.pass(15*time.Second + 2*moment)
		s.expectFate(last, sim.Finished)
		s.expect(s.Action("lastcall").Completed, "the refresh to take the instance, with no linger")
	})
}

func TestCompletionToldThatAnOpenHookIsNotOpenIsRepeated(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		s.cloud.Inject(fake.Fault{On: complete, Kind: fake.NoAction, Times: 3})
		s.ScaleIn()
		s.pass(10 * time.Second)
		s.expect(s.Action("lastcall").Completed, "the hook to be completed")
		s.expectCalls(complete, 4)
	})
}

func TestHookThatSomeoneElseCompletedIsLeftAloneQuietly(t *testing.T) {
	tellIn(t, fake.GroupOptions{Hooks: []fake.Hook{ourHook}, ShutdownDelay: time.Hour}, func(s *story) {
		s.slowPolls()
		s.start()
		s.job(10 * time.Minute)
		s.ForceTerminate()
		s.pass(time.Minute)
		s.CompleteHook("lastcall", "CONTINUE")
		s.pass(2 * time.Minute)
		calls := s.Count(heartbeat) + s.Count(describe)
		s.pass(10 * time.Minute)
		s.expect(s.Count(heartbeat)+s.Count(describe)+s.Count(complete) == calls && s.published(api.EventProblem) == 0, "no more calls, and no problem")
	})
}

func TestHookThatCapsJobsAtFiftyMinutesIsWarnedOfAtTheStart(t *testing.T) {
	tellIn(t, fake.GroupOptions{Hooks: []fake.Hook{{Name: "lastcall", Heartbeat: 30 * time.Second}}}, func(s *story) {
		core, log := observer.New(zap.WarnLevel)
		s.Log = zap.New(core)
		s.start()
		s.pass(time.Second)
		s.expect(log.FilterMessageSnippet("only 50m0s").Len() == 1, "a warning")
	})
}

func TestFailedAndHungStepsCostNeitherLaterStepsNorTheHook(t *testing.T) {
	tell(t, func(s *story) {
		s.step("broken", drain.Cordon, &sim.Step{Fails: errors.New("broken")})
		s.step("hung", drain.Stop, &sim.Step{Length: forever, Stubborn: true})
		s.lastSpec().Timeout = drain.DefaultTimeout
		flush := s.step("logs", drain.Flush, &sim.Step{})
		s.start()
		s.ScaleIn()
		s.pass(drain.DefaultTimeout + 10*time.Second)
		s.expect(s.stepReport("broken").Status == api.StepFailed && s.stepReport("hung").Status == api.StepCutOff, "both in the report")
		s.expect(flush.Runs()[0].Completed && s.Action("lastcall").Completed, "the logs and the completion")
	})
}

func TestHookWaitsForAWorkerThatIsSlowToExit(t *testing.T) {
	tell(t, func(s *story) {
		s.step("worker", drain.Stop, &sim.Step{Length: 40 * time.Second})
		s.start()
		s.ScaleIn()
		s.pass(40 * time.Second)
		s.expectCalls(complete, 0)
		s.pass(moment)
		s.expect(s.Action("lastcall").Completed, "the hook to be completed")
	})
}

func TestJobsAndTheHookAreServedOnAClockThatIsAnHourOff(t *testing.T) {
	for _, skew := range []time.Duration{-time.Hour, time.Hour} {
		t.Run(skew.String(), func(t *testing.T) {
			tell(t, func(s *story) {
				s.slowPolls()
				s.cloud.SetClockSkew(skew)
				s.start()
				job := s.job(10 * time.Minute)
				s.pass(10 * time.Second)
				s.expectProtected(true)
				s.ForceTerminate()
				s.pass(time.Minute)
				s.cloud.SetClockSkew(0) // the clock is set right
				s.pass(10 * time.Minute)
				s.expectFate(job, sim.Finished)
				s.expect(s.Action("lastcall").Completed, "the hook to be completed")
			})
		})
	}
}
