package fake_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
)

func launched(t *testing.T, group fake.GroupOptions, instance fake.InstanceOptions) member {
	return asMember(t, faketest.InMemory(faketest.NewCloud(t, fake.Options{}).AddGroup(group).Launch(instance)))
}

func TestAWeightedGroupRestsAboveItsDesiredCapacity(t *testing.T) {
	heavy := fake.InstanceOptions{Weight: 4}
	m := launched(t, fake.GroupOptions{Template: heavy}, heavy)
	for _, test := range []struct{ desired, members int }{{10, 3}, {9, 3}, {8, 2}} {
		m.SetProtected(true)
		m.Group().SetDesired(test.desired)
		g := must(m.client.DescribeAutoScalingGroups(t.Context(), &autoscaling.DescribeAutoScalingGroupsInput{})).AutoScalingGroups[0]
		equal(t, "members", len(g.Instances), test.members)
		equal(t, "weight", *g.Instances[0].WeightedCapacity, "4")
	}
}

func TestARetainedInstanceOpensItsHookAgainWhenItIsTerminated(t *testing.T) {
	for state, reuse := range map[fake.Lifecycle]bool{fake.TerminatingRetained: false, "Warmed:Pending:Retained": true} {
		m := launched(t, fake.GroupOptions{Retain: true, Reuse: reuse, Hooks: []fake.Hook{{Name: "lastcall"}}}, fake.InstanceOptions{})
		m.ScaleIn()
		equal(t, "abandon", m.complete("ABANDON"), nil)
		equal(t, "state", m.State().Lifecycle, state)
		refused(t, m.heartbeat(), "ValidationError", "No active Lifecycle Action")

		must(m.client.TerminateInstanceInAutoScalingGroup(t.Context(),
			&autoscaling.TerminateInstanceInAutoScalingGroupInput{InstanceId: new(m.ID()), ShouldDecrementDesiredCapacity: new(false)}))
		equal(t, "complete", m.complete("CONTINUE"), nil)
		equal(t, "gone after two openings", m.State().Power == fake.Gone && len(m.Actions()) == 2, true)
	}
}

func TestRootVolumeReplacementOpensTheHookAndIMDSSaysNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := launched(t, fake.GroupOptions{Hooks: []fake.Hook{{Name: "lastcall"}}, BalancerDrain: time.Minute, LaunchDelay: time.Minute}, fake.InstanceOptions{})
		m.ReplaceRootVolume()
		m.is(fake.ReplacingRootVolume, fake.InService)
		pass(time.Minute)
		m.is(fake.ReplacingRootVolumeWait, fake.InService)
		refused(t, m.protect(true), "ValidationError", "is not in InService")
		equal(t, "complete", m.complete("CONTINUE"), nil)
		m.is(fake.Pending, fake.InService)
		pass(time.Minute)
		m.is(fake.InService, fake.InService)
		equal(t, "members", len(m.Group().Instances()), 1)
	})
}

func TestANewInstanceIsUnknownForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := launched(t, fake.GroupOptions{WarmPool: fake.WarmedRunning}, fake.InstanceOptions{Warm: true, ListingDelay: time.Second, TargetDelay: time.Minute})
		m.is("", "")
		pass(time.Second)
		m.is(fake.WarmedRunning, "")
		pass(time.Minute)
		m.is(fake.WarmedRunning, fake.WarmedRunning)
	})
}

func TestTheLaunchHookOpensOnTheWayIntoAWarmPoolAndOut(t *testing.T) {
	group := fake.GroupOptions{Hooks: []fake.Hook{{Name: "lastcall", Launch: true}}}
	m := launched(t, group, fake.InstanceOptions{Warm: true})
	m.is(fake.WarmedPendingWait, fake.WarmedStopped)
	equal(t, "complete", m.complete("CONTINUE"), nil)
	m.ReturnToService()
	m.is(fake.PendingWait, fake.InService)
	equal(t, "complete", m.complete("CONTINUE"), nil)
	m.is(fake.InService, fake.InService)

	m = launched(t, group, fake.InstanceOptions{Warm: true})
	equal(t, "abandon", m.complete("ABANDON"), nil)
	equal(t, "power", m.State().Power, fake.Gone)
}

func TestAnElasticAddressOutlastsAStop(t *testing.T) {
	host := faketest.Standard(t)
	first, elastic := read(t, host, "public-ipv4"), host.AttachElasticIP()
	host.SetPower(fake.Stopped)
	host.SetPower(fake.Running)
	equal(t, "a new address that stays", first != elastic && read(t, host, "public-ipv4") == elastic, true)
}
