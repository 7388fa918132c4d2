package agent_test

import (
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/fake"
)

const terminateInGroup = "TerminateInstanceInAutoScalingGroup"

func TestHintAloneCostsNoWork(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		before := s.job(forever)
		s.Rebalance()
		s.pass(2 * time.Second)
		s.Restart()
		after := s.job(forever)
		s.pass(5 * time.Minute)
		s.expectWorking(after)
		s.expect(len(heard(before, api.EventNotice)) > 0 && len(heard(after, api.EventNotice)) == 0, "only the job that it came to to be told")
		s.expect(s.status().AtRisk && s.published(api.EventNotice) == 1, "one notice")
	})
}

func TestPauseEndsByItselfAndComesOnce(t *testing.T) {
	tell(t, func(s *story) {
		s.Config.Rebalance.Action = config.RebalancePause
		s.CheapPolls()
		s.start()
		job := s.job(time.Minute)
		s.Rebalance()
		s.pass(2 * time.Second)
		s.expectRefused(s.job(0), api.CodeNotTaking)
		job.Wait()
		s.pass(0)
		s.expectProtected(false)
		s.pass(130*time.Minute - time.Second)
		s.expectState(api.Paused)
		s.pass(time.Second)
		s.expectState(api.Serving)
		s.Restart()
		s.pass(time.Minute)
		s.expectState(api.Serving)
	})
}

func TestAutoPausesOnlyOnceTheReplacementIsInService(t *testing.T) {
	tellIn(t, fake.GroupOptions{Hooks: []fake.Hook{ourHook}, CapacityRebalance: true, LaunchDelay: 3 * time.Minute}, func(s *story) {
		s.start()
		job := s.job(10 * time.Minute)
		s.Rebalance()
		s.pass(3*time.Minute - time.Second)
		s.expectState(api.Serving)
		s.pass(80 * time.Second)
		s.expectState(api.Paused)
		job.Wait()
		s.pass(2 * moment)
		s.expect(s.Action("lastcall").Completed && s.State().Cause == fake.CauseRebalance, "the instance to be replaced after its job")
	})
}

func TestReplaceWaitsForAgeAndJobsAndThenTerminates(t *testing.T) {
	tellOf(t, func(c *fake.Cloud) *fake.Instance { return c.AddInstance(fake.InstanceOptions{SpotFleet: "sfr-1"}) }, func(s *story) {
		s.Config.Rebalance.Action = config.RebalanceReplace
		s.slowPolls()
		s.Rebalance()
		s.start()
		job := s.job(30 * time.Minute)
		s.pass(10*time.Minute - time.Second)
		s.expectState(api.Serving)
		s.pass(6 * time.Minute)
		s.expectState(api.Draining)
		s.expectCalls("TerminateInstances", 0)
		job.Wait()
		s.pass(0)
		s.expect(s.State().Power == fake.Gone, "the instance to be terminated")
	})
}

func TestDrainWithTerminateKeepsTheDesiredCapacity(t *testing.T) {
	tell(t, func(s *story) {
		group := s.Group()
		s.start()
		s.drain(api.DrainRequest{Terminate: true})
		s.pass(2 * moment)
		s.expect(s.Action("lastcall").Completed && group.Desired() == 1, "a replaced instance")
		s.expectCalls(terminateInGroup, 1)
	})
}

func TestInstanceThatCannotBeTerminatedReturnsToService(t *testing.T) {
	tell(t, func(s *story) {
		s.Config.Rebalance = config.Rebalance{Action: config.RebalanceReplace}
		s.cloud.Inject(fake.Fault{On: terminateInGroup, Kind: fake.Deny})
		s.start()
		s.Rebalance()
		s.pass(5 * time.Minute)
		s.expectState(api.Drained)
		s.pass(5 * time.Minute)
		s.expectState(api.Serving)
		s.expect(s.Count(terminateInGroup) > 5 && s.problem("termination") != "", "retries, and a problem")
	})
}
