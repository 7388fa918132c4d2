package agent_test

import (
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/sim"
)

func TestJobWaitsForProtection(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		s.cloud.Inject(fake.Fault{On: setProtection, Kind: fake.Delay, Delay: 3 * time.Second})
		job := s.job(time.Minute)
		s.pass(2 * time.Second)
		s.expect(job.Result().Started.IsZero(), "the job to wait")
		s.pass(time.Second)
		s.expectWorking(job)
		s.expect(job.Result().Grant.Protected && s.Protected(), "a protected job")
	})
}

func TestOverlappingJobsShareOneProtection(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		s.job(time.Minute)
		s.job(5 * time.Minute)
		s.pass(6*time.Minute - time.Second)
		s.expectProtected(true)
		s.pass(time.Second)
		s.expectProtected(false)
		s.expectCalls(setProtection, 2)
	})
}

func TestIdleInstanceOnlyRereadsItsEntryAndPollsIMDSUnderFourTimesASecond(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		s.pass(time.Second)
		s.expectCalls("aws", 3)
		s.pass(10*time.Minute - time.Second)
		s.expectCalls("aws", 2+s.Count(describe))
		s.expect(s.Count(describe) >= 6 && s.Count(describe) <= 7, "a re-read about every two minutes")
		s.expect(s.Count("imds") < 4*600 && s.Count(spotPath) >= 2*600, "two Spot polls a second, and under four requests")
	})
}

func TestJobArrivingDuringAReleaseWaitsForProtectionAgain(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		s.job(0)
		s.cloud.Inject(fake.Fault{On: setProtection, Kind: fake.DelayAnswer, Delay: 2 * time.Second, Times: 1})
		s.pass(61 * time.Second)
		s.expectProtected(false)
		job := s.job(time.Hour)
		s.expect(job.Result().Started.IsZero(), "the job to wait")
		s.pass(time.Second)
		s.expectWorking(job)
		s.expectProtected(true)
	})
}

func TestJobRacingAScaleInIsRefusedAsDraining(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		s.cloud.Inject(fake.Fault{On: targetPath, Kind: fake.Hang})
		s.ScaleIn()
		s.expectRefused(s.job(time.Hour), api.CodeNotTaking)
		s.pass(time.Minute)
		s.expectCalls(setProtection, 1)
	})
}

func TestUnconfirmedProtectionRefusesTheJobWithTheCause(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		allow := s.cloud.Inject(fake.Fault{On: setProtection, Kind: fake.Deny})
		job := s.job(time.Hour)
		s.pass(30 * time.Second)
		why := s.expectRefused(job, api.CodeUnprotected)
		s.expect(strings.Contains(why, "allow autoscaling:SetInstanceProtection"), "the fix, not "+why)
		s.expect(s.problem("protection") != "", "a problem")

		allow()
		job = s.job(time.Hour)
		s.pass(5 * time.Second)
		s.expectWorking(job)
		s.expect(s.problem("protection") == "", "no lasting failure")
	})
}

func TestProceedGrantsAnUnprotectedJobAndProtectsItLater(t *testing.T) {
	tell(t, func(s *story) {
		s.Config.Protection.OnFailure = config.Proceed
		s.start()
		relent := s.cloud.Inject(fake.Fault{On: setProtection, Kind: fake.Throttle})
		job := s.job(time.Hour)
		s.pass(30 * time.Second)
		s.expectWorking(job)
		s.expect(!job.Result().Grant.Protected, "the grant to say that it is unprotected")
		relent()
		s.pass(15 * time.Second)
		s.expectProtected(true)
	})
}

func TestProtectionSetByAnUnansweredCallIsCleared(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		answer := s.cloud.Inject(fake.Fault{On: setProtection, Kind: fake.HangAnswer})
		job := s.job(time.Hour)
		s.pass(time.Second)
		s.expectProtected(true)
		job.Kill()
		s.Stop()
		answer()
		s.start()
		s.pass(time.Minute)
		s.expectProtected(false)
	})
}

func TestReleaseThatArrivesLateIsUndone(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		s.job(0)
		s.cloud.Inject(fake.Fault{On: setProtection, Kind: fake.Delay, Delay: 20 * time.Second, Times: 1})
		s.pass(61 * time.Second)
		s.job(time.Hour)
		s.pass(70 * time.Second)
		s.expectProtected(true)
	})
}

func TestKilledAndExpiredJobsReleaseProtection(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		s.job(forever).Kill()
		s.pass(time.Minute)
		s.expectProtected(false)

		s.run(&sim.Job{Request: api.JobRequest{TTL: api.Duration(2 * time.Minute)}, Length: forever}).Kill()
		s.pass(3*time.Minute - time.Second)
		s.expectProtected(true)
		s.pass(time.Second)
		s.expectProtected(false)
	})
}

func TestInheritedProtection(t *testing.T) {
	for mode, kept := range map[config.ProtectionMode]bool{config.ModeAuto: true, config.ModeAlways: false, config.ModeNever: true} {
		t.Run(string(mode), func(t *testing.T) {
			tellIn(t, fake.GroupOptions{ProtectNew: true}, func(s *story) {
				s.Config.Protection.Mode = mode
				s.start()
				s.pass(2 * time.Minute)
				s.expectProtected(kept)
				s.job(0)
				s.pass(2 * time.Minute)
				s.expectProtected(mode == config.ModeNever)
			})
		})
	}
}

func TestGroupThatECSManagesNeedsAnExplicitMode(t *testing.T) {
	tellIn(t, fake.GroupOptions{Tags: map[string]string{"AmazonECSManaged": ""}, ProtectNew: true}, func(s *story) {
		s.start()
		why := s.expectRefused(s.job(time.Hour), api.CodeUnprotected)
		s.expect(strings.Contains(why, "protection.mode"), "the fix, not "+why)
		s.pass(2 * time.Minute)
		s.expectCalls(setProtection, 0)
	})
}

func TestJobWaitsWhileTheInstanceIsPending(t *testing.T) {
	tellIn(t, fake.GroupOptions{Hooks: []fake.Hook{{Name: "bootstrap", Launch: true}, ourHook}}, func(s *story) {
		s.start()
		job := s.job(time.Hour)
		s.pass(20 * time.Second)
		s.expect(job.Result().Started.IsZero(), "the job to wait")
		s.CompleteHook("bootstrap", "CONTINUE")
		s.pass(5 * time.Second)
		s.expectWorking(job)
		s.expectProtected(true)
	})
}

func standalone(age time.Duration) func(*fake.Cloud) *fake.Instance {
	return func(c *fake.Cloud) *fake.Instance { return c.AddInstance(fake.InstanceOptions{Age: age}) }
}

func TestOutsideAGroupJobsAreGrantedAtOnceAndSpotStillDrains(t *testing.T) {
	tellOf(t, standalone(time.Hour), func(s *story) {
		s.start()
		s.expectWorking(s.job(time.Hour))
		s.pass(10 * time.Minute)
		asked := s.Count("aws")
		s.pass(10 * time.Minute)
		s.expectCalls("aws", asked)
		s.spot(2 * time.Minute)
		s.pass(moment)
		s.expectState(api.Draining)
	})
}

func TestNewInstanceIsNotTakenToBeOutsideAGroupAndLosesNoJobToThat(t *testing.T) {
	tellOf(t, standalone(0), func(s *story) {
		s.start()
		job := s.job(time.Hour)
		s.pass(59 * time.Second)
		s.expect(job.Result().Started.IsZero() && job.Result().Fate == "", "the job to wait")
		s.pass(7 * time.Second)
		s.expectWorking(job)
	})
}

func TestNotKnowingTheGroupIsNotBeingOutsideOne(t *testing.T) {
	for _, blind := range []string{"imds", describe} {
		t.Run(blind, func(t *testing.T) {
			tell(t, func(s *story) {
				mend := s.cloud.Inject(fake.Fault{On: blind, Kind: fake.ServerError})
				s.start()
				job := s.job(time.Hour)
				s.pass(30 * time.Second)
				s.expectRefused(job, api.CodeUnprotected)
				mend()
				job = s.job(time.Hour)
				s.pass(5 * time.Second)
				s.expectWorking(job)
				s.expectProtected(true)
			})
		})
	}
}

func TestStandbyAndDetachmentStartNoDrain(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		s.EnterStandby()
		s.pass(moment)
		s.expect(s.job(0).Result().Grant.Protected, "a protected job in Standby")
		s.ReturnToService()
		s.Detach()
		s.pass(moment)
		s.expectWorking(s.job(time.Hour))
		status := s.status()
		s.expect(status.State == api.Serving && status.Group == "" && !status.Protected, "an instance outside its group")
	})
}

func TestConsumerHoldsNoProtectionAndPausesWhileItFails(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		consume := func() *sim.Job { return s.run(&sim.Job{Request: api.JobRequest{Consumer: true}, Length: forever}) }
		consumer := consume()
		s.expectWorking(consumer)
		s.cloud.Inject(fake.Fault{On: describe, Kind: fake.Delay, Delay: time.Second, Times: 1})
		s.Restart()
		s.pass(2 * time.Second)
		s.expect(len(heard(consumer, api.EventStopReceiving)) == 0, "a restart not to pause it")
		s.expectCalls(setProtection, 0)

		relent := s.cloud.Inject(fake.Fault{On: setProtection, Kind: fake.Throttle})
		s.job(time.Hour).Kill()
		s.expect(len(heard(consumer, api.EventStopReceiving)) == 1, "the consumer to be paused")
		consumer.Kill()
		consumer = consume()
		s.pass(10 * time.Second)
		s.expect(consumer.Result().Started.IsZero(), "the consumer to wait")
		relent()
		s.pass(5 * time.Second)
		s.expectWorking(consumer)
		s.pass(time.Minute)
		s.expectProtected(false)
	})
}

func TestJobLastsWhileAnyOfItsHoldersWorks(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		s.Node.Run(&sim.Job{ID: "shared", Length: time.Minute})
		long := s.Node.Run(&sim.Job{ID: "shared", Length: 5 * time.Minute})
		s.pass(time.Second)
		s.drain(api.DrainRequest{})
		s.pass(5 * time.Minute)
		s.expectFate(long, sim.Finished)
		s.expectState(api.Drained)
	})
}

func TestJobBelongsToItsUser(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		daemon, hour := s.Daemon(), api.JobRequest{TTL: api.Duration(time.Hour)}
		_, _, err := daemon.StartJob(s.Context(), 1000, agent.Origin{}, "build", hour)
		s.expect(err == nil, "a grant")
		_, _, err = daemon.StartJob(s.Context(), 1001, agent.Origin{}, "build", hour)
		s.expect(api.Refused(err, api.CodeForbidden), "another user not to renew it")
		s.expect(api.Refused(daemon.EndJob(1001, "build", api.JobEnd{}), api.CodeForbidden), "another user not to end it")
		s.expect(daemon.EndJob(0, "build", api.JobEnd{}) == nil && len(s.status().Jobs) == 0, "root to end it")
		s.expect(daemon.EndJob(1001, "build", api.JobEnd{}) == nil, "ending it twice to be fine")
	})
}

func TestModeNeverGivesBackOurOwnFlag(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		s.job(time.Minute)
		s.Config.Protection.Mode = config.ModeNever
		s.Restart()
		s.pass(10 * time.Minute)
		s.expectProtected(false)
	})
}

func TestDetachedWhileStoppedIsOutside(t *testing.T) {
	tell(t, func(s *story) {
		s.slowPolls()
		s.start()
		s.PowerOff()
		s.Detach()
		s.Override(targetPath, 404, "")
		s.start()
		s.pass(time.Hour)
		job := s.job(time.Second)
		s.pass(time.Minute)
		s.expectFate(job, sim.Finished)
	})
}

func TestGroupThatListsTheInstanceLateIsStillFound(t *testing.T) {
	tellOf(t, func(c *fake.Cloud) *fake.Instance {
		return c.AddGroup(fake.GroupOptions{}).Launch(fake.InstanceOptions{TargetDelay: forever, ListingDelay: 40 * time.Second})
	}, func(s *story) {
		s.start()
		job := s.job(time.Hour)
		s.pass(time.Minute)
		s.expectWorking(job)
		s.expect(job.Result().Grant.Protected && s.Protected(), "a protected job")
	})
}
