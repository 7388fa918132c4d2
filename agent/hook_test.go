package agent_test

import (
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/sim"
)

func TestThreeHourJobOutlivesAScaleInOnHeartbeats(t *testing.T) {
	tell(t, func(s *story) {
		s.slowPolls()
		flush := s.step("logs", drain.Flush, &sim.Step{Length: time.Second})
		s.start()
		job := s.job(3 * time.Hour)
		s.ForceTerminate()
		s.pass(3*time.Hour + time.Minute)
		s.expectFate(job, sim.Finished)
		action := s.Action("lastcall")
		s.expect(action.Completed && action.Result == "CONTINUE", "the hook to be completed")
		s.expect(action.Closed.Equal(flush.Runs()[0].Ended), "completion the moment that the work is done")
		s.expect(len(flush.Runs()) == 1 && s.Count(complete) == 1, "one drain and one completion")
	})
}

func TestSpotNoticeFortyMinutesIntoAScaleInEndsTheDrainInTime(t *testing.T) {
	tell(t, func(s *story) {
		flush := s.step("logs", drain.Flush, &sim.Step{Length: 10 * time.Second})
		s.start()
		job := s.run(&sim.Job{Length: 3 * time.Hour, Stubborn: true})
		s.ForceTerminate()
		s.pass(40 * time.Minute)
		s.expectWorking(job)
		deadline := s.spot(2 * time.Minute)
		s.pass(2 * time.Minute)
		s.expectFate(job, sim.Stopped)
		s.expect(flush.Runs()[0].Completed && s.report().Ended.Before(deadline), "the logs to be shipped in time")
		s.expect(s.Action("lastcall").Completed, "the hook to be completed")
	})
}

func TestStopWaitsUntilTheGroupHasDrainedItsBalancers(t *testing.T) {
	tellIn(t, fake.GroupOptions{Hooks: []fake.Hook{ourHook}, IMDSLead: 2 * time.Second, BalancerDrain: 5 * time.Minute}, func(s *story) {
		cordon, stop := s.step("queue", drain.Cordon, &sim.Step{}), s.step("web", drain.Stop, &sim.Step{})
		s.start()
		s.ScaleIn()
		s.pass(5 * time.Minute)
		s.expect(len(cordon.Runs()) == 1 && len(stop.Runs()) == 0, "cordon at once, and no stop yet")
		s.expect(strings.Contains(s.status().WaitingFor, "load balancers"), "the status to say why")
		s.pass(20 * time.Second)
		s.expect(len(stop.Runs()) == 1 && s.Action("lastcall").Completed, "stop and completion once the hook is open")
	})
}

func TestSpotDrainNeverWaitsForAHook(t *testing.T) {
	tellIn(t, fake.GroupOptions{Hooks: []fake.Hook{ourHook}, BalancerDrain: time.Minute}, func(s *story) {
		s.start()
		s.ScaleIn()
		s.spot(2 * time.Minute)
		s.pass(moment)
		s.expectState(api.Drained)
		s.pass(80 * time.Second)
		s.expect(s.Action("lastcall").Completed, "the hook to be completed when it opens")
	})
}

func TestHookIsServedWhileItsStateCannotBeRead(t *testing.T) {
	tellIn(t, fake.GroupOptions{Hooks: []fake.Hook{ourHook}, BalancerDrain: time.Minute}, func(s *story) {
		s.start()
		job := s.job(20 * time.Minute)
		s.cloud.Inject(fake.Fault{On: describe, Kind: fake.Throttle})
		s.cloud.Inject(fake.Fault{On: "DescribeLifecycleHooks", Kind: fake.Throttle})
		s.ForceTerminate()
		s.pass(20 * time.Minute)
		s.expectFate(job, sim.Finished)
		s.expect(s.Action("lastcall").Completed, "the hook to be completed")
	})
}

func TestStopWaitsOnlyTheBudgetIfAWSCannotBeAsked(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		s.cloud.Inject(fake.Fault{On: "aws", Kind: fake.Hang})
		s.ScaleIn()
		s.pass(2 * time.Minute)
		s.expectState(api.Draining)
		s.pass(moment)
		s.expectState(api.Drained)
	})
}

func TestHeartbeatsSurviveHalfOfAllCallsBeingThrottled(t *testing.T) {
	tellIn(t, fake.GroupOptions{Hooks: []fake.Hook{{Name: "lastcall", Heartbeat: 30 * time.Second}}}, func(s *story) {
		s.slowPolls()
		s.start()
		job := s.job(45 * time.Minute)
		s.cloud.Inject(fake.Fault{On: "autoscaling", Kind: fake.Throttle, Fraction: 0.5})
		s.ForceTerminate()
		s.pass(46 * time.Minute)
		s.expectFate(job, sim.Finished)
		s.expect(s.Action("lastcall").Completed, "the hook to be completed")
	})
}

func TestLastStepsRunBeforeTheHooksGlobalTimeout(t *testing.T) {
	tellIn(t, fake.GroupOptions{Hooks: []fake.Hook{{Name: "lastcall", Heartbeat: 30 * time.Second}}}, func(s *story) {
		s.Config.IMDS.Interval = 2 * time.Second
		flush := s.step("logs", drain.Flush, &sim.Step{Length: 10 * time.Second})
		s.start()
		job := s.job(3 * time.Hour)
		s.ForceTerminate()
		s.pass(49 * time.Minute)
		s.expectWorking(job)
		s.pass(time.Minute)
		s.expect(flush.Runs()[0].Completed && s.Action("lastcall").Completed, "the logs and the completion before the cap")
	})
}

func TestOnlyOurHookIsTouchedAndALostAnswerEndsQuietly(t *testing.T) {
	tellIn(t, fake.GroupOptions{Hooks: []fake.Hook{{Name: "theirs"}, ourHook}}, func(s *story) {
		s.slowPolls()
		s.start()
		s.job(time.Minute)
		s.cloud.Inject(fake.Fault{On: complete, Kind: fake.LoseAnswer, Times: 1})
		s.ForceTerminate()
		s.pass(10 * time.Minute)
		theirs := s.Action("theirs")
		s.expect(s.Action("lastcall").Completed && theirs.Open() && len(theirs.Heartbeats) == 0, "only ours to be touched")
		completions, spare := s.Count(complete), s.Count(describe)-s.Count(heartbeat)
		s.pass(10 * time.Minute)
		s.expect(s.Count(complete) == completions && s.Count(describe)-s.Count(heartbeat) >= spare, "no more than a heartbeat with each re-read")
		s.expect(len(s.status().Problems) == 0, "no problem")
	})
}

func TestGroupWithoutOurHookIsWarnedAndStillDrains(t *testing.T) {
	tellIn(t, fake.GroupOptions{Hooks: []fake.Hook{{Name: "theirs"}}}, func(s *story) {
		s.start()
		s.pass(time.Second)
		s.expect(strings.Contains(s.problem("hook_missing"), "put-lifecycle-hook"), "the command that adds it")
		job := s.job(forever)
		s.ForceTerminate()
		s.pass(10 * time.Minute)
		s.expectWorking(job)
		s.drain(api.DrainRequest{Reason: drain.Shutdown})
		s.pass(2 * time.Minute)
		s.expectFate(job, sim.Stopped)
		s.expect(s.Count(heartbeat)+s.Count(complete) == 0, "no call for a hook")
	})
}

func TestHookIsCompletedOnAnInstanceThatHadAlreadyDrained(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		s.drain(api.DrainRequest{})
		s.ScaleIn()
		s.pass(moment)
		s.expect(s.Action("lastcall").Completed, "the hook to be completed")
		_, err := s.Daemon().Resume()
		s.expect(api.Refused(err, api.CodeConflict), "no way back")
	})
}

func TestTargetStateThatStaysMissingIsAskedOfTheAPI(t *testing.T) {
	tell(t, func(s *story) {
		s.Override(targetPath, 404, "")
		s.start()
		s.expect(s.job(0).Result().Grant.Protected, "a protected job")
		s.pass(10 * time.Minute)
		s.expect(s.Count(describe) >= 8 && s.Count(describe) <= 12, "about one look-up a minute")
		s.ScaleIn()
		s.pass(76 * time.Second)
		s.expect(s.Action("lastcall").Completed, "the hook to be completed")
	})
}

func TestWarmPoolRoundTrips(t *testing.T) {
	pool := fake.GroupOptions{Hooks: []fake.Hook{ourHook}, WarmPool: fake.WarmedRunning, Reuse: true}
	tellOf(t, func(c *fake.Cloud) *fake.Instance { return c.AddGroup(pool).Launch(fake.InstanceOptions{Warm: true}) }, func(s *story) {
		runner := s.step("runner", drain.Stop, &sim.Step{})
		s.start()
		s.expectState(api.Waiting)
		s.expectRefused(s.job(0), api.CodeNotTaking)
		for trip := 1; trip <= 2; trip++ {
			s.ReturnToService()
			s.pass(5 * time.Second)
			s.expect(!runner.Taken() && s.job(time.Minute).Result().Grant.Protected, "a full return to service")
			s.ScaleIn()
			s.pass(3 * time.Minute)
			s.expectState(api.Drained)
			s.expect(s.State().Lifecycle == fake.WarmedRunning && len(runner.Runs()) == trip && s.Count(complete) == trip, "one drain a trip")
			s.PowerOff()
			s.start()
			s.expectState(api.Drained)
		}
	})
}

func TestHookIsCompletedAfterATripThatTheDaemonMissed(t *testing.T) {
	pool := fake.GroupOptions{Hooks: []fake.Hook{ourHook}, WarmPool: fake.WarmedStopped, Reuse: true}
	tellOf(t, func(c *fake.Cloud) *fake.Instance { return c.AddGroup(pool).Launch(fake.InstanceOptions{Warm: true}) }, func(s *story) {
		s.start()
		for trip := 1; trip <= 2; trip++ {
			s.pass(time.Minute)
			s.PowerOff()
			s.ReturnToService()
			s.pass(20 * time.Second)
			s.ScaleIn()
			s.start()
			s.expect(s.Action("lastcall").Completed && s.Count(complete) == trip, "the hook to be completed")
		}
	})
}

func TestLaunchHookWithOurNameIsNotOurs(t *testing.T) {
	pool := fake.GroupOptions{Hooks: []fake.Hook{{Name: "theirs"}}, WarmPool: fake.WarmedRunning, Reuse: true}
	tellIn(t, pool, func(s *story) {
		s.Group().SetHooks(fake.Hook{Name: "theirs"}, fake.Hook{Name: "lastcall", Launch: true})
		s.start()
		s.ScaleIn()
		s.pass(time.Minute)
		s.expectState(api.Drained)
		s.expect(s.Count(heartbeat)+s.Count(complete) == 0, "no call for a hook")
	})
}

func TestLengthenedHookGivesTheJobItsTime(t *testing.T) {
	tellIn(t, fake.GroupOptions{Hooks: []fake.Hook{{Name: "lastcall", Heartbeat: 30 * time.Second}}}, func(s *story) {
		s.slowPolls()
		s.start()
		s.Group().SetHooks(fake.Hook{Name: "lastcall", Heartbeat: 30 * time.Minute})
		s.cloud.Inject(fake.Fault{On: "DescribeLifecycleHooks", Kind: fake.Delay, Delay: 20 * time.Millisecond})
		job := s.job(time.Hour)
		s.ForceTerminate()
		s.pass(61 * time.Minute)
		s.expectFate(job, sim.Finished)
	})
}

func TestRestartKeepsWaitingForTheBalancers(t *testing.T) {
	tellIn(t, fake.GroupOptions{Hooks: []fake.Hook{ourHook}, BalancerDrain: 5 * time.Minute}, func(s *story) {
		stop := s.step("web", drain.Stop, &sim.Step{})
		s.start()
		s.cloud.Inject(fake.Fault{On: describe, Kind: fake.Delay, Delay: 50 * time.Millisecond})
		s.ScaleIn()
		s.pass(3 * time.Minute)
		s.expect(len(stop.Runs()) == 0, "no stop before the restart")
		s.Restart()
		s.pass(time.Second)
		s.expect(len(stop.Runs()) == 0, "no stop after the restart")
	})
}

func TestScaleInWithoutOurHookAsksSparingly(t *testing.T) {
	tellIn(t, fake.GroupOptions{BalancerDrain: 5 * time.Minute}, func(s *story) {
		s.start()
		s.ScaleIn()
		s.pass(5 * time.Minute)
		if n := s.Count(describe); n > 60 {
			s.Fatalf("%d look-ups", n)
		}
	})
}

func TestClosedHookGetsNoMoreHeartbeats(t *testing.T) {
	tellIn(t, fake.GroupOptions{Hooks: []fake.Hook{{Name: "theirs"}, {Name: "lastcall", Heartbeat: time.Minute}}}, func(s *story) {
		s.slowPolls()
		s.start()
		s.job(forever)
		s.ForceTerminate()
		s.pass(time.Minute)
		s.CompleteHook("lastcall", "CONTINUE")
		s.pass(5 * time.Minute)
		before := s.Count("aws")
		s.pass(10 * time.Minute)
		if n := s.Count("aws") - before; n > 20 {
			s.Fatalf("%d calls in ten minutes", n)
		}
	})
}

func TestDepartureSeenLateKeepsTheHooksDeadline(t *testing.T) {
	tellIn(t, fake.GroupOptions{Hooks: []fake.Hook{{Name: "lastcall", Heartbeat: 5 * time.Minute, Global: 20 * time.Minute}}}, func(s *story) {
		logs := s.step("logs", drain.Flush, &sim.Step{Length: time.Second})
		s.start()
		s.job(forever)
		s.Stop()
		s.ForceTerminate()
		s.pass(time.Minute)
		s.start()
		s.pass(19 * time.Minute)
		s.expect(len(logs.Runs()) == 1, "the logs before the global timeout")
	})
}
