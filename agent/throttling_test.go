package agent_test

import (
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/sim"
)

func TestLastingThrottlingIsRetriedLessOftenButOnceForEachJob(t *testing.T) {
	tell(t, func(s *story) {
		s.slowPolls()
		s.start()
		s.cloud.Inject(fake.Fault{On: setProtection, Kind: fake.Throttle})
		for range 20 {
			before := s.Count(setProtection)
			s.job(time.Hour).Wait()
			s.expect(s.Count(setProtection) > before, "an attempt for each job")
		}
		s.expect(s.Count(setProtection) < 100, "under five attempts a job")
	})
}

func TestThrottlingLongAgoDoesNotSlowAJob(t *testing.T) {
	tell(t, func(s *story) {
		s.slowPolls()
		s.start()
		relent := s.cloud.Inject(fake.Fault{On: setProtection, Kind: fake.Throttle})
		s.job(time.Hour).Wait()
		s.pass(10 * time.Minute)
		job := s.job(time.Hour)
		relent()
		s.pass(5 * time.Second)
		s.expectWorking(job)
	})
}

func TestThrottledLookUpOfTheHookMakesWayUntilADepartureNeedsIt(t *testing.T) {
	const describeHooks = "DescribeLifecycleHooks"
	tell(t, func(s *story) {
		s.cloud.Inject(fake.Fault{On: describeHooks, Kind: fake.Throttle, Times: 1})
		s.start()
		s.pass(20 * time.Second)
		s.expectCalls(describeHooks, 1)
		s.ScaleIn()
		s.pass(moment)
		s.expectCalls(describeHooks, 2)
	})
}

func TestThrottledStartLeavesTheLimitToOtherInstancesJobs(t *testing.T) {
	tellOf(t, member(fake.GroupOptions{Hooks: []fake.Hook{ourHook}}, fake.InstanceOptions{TagsInIMDS: true}), func(s *story) {
		s.slowPolls()
		s.cloud.Inject(fake.Fault{On: setProtection, Kind: fake.Throttle, Times: 1})
		s.start()
		s.job(forever)
		s.pass(5 * time.Minute)
		s.expectCalls("aws", 2)
		s.until(10*time.Minute, "the look-ups", func() bool { return s.Count("DescribeLifecycleHooks") == 1 })
	})
}

func TestThrottledStartStillFindsTheLaunchHook(t *testing.T) {
	tellOf(t, member(fake.GroupOptions{Hooks: []fake.Hook{ourLaunchHook}}, fake.InstanceOptions{TagsInIMDS: true}), func(s *story) {
		s.cloud.Inject(fake.Fault{On: setProtection, Kind: fake.Throttle})
		s.start()
		s.job(forever).Wait()
		s.until(10*time.Second, "the launch hook to be completed", s.launched)
	})
}

func TestFlagThatComesAfterARefusalIsKeptForTheNextJob(t *testing.T) {
	tell(t, func(s *story) {
		relent := s.cloud.Inject(fake.Fault{On: setProtection, Kind: fake.Throttle})
		s.start()
		s.job(forever).Kill()
		consumer := func() sim.Result { return s.run(&sim.Job{Request: api.JobRequest{Consumer: true}}).Wait() }
		for range 4 {
			consumer()
		}
		relent()
		s.expect(consumer().Fate == sim.Finished, "a consumer's hold")
		s.pass(20 * time.Second)
		s.expectProtected(true)
	})
}
