package agent_test

import (
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/sim"
)

func TestOnlyARealNoticeStartsADrain(t *testing.T) {
	tell(t, func(s *story) {
		s.Config.Rebalance.Action = config.RebalancePause
		s.Config.IMDS.Interval = 10 * time.Millisecond
		s.start()
		for _, path := range []string{spotPath, targetPath, "events/recommendations/rebalance", "events/maintenance/scheduled"} {
			for body, status := range map[string]int{
				"": 200, "<html>Not Found</html>": 404, "{}": 200, "null": 200, "[{}]": 200, `{"action":"none"}`: 200, "Terminated!": 200,
				"Terminated": 500, `{"action":"terminate"}`: 401, `{"action":"terminate","time":"1999-01-01T00:00:00Z"}`: 200,
			} {
				undo := s.Override(path, status, body)
				s.pass(1300 * time.Millisecond)
				undo()
			}
		}
		s.expect(s.published(api.EventNotice) == 0 && s.published(api.EventState) == 1, "no notice and no change of state")
	})
}

func TestIMDSOutageIsOneProblemAndTheNoticeIsSeenOnRecovery(t *testing.T) {
	for _, kind := range []fake.FaultKind{fake.ServerError, fake.Throttle, fake.Reset, fake.Hang} {
		for _, from := range []string{"boot", "later"} {
			t.Run(string(kind)+" from "+from, func(t *testing.T) {
				tell(t, func(s *story) {
					if from == "later" {
						s.start()
					}
					mend := s.cloud.Inject(fake.Fault{On: "imds", Kind: kind})
					if from == "boot" {
						s.start()
					}
					s.pass(time.Minute + 100*time.Millisecond)
					s.expect(s.problem("imds") != "" && s.published(api.EventProblem) == 1, "one problem")
					s.spot(2 * time.Minute)
					mend()
					s.pass(moment)
					s.expectState(api.Drained)
					s.pass(3 * time.Second)
					s.expect(s.problem("imds") == "", "the problem to clear")
				})
			})
		}
	}
}

func TestRefusedTokenIsReplacedWithinThePoll(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		s.InvalidateTokens()
		s.spot(2 * time.Minute)
		s.pass(500 * time.Millisecond)
		s.expectState(api.Drained)
	})
}

func TestPathThatHangsDelaysNoOther(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		s.cloud.Inject(fake.Fault{On: targetPath, Kind: fake.Hang})
		s.pass(time.Second)
		s.spot(2 * time.Minute)
		s.pass(500 * time.Millisecond)
		s.expectState(api.Drained)
	})
}

func TestSilentTokenRequestNamesTheHopLimit(t *testing.T) {
	tell(t, func(s *story) {
		s.cloud.Inject(fake.Fault{On: "token", Kind: fake.Hang})
		s.start()
		s.pass(5 * time.Second)
		s.expect(strings.Contains(s.problem("imds"), "hop limit"), "the likely cause")
	})
}

func TestOnDemandInstanceSkipsTheSpotPaths(t *testing.T) {
	tellOf(t, func(c *fake.Cloud) *fake.Instance { return c.AddInstance(fake.InstanceOptions{OnDemand: true}) }, func(s *story) {
		s.start()
		s.pass(time.Minute)
		s.expectCalls(spotPath, 0)
		s.expectCalls("events/recommendations/rebalance", 0)
	})
}

func TestUnreadableSpotTimeCountsFromTheLastPollThatFoundNone(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		s.pass(time.Second)
		deadline := time.Now().Add(2 * time.Minute)
		mend := s.cloud.Inject(fake.Fault{On: spotPath, Kind: fake.ServerError})
		s.pass(20 * time.Second)
		s.Override(spotPath, 200, `{"action":"terminate","time":"soon"}`)
		mend()
		s.pass(moment)
		s.expectAt("the deadline", s.status().Deadline, deadline)
	})
}

func TestSpotDeadlineIsRightOnAClockThatIsWrong(t *testing.T) {
	for _, skew := range []time.Duration{-time.Hour, -90 * time.Second, 90 * time.Second} {
		t.Run(skew.String(), func(t *testing.T) {
			tell(t, func(s *story) {
				s.cloud.SetClockSkew(skew)
				s.start()
				deadline := s.spot(100 * time.Second)
				s.pass(moment)
				s.expectAt("the deadline", s.status().Deadline, deadline)
			})
		})
	}
}

func TestHibernationOnlyCordons(t *testing.T) {
	tell(t, func(s *story) {
		dns, web := s.step("dns", drain.Cordon, &sim.Step{}), s.step("web", drain.Stop, &sim.Step{})
		s.Config.Drain.MaxWait = time.Minute
		s.start()
		job := s.job(forever)
		s.ShowSpotNotice(fake.SpotHibernate, 0)
		s.pass(3 * time.Minute)
		s.expect(dns.Taken() && !web.Taken() && len(heard(job, api.EventNotice)) == 1, "cordon, and a job that is told")
		s.expectWorking(job)

		s.spot(2 * time.Minute)
		s.pass(time.Minute)
		s.expect(web.Taken() && len(dns.Runs()) == 1, "a later notice to take the same drain further")
	})
}

func TestMaintenanceDrainsAheadOfTheEventAndFollowsIt(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		job := s.job(forever)
		event := s.ScheduleMaintenance("instance-stop", 15*time.Minute)
		start := time.Now().Add(15 * time.Minute)
		s.pass(5*time.Minute - time.Second)
		s.expectState(api.Serving)
		s.pass(time.Second)
		s.expectAt("the deadline", s.status().Deadline, start)

		event.Move(12 * time.Minute)
		s.pass(time.Minute)
		s.expectState(api.Serving)
		s.pass(time.Minute)
		s.expectState(api.Draining)
		event.Cancel()
		s.pass(time.Minute)
		s.expectState(api.Serving)
		s.expectWorking(job)
	})
}

func TestCancelledMaintenanceTakesItsDeadlineOutOfAManualDrain(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		job := s.job(forever)
		s.drain(api.DrainRequest{})
		event := s.ScheduleMaintenance("system-reboot", 5*time.Minute)
		s.pass(time.Minute)
		event.Cancel()
		s.pass(5 * time.Minute)
		s.expectWorking(job)
		s.expect(s.status().Reason == drain.Manual && s.status().Deadline.IsZero(), "the manual drain alone")
	})
}

func TestNoStateIsAnnouncedBeforeIMDSHasAnswered(t *testing.T) {
	pool := fake.GroupOptions{WarmPool: fake.WarmedRunning}
	tellOf(t, func(c *fake.Cloud) *fake.Instance { return c.AddGroup(pool).Launch(fake.InstanceOptions{Warm: true}) }, func(s *story) {
		mend := s.cloud.Inject(fake.Fault{On: "imds", Kind: fake.Reset})
		s.start()
		stream, _ := s.Daemon().Follow()
		s.pass(time.Minute + 100*time.Millisecond)
		mend()
		for event := range stream.Events() {
			if event.Type == api.EventState {
				s.expect(event.State == api.Waiting, "the first state to be the true one")
				return
			}
		}
	})
}
