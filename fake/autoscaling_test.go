package fake_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
)

// A member calls Auto Scaling about itself, in the group "workers".
type member struct {
	*faketest.Host
	t      *testing.T
	client *autoscaling.Client
}

func asMember(t *testing.T, host *faketest.Host) member {
	return member{host, t, autoscaling.NewFromConfig(host.AWS)}
}

func (m member) protect(on bool) error {
	return errOf(m.client.SetInstanceProtection(m.t.Context(), &autoscaling.SetInstanceProtectionInput{
		AutoScalingGroupName: new("workers"), InstanceIds: []string{m.ID()}, ProtectedFromScaleIn: &on,
	}))
}

func (m member) heartbeat() error {
	return errOf(m.client.RecordLifecycleActionHeartbeat(m.t.Context(), &autoscaling.RecordLifecycleActionHeartbeatInput{
		AutoScalingGroupName: new("workers"), InstanceId: new(m.ID()), LifecycleHookName: new("lastcall"),
	}))
}

func (m member) complete(result string) error {
	return errOf(m.client.CompleteLifecycleAction(m.t.Context(), &autoscaling.CompleteLifecycleActionInput{
		AutoScalingGroupName: new("workers"), InstanceId: new(m.ID()), LifecycleHookName: new("lastcall"), LifecycleActionResult: &result,
	}))
}

// is checks what the API and IMDS say. An instance that the API does not list has no state.
func (m member) is(state, target fake.Lifecycle) {
	m.t.Helper()
	var listed fake.Lifecycle
	for _, i := range must(m.client.DescribeAutoScalingInstances(m.t.Context(), &autoscaling.DescribeAutoScalingInstancesInput{InstanceIds: []string{m.ID()}})).AutoScalingInstances {
		listed = fake.Lifecycle(*i.LifecycleState)
	}
	equal(m.t, "state", listed, state)
	equal(m.t, "target", read(m.t, m.Host, "autoscaling/target-lifecycle-state"), string(target))
}

func TestScaleInWaitsForProtectionThenBalancersThenHooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := faketest.NewCloud(t, fake.Options{})
		web := c.AddTargetGroup(fake.TargetGroupOptions{})
		g := c.AddGroup(fake.GroupOptions{Hooks: []fake.Hook{{Name: "lastcall"}, {Name: "other"}}, TargetGroups: []*fake.TargetGroup{web}, IMDSLead: time.Second})
		m := asMember(t, faketest.InMemory(g.Launch(fake.InstanceOptions{})))
		equal(t, "protect", m.protect(true), nil)
		g.SetDesired(0)
		pass(time.Hour)
		m.is(fake.InService, fake.InService)

		equal(t, "unprotect", m.protect(false), nil)
		m.is(fake.InService, fake.Terminated)
		pass(time.Second)
		m.is(fake.Terminating, fake.Terminated)
		equal(t, "target", web.Targets()[0].State, "draining")
		refused(t, m.protect(true), "ValidationError", "is not in InService")
		refused(t, m.heartbeat(), "ValidationError", "No active Lifecycle Action")

		pass(5 * time.Minute)
		equal(t, "complete", m.complete("CONTINUE"), nil)
		m.is(fake.TerminatingWait, fake.Terminated)
		refused(t, m.complete("CONTINUE"), "ValidationError", "No active Lifecycle Action")
		m.CompleteHook("other", "CONTINUE")
		m.is("", fake.Terminated)
		refused(t, m.protect(false), "ValidationError", "is not part of Auto Scaling group workers")
	})
}

func TestHeartbeatsHoldAHookUntilItsGlobalTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := asMember(t, faketest.InGroup(t, fake.GroupOptions{Hooks: []fake.Hook{{Name: "lastcall", Heartbeat: 30 * time.Second}, {Name: "other"}}}))
		hook := must(m.client.DescribeLifecycleHooks(t.Context(), &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: new("workers")})).LifecycleHooks[0]
		equal(t, "timeouts", [2]int32{*hook.HeartbeatTimeout, *hook.GlobalTimeout}, [2]int32{30, 3000})
		m.SetProtected(true)
		m.ForceTerminate()
		for m.heartbeat() == nil {
			pass(29 * time.Second)
		}
		ours, other := m.Action("lastcall"), m.Action("other")
		equal(t, "held for", ours.Closed.Sub(ours.Opened), 50*time.Minute)
		equal(t, "expired, and ABANDON cut the other short", ours.Expired && other.Closed.Equal(ours.Closed) && !other.Expired, true)
	})
}

func TestAnInstanceReturnsToTheWarmPoolAndComesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := asMember(t, faketest.InGroup(t, fake.GroupOptions{Reuse: true, Hooks: []fake.Hook{{Name: "lastcall"}, {Name: "boot", Launch: true}}}))
		m.is(fake.PendingWait, fake.InService)
		refused(t, m.protect(true), "ValidationError", "is not in InService")
		m.CompleteHook("boot", "CONTINUE")
		m.ScaleIn()
		m.is(fake.WarmedPendingWait, fake.WarmedStopped)
		equal(t, "complete", m.complete("CONTINUE"), nil)
		m.is(fake.WarmedStopped, fake.WarmedStopped)
		equal(t, "power", m.State().Power, fake.Stopped)
		m.Group().SetDesired(1)
		m.is(fake.PendingWait, fake.InService)
		equal(t, "members", len(m.Group().Instances()), 1)
	})
}

func TestCapacityRebalancingLaunchesFirstAndRespectsProtection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := asMember(t, faketest.InGroup(t, fake.GroupOptions{CapacityRebalance: true, LaunchDelay: time.Minute, Tags: map[string]string{"team": "video"}}))
		m.SetProtected(true)
		m.Rebalance()
		pass(time.Minute)
		g := must(m.client.DescribeAutoScalingGroups(t.Context(), &autoscaling.DescribeAutoScalingGroupsInput{})).AutoScalingGroups[0]
		equal(t, "desired and members", [2]int{int(*g.DesiredCapacity), len(g.Instances)}, [2]int{1, 2})
		equal(t, "settings", *g.CapacityRebalance && *g.Tags[0].Value == "video" && g.Instances[1].LifecycleState == "InService", true)
		m.SetProtected(false)
		equal(t, "cause", m.State().Cause, fake.CauseRebalance)
		equal(t, "members", len(m.Group().Instances()), 1)
	})
}

func TestARefreshWaitsAnHourForProtection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := faketest.NewCloud(t, fake.Options{}).AddGroup(fake.GroupOptions{ProtectNew: true})
		early, late := g.Launch(fake.InstanceOptions{}), g.Launch(fake.InstanceOptions{})
		g.Refresh(fake.RefreshWait)
		early.SetProtected(false)
		pass(time.Hour)
		late.SetProtected(false)
		equal(t, "power", [2]fake.Power{early.State().Power, late.State().Power}, [2]fake.Power{fake.Gone, fake.Running})
		g.Refresh(fake.RefreshAnyway)
		equal(t, "replaced", late.State().Power == fake.Gone && len(g.Instances()) == 2, true)
	})
}

func TestACustomPolicyIsAskedUntilItChooses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		host := faketest.InGroup(t, fake.GroupOptions{Choose: func(candidates []fake.InstanceState, _ int) []string {
			if time.Since(start) < time.Minute {
				return nil
			}
			return []string{candidates[1].ID, candidates[0].ID}
		}})
		host.Group().SetDesired(2)
		host.Group().SetDesired(1)
		pass(time.Second)
		equal(t, "members", len(host.Group().Instances()), 2)
		pass(time.Minute)
		left := host.Group().Instances()
		equal(t, "only the first is left", len(left) == 1 && left[0] == host.Instance, true)
	})
}

func TestStandbyAndDetachRunNoHook(t *testing.T) {
	m := asMember(t, faketest.Standard(t))
	m.EnterStandby()
	m.is(fake.Standby, fake.Standby)
	equal(t, "protect", m.protect(true), nil)
	m.ReturnToService()
	m.is(fake.InService, fake.InService)
	m.Detach()
	m.is("", fake.Detached)
	equal(t, "flag lost, no hook", !m.Protected() && len(m.Actions()) == 0, true)
}

func TestTerminatingInTheGroupBringsAReplacement(t *testing.T) {
	m := asMember(t, faketest.InGroup(t, fake.GroupOptions{MinSize: 1, ProtectNew: true}))
	terminate := func(decrement bool) error {
		return errOf(m.client.TerminateInstanceInAutoScalingGroup(t.Context(),
			&autoscaling.TerminateInstanceInAutoScalingGroupInput{InstanceId: new(m.ID()), ShouldDecrementDesiredCapacity: &decrement}))
	}
	refused(t, terminate(true), "ValidationError", "desiredSize equals minSize")
	equal(t, "terminate", terminate(false), nil)
	equal(t, "replaced", m.State().Power == fake.Gone && len(m.Group().Instances()) == 1, true)
	refused(t, terminate(false), "ValidationError", "No managed instance found")
}

func TestAnObserverHearsOfAChangeBeforeItsCallerDoes(t *testing.T) {
	m := asMember(t, faketest.Standard(t))
	var seen []bool
	m.Cloud.Observe(func(e fake.Event) { seen = append(seen, e.State.Protected, e.Instance.Protected()) })
	equal(t, "protect", m.protect(true), nil)
	equal(t, "seen", seen, []bool{true, true})
}

// The time for one instance should not depend on the size of its group.
func BenchmarkScaleInOf5000(b *testing.B) {
	for b.Loop() {
		c := fake.New(fake.Options{})
		g := c.AddGroup(fake.GroupOptions{ProtectNew: true, Hooks: []fake.Hook{{Name: "lastcall"}}})
		g.SetDesired(5000)
		g.SetDesired(0)
		for _, i := range g.Instances() {
			i.SetProtected(false)
			i.CompleteHook("lastcall", "CONTINUE")
		}
		c.Close()
	}
}
