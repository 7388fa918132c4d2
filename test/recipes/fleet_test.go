package recipes

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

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
		s.pass(s.seen() + node.Config.Rebalance.PauseLimit())
		s.expect(s.job(node, "next", time.Minute).Result().Working(), "the instance to take jobs again")
	})
}

func TestThePagesRequestsAreSpelledAsEachKindOfFleetWantsThem(t *testing.T) {
	p := launch.read(t, t.TempDir())
	decode := func(block string, into any) {
		decoder := json.NewDecoder(strings.NewReader("{" + block + "}"))
		decoder.DisallowUnknownFields()
		must(t, decoder.Decode(into))
	}
	var spotFleet types.SpotFleetRequestConfigData
	var ec2Fleet ec2.CreateFleetInput
	var spotDelayed types.SpotMaintenanceStrategies
	var ec2Delayed types.FleetSpotMaintenanceStrategiesRequest
	decode(p.block(`"SpotMaintenanceStrategies"`), &spotFleet)
	decode(p.block(`"SpotOptions"`), &ec2Fleet)
	decode(p.block(`"TerminationDelay"`), &spotDelayed)
	decode(p.block(`"TerminationDelay"`), &ec2Delayed)

	if spotFleet.SpotMaintenanceStrategies.CapacityRebalance.ReplacementStrategy != types.ReplacementStrategyLaunch ||
		ec2Fleet.SpotOptions.MaintenanceStrategies.CapacityRebalance.ReplacementStrategy != types.FleetReplacementStrategyLaunch ||
		spotDelayed.CapacityRebalance.ReplacementStrategy != types.ReplacementStrategyLaunchBeforeTerminate ||
		ec2Delayed.CapacityRebalance.ReplacementStrategy != types.FleetReplacementStrategyLaunchBeforeTerminate {
		t.Error("a replacement strategy is misspelt")
	}
	const policy = `.*\n.*--excess-capacity-termination-policy (\S+)`
	if p.find("modify-spot-fleet-request"+policy) != string(types.ExcessCapacityTerminationPolicyNoTermination) ||
		p.find("modify-fleet"+policy) != string(types.FleetExcessCapacityTerminationPolicyNoTermination) {
		t.Error("a termination policy is misspelt")
	}
}
