package agent_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/cloudwatch"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/sim"
)

// The stories here are about the instance's place in its group, which IMDS and
// Auto Scaling each tell only in part.

func TestFlagThatSomeoneClearedIsSetAgain(t *testing.T) {
	tellEach(t, usual, map[string]time.Duration{"under short jobs": time.Second, "under long ones": time.Hour}, func(s *story, length time.Duration) {
		s.slowPolls()
		s.start()
		s.job(length)
		for range 3 {
			s.pass(7 * time.Second)
			s.SetProtected(false)
			s.until(reread, "protection", func() bool { return s.job(length).Result().Working() && s.Protected() })
		}
	})
}

func TestFlagFoundAtTheStartIsNotTrustedForLong(t *testing.T) {
	tellIn(t, fake.GroupOptions{ProtectNew: true}, func(s *story) {
		s.start()
		s.pass(70 * time.Second)
		s.SetProtected(false)
		s.expectWorking(s.job(time.Hour))
		s.expectProtected(true)
	})
}

func TestLookUpFromBeforeOurCallSaysNothingOfTheFlag(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		s.pass(5 * time.Second)
		s.cloud.Inject(fake.Fault{On: describe, Kind: fake.DelayAnswer, Delay: 3 * time.Second})
		s.until(reread, "a re-read", func() bool { return s.Count(describe) == 2 })
		s.job(time.Hour)
		s.pass(10 * time.Second)
		s.expect(s.published(api.EventProtection) == 1 && s.Count(setProtection) == 1, "one call, and no doubt of it")
	})
}

func TestFlagThatSomeoneSetOnAnIdleInstanceIsClearedOnceItIsOurs(t *testing.T) {
	tell(t, func(s *story) {
		s.slowPolls()
		s.start()
		s.job(0)
		s.pass(5 * time.Minute)
		s.SetProtected(true)
		s.until(reread+time.Minute, "the release", func() bool { return !s.Protected() })
	})
}

func TestGroupsRereadsStayUnderOneCallASecond(t *testing.T) {
	for _, size := range []int{1, 100, 3000} {
		t.Run(strconv.Itoa(size), func(t *testing.T) {
			tell(t, func(s *story) {
				s.Group().SetDesired(size)
				s.Config.IMDS.Interval = time.Minute
				s.CheapPolls()
				s.start()
				s.job(forever)
				s.pass(time.Hour)
				before := s.Count("aws")
				s.pass(10 * time.Hour)
				every := 10 * time.Hour / time.Duration(max(s.Count("aws")-before, 1))
				least := max(2*time.Minute, time.Duration(size)*time.Second)
				s.expect(every >= least*8/10 && every <= 2*least, "a call about every "+least.String()+", not "+every.String())
			})
		})
	}
}

func TestFirstJobCostsTwoCallsAtMost(t *testing.T) {
	for name, test := range map[string]struct {
		instance fake.InstanceOptions
		calls    int
	}{
		"plain":              {fake.InstanceOptions{}, 2},
		"with tags in IMDS":  {fake.InstanceOptions{TagsInIMDS: true}, 1},
		"launched protected": {fake.InstanceOptions{Protected: true}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			tellOf(t, member(fake.GroupOptions{Hooks: []fake.Hook{ourHook}}, test.instance), func(s *story) {
				s.cloud.SetRateLimit("autoscaling", test.calls, 0)
				s.Start()
				job := s.job(time.Hour)
				s.pass(5 * time.Second)
				s.expectWorking(job)
				s.expectProtected(true)
			})
		})
	}
}

func TestNoticeDrainsWhileTheIdentityDocumentFails(t *testing.T) {
	tellEach(t, usual, map[string]func(*story){
		"Spot":     func(s *story) { s.spot(2 * time.Minute) },
		"manual":   func(s *story) { s.drain(api.DrainRequest{}) },
		"scale-in": (*story).ForceTerminate,
	}, func(s *story, notice func(*story)) {
		s.Override("identity", 500, "")
		web := s.step("web", drain.Stop, &sim.Step{})
		s.start()
		s.expect(s.job(time.Second).Result().Grant.Protected, "a protected job")
		notice(s)
		s.pass(5 * time.Second)
		s.expect(web.Taken() && s.report().InstanceID == s.ID(), "a drain")
	})
}

func TestIdentityDocumentThatComesLateEndsNoDrain(t *testing.T) {
	tell(t, func(s *story) {
		mend := s.Override("identity", 500, "")
		web := s.step("web", drain.Stop, &sim.Step{})
		s.start()
		s.drain(api.DrainRequest{Reason: drain.Shutdown})
		mend()
		s.pass(90 * time.Second)
		s.expect(web.Taken() && len(web.Runs()) == 1 && s.problem("imds") == "", "the same drain, and no problem")
	})
}

func TestNewInstanceDoesNotServeUntilItsPlaceIsKnown(t *testing.T) {
	for name, listing := range map[string]time.Duration{"listed at once": 0, "listed late": 30 * time.Second} {
		t.Run(name, func(t *testing.T) {
			warm := fake.InstanceOptions{Warm: true, TargetDelay: 2 * time.Minute, ListingDelay: listing}
			tellOf(t, member(fake.GroupOptions{Hooks: []fake.Hook{ourHook}, WarmPool: fake.WarmedRunning}, warm), func(s *story) {
				s.cloud.Inject(fake.Fault{On: describe, Kind: fake.Delay, Delay: time.Second})
				s.start()
				s.pass(3 * time.Minute)
				states := s.eventsOf(api.EventState)
				s.expect(len(states) == 1 && states[0].State == api.Waiting, "only the state waiting to be announced")
				s.ReturnToService()
				s.pass(moment)
				s.expectState(api.Serving)
			})
		})
	}
}

func TestRootVolumeReplacementIsADrain(t *testing.T) {
	group := fake.GroupOptions{Hooks: []fake.Hook{ourHook}, ShutdownDelay: time.Minute}
	tellEach(t, member(group, fake.InstanceOptions{Age: time.Hour}), map[string]func(*story){
		"idle":                    func(s *story) { s.ReplaceRootVolume() },
		"found by a job":          func(s *story) { s.ReplaceRootVolume(); s.expectRefused(s.job(0), api.CodeNotTaking) },
		"busy":                    func(s *story) { s.job(10 * time.Minute); s.ReplaceRootVolume() },
		"while the daemon is off": func(s *story) { s.Stop(); s.ReplaceRootVolume(); s.start() },
	}, func(s *story, begin func(*story)) {
		s.slowPolls()
		logs := s.step("logs", drain.Flush, &sim.Step{})
		s.start()
		begin(s)
		s.until(11*time.Minute, "the hook to be completed", s.hookCompleted)
		s.expect(len(logs.Runs()) == 1 && s.report().Reason == drain.Lifecycle && len(s.report().Jobs.CutOff) == 0, "a whole drain first")
		s.pass(30 * time.Second)
		s.expectState(api.Drained)

		s.PowerOff()
		s.Disk.Replace()
		s.pass(time.Minute)
		s.start()
		s.expect(s.job(0).Result().Grant.Protected && len(logs.Runs()) == 1, "service from the new disk")
	})
}

func TestInstanceThatIsBackInServiceUnknownToIMDSIsRestored(t *testing.T) {
	tell(t, func(s *story) {
		s.slowPolls()
		dns := s.step("dns", drain.Cordon, &sim.Step{})
		s.start()
		s.ReplaceRootVolume()
		s.until(reread, "the hook to be completed", s.hookCompleted)
		s.until(reread, "the return to service", func() bool { return s.status().State == api.Serving && !dns.Taken() })
	})
}

func TestHookThatOpensASecondTimeIsCompleted(t *testing.T) {
	for pool, reuse := range map[string]bool{"terminating": false, "going to the pool": true} {
		t.Run(pool, func(t *testing.T) {
			group := fake.GroupOptions{Hooks: []fake.Hook{ourHook, {Name: "theirs"}}, Retain: true, Reuse: reuse}
			tellEach(t, member(group, fake.InstanceOptions{Age: time.Hour}), map[string]func(*story){
				"an hour later":        func(s *story) { s.pass(time.Hour) },
				"between two re-reads": func(*story) {},
				"after a restart":      (*story).Restart,
			}, func(s *story, meanwhile func(*story)) {
				s.slowPolls()
				s.start()
				s.ScaleIn()
				s.until(time.Minute, "the first completion", s.hookCompleted)
				s.CompleteHook("theirs", "ABANDON")
				meanwhile(s)
				s.ForceTerminate()
				s.until(reread, "the second completion", s.hookCompleted)
			})
		})
	}
}

func TestOurHookIsFoundOnTheWayToThePoolThoughTheStateIsLost(t *testing.T) {
	tellIn(t, fake.GroupOptions{Hooks: []fake.Hook{ourHook}, Reuse: true, BalancerDrain: time.Minute}, func(s *story) {
		logs := s.step("logs", drain.Flush, &sim.Step{})
		s.slowPolls()
		s.start()
		s.ScaleIn()
		s.Stop()
		s.Disk.Erase()
		s.start()
		s.until(time.Minute+reread, "the hook to be completed", s.hookCompleted)
		s.expect(len(logs.Runs()) == 1, "a drain first")
	})
}

func TestInstanceThatIsRetainedUnderAJobHoldsTheSecondHookForIt(t *testing.T) {
	tellIn(t, fake.GroupOptions{Hooks: []fake.Hook{ourHook, {Name: "theirs", Heartbeat: time.Minute}}, Retain: true}, func(s *story) {
		s.slowPolls()
		s.start()
		job := s.job(30 * time.Minute)
		s.ForceTerminate()
		s.pass(10 * time.Minute)
		s.expect(s.State().Lifecycle == fake.TerminatingRetained, "the other hook's timeout to have retained it")
		s.Group().SetHooks(ourHook)
		s.ForceTerminate()
		s.until(21*time.Minute, "the hook to be completed", s.hookCompleted)
		s.expectFate(job, sim.Finished)
	})
}

func TestAutoPausesOnlyForCapacityThatIsNewSinceTheHint(t *testing.T) {
	heavy := fake.InstanceOptions{Weight: 4, Age: time.Hour}
	for name, replaced := range map[string]bool{"no replacement": false, "a replacement": true} {
		t.Run(name, func(t *testing.T) {
			group := fake.GroupOptions{Hooks: []fake.Hook{ourHook}, CapacityRebalance: true, NoReplacements: !replaced, Template: heavy, LaunchDelay: time.Minute}
			tellOf(t, member(group, heavy), func(s *story) {
				s.Group().Launch(heavy)
				s.Group().Launch(heavy)
				s.Group().SetDesired(10)
				s.slowPolls()
				s.start()
				s.job(forever)
				s.Rebalance()
				s.pass(5 * time.Minute)
				s.Restart()
				s.pass(5 * time.Minute)
				s.expect((s.status().State == api.Paused) == replaced, "a pause only for a replacement")
			})
		})
	}
}

func TestInstanceOutOfServicePublishesNoBusyMetric(t *testing.T) {
	pool := fake.GroupOptions{Hooks: []fake.Hook{ourHook}, WarmPool: fake.WarmedRunning, Reuse: true}
	tellEach(t, member(pool, fake.InstanceOptions{Age: time.Hour}), map[string]func(*story){
		"back in the pool": (*story).ScaleIn,
		"in Standby":       (*story).EnterStandby,
	}, func(s *story, leave func(*story)) {
		const put = "PutMetricData"
		s.start()
		ctx, cancel := context.WithCancel(s.Context())
		defer cancel()
		publisher := cloudwatch.New(config.CloudWatch{Namespace: "workers", Interval: 10 * time.Second}, s.Daemon().Summary)
		go publisher.Publish(ctx, s.Session().AWS(s.cloud.Region()), func(error) {})
		s.pass(25 * time.Second)
		leave(s)
		s.pass(time.Minute)
		s.expectCalls(put, 3)
		s.ReturnToService()
		s.pass(20 * time.Second)
		s.expectCalls(put, 5)
	})
}

func TestShortHookOutlivesCallsThatHang(t *testing.T) {
	short := fake.GroupOptions{Hooks: []fake.Hook{{Name: "lastcall", Heartbeat: 30 * time.Second}}}
	tellEach(t, member(short, fake.InstanceOptions{Age: time.Hour}), map[string]string{"heartbeats": heartbeat, "all calls": "aws"}, func(s *story, calls string) {
		s.CheapPolls()
		s.start()
		job := s.job(20 * time.Minute)
		s.ForceTerminate()
		for n := range 20 { // each time at another point between two heartbeats
			s.pass(25*time.Second + time.Duration(n)*400*time.Millisecond)
			stop := s.cloud.Inject(fake.Fault{On: calls, Kind: fake.Delay, Delay: forever})
			s.pass(19 * time.Second)
			stop()
		}
		s.until(10*time.Minute, "the hook to be completed", s.hookCompleted)
		s.expectFate(job, sim.Finished)
	})
}

func TestTripThroughThePoolWhileIMDSIsSilentLeavesNoJobUnprotected(t *testing.T) {
	tellIn(t, fake.GroupOptions{WarmPool: fake.WarmedRunning, Reuse: true}, func(s *story) {
		s.Config.Protection.Linger = time.Hour
		s.start()
		s.job(0)
		mend := s.cloud.Inject(fake.Fault{On: targetPath, Kind: fake.ServerError})
		s.pass(5 * time.Second)
		s.SetProtected(false)
		s.ScaleIn()
		s.pass(10 * time.Second)
		s.ReturnToService()
		mend()
		s.pass(2 * moment)
		s.expectWorking(s.job(time.Hour))
		s.expectProtected(true)
	})
}
