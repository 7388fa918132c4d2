package recipes

import (
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/sim"
)

func bootInFleet(s *story, age time.Duration) *sim.Node {
	return s.boot(s.cloud.AddInstance(fake.InstanceOptions{SpotFleet: "sfr-0123", Age: age}))
}

// seen is by when a story's daemon has seen a rebalance notice.
func (s *story) seen() time.Duration { return 5 * s.poll }

func TestWithLaunchAHintedInstanceFinishesItsJobAndTerminatesItself(t *testing.T) {
	launch.tell(t, func(s *story) {
		node := bootInFleet(s, time.Hour)
		job := s.job(node, "long", 3*time.Hour)
		node.Rebalance()

		s.pass(s.seen() + 5*time.Minute)
		s.expectFate(s.job(node, "next", time.Minute), sim.Refused)
		s.within(3*time.Hour, "the instance is terminated", gone(node))
		idle := time.Since(s.expectFate(job, sim.Finished).Ended)
		s.expect(idle < 5*time.Second, "no idling on the bill, but it took %s", idle)
	})
}

func TestWithLaunchAReplacementThatIsHintedAtOnceWorksForTenMinutes(t *testing.T) {
	launch.tell(t, func(s *story) {
		node := bootInFleet(s, 0)
		node.Rebalance()
		s.pass(9 * time.Minute)
		s.expect(s.state(node) == api.Serving, "the instance to serve")
		s.within(7*time.Minute, "the instance is terminated", gone(node))
	})
}

func TestWithLaunchAnInstanceThatMayNotTerminateItselfGoesBackToWork(t *testing.T) {
	launch.tell(t, func(s *story) {
		s.cloud.Inject(fake.Fault{On: "TerminateInstances", Kind: fake.Deny})
		node := bootInFleet(s, time.Hour)
		node.Rebalance()
		s.pass(s.seen() + 11*time.Minute)
		s.expect(node.Count("TerminateInstances") > 0 && s.job(node, "next", time.Minute).Result().Working(), "a job after the refusals")
	})
}

func TestWithLaunchBeforeTerminateTheInstanceIsIdleWhenTheFleetEndsIt(t *testing.T) {
	launchBeforeTerminate.tell(t, func(s *story) {
		delay := s.seconds(`"TerminationDelay": `)
		busy, idle := bootInFleet(s, time.Hour), bootInFleet(s, time.Hour)
		longest := s.job(busy, "longest", delay)
		busy.Rebalance()
		idle.Rebalance()

		const launching = 10 * time.Minute
		for end := time.Now().Add(launching + delay); time.Now().Before(end); {
			s.pass(s.seen())
			s.expectFate(s.job(busy, "next", delay), sim.Refused)
			s.expectFate(s.job(idle, "next", delay), sim.Refused)
		}
		s.expectFate(longest, sim.Finished)

		for _, node := range []*sim.Node{busy, idle} {
			_, err := node.Daemon().Drain(api.DrainRequest{Reason: drain.Shutdown})
			must(s.T, err)
			s.pass(time.Second)
			s.expect(len(s.cleanReport(node).Jobs.CutOff) == 0 && node.Count("TerminateInstances") == 0, "the shutdown to cut nothing off")
		}
	})
}

func TestWithLaunchBeforeTerminateAHintThatLedNowhereEnds(t *testing.T) {
	launchBeforeTerminate.tell(t, func(s *story) {
		node := bootInFleet(s, time.Hour)
		node.Rebalance()
		s.pass(s.seen() + node.Config.Rebalance.IdleLimit)
		s.expect(s.job(node, "next", time.Minute).Result().Working(), "the instance to take jobs again")
	})
}
