package hooks_test

import (
	"errors"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
	"github.com/lastcalld/lastcall/hooks"
)

func inGroup(t *testing.T, group fake.GroupOptions) (*faketest.Host, *hooks.Client) {
	host := faketest.InGroup(t, group)
	return host, hooks.New(host.AWS, host.ID())
}

func expectError(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func TestRefusalsThatShareACodeAreToldApart(t *testing.T) {
	host, client := inGroup(t, fake.GroupOptions{Hooks: []fake.Hook{{Name: "lastcall"}, {Name: "theirs"}}})
	ctx := t.Context()
	expectError(t, "a heartbeat before the hook opens", client.Heartbeat(ctx, "workers", "lastcall"), hooks.ErrNoAction)
	expectError(t, "protection in service", client.Protect(ctx, "workers", true), nil)
	if err := client.Protect(ctx, "others", true); err == nil || errors.Is(err, hooks.ErrWrongState) {
		t.Fatalf("got %v, want an unknown group not to pass for a state of the instance", err)
	}

	host.ForceTerminate()
	expectError(t, "protection while leaving", client.Protect(ctx, "workers", false), hooks.ErrWrongState)
	expectError(t, "a heartbeat", client.Heartbeat(ctx, "workers", "lastcall"), nil)
	expectError(t, "the completion", client.Complete(ctx, "workers", "lastcall"), nil)
	expectError(t, "a second completion", client.Complete(ctx, "workers", "lastcall"), hooks.ErrNoAction)
	if ours := host.Action("lastcall"); len(ours.Heartbeats) != 1 || ours.Result != "CONTINUE" || !host.Action("theirs").Open() {
		t.Fatalf("want only our hook to be answered: %+v", host.Actions())
	}

	host.SetPower(fake.Gone)
	expectError(t, "protection once gone", client.Protect(ctx, "workers", false), hooks.ErrWrongState)
	expectError(t, "termination once gone", client.Terminate(ctx, "workers"), hooks.ErrWrongState)
}

func TestEachCallIsOneAttempt(t *testing.T) {
	host, client := inGroup(t, fake.GroupOptions{})
	host.Cloud.Inject(fake.Fault{On: "autoscaling", Kind: fake.Throttle})
	if err := client.Protect(t.Context(), "workers", true); !cloud.Throttled(err) || host.Count("autoscaling") != 1 {
		t.Fatalf("got %v after %d requests, want one that is throttled", err, host.Count("autoscaling"))
	}
}

func TestTerminateHasTheInstanceReplaced(t *testing.T) {
	host, client := inGroup(t, fake.GroupOptions{})
	group := host.Group()
	expectError(t, "in a group", client.Terminate(t.Context(), "workers"), nil)
	if host.State().Power != fake.Gone || group.Desired() != 1 {
		t.Fatalf("%+v, and a desired capacity of %d", host.State(), group.Desired())
	}

	alone := faketest.InMemory(host.Cloud.AddInstance(fake.InstanceOptions{}))
	expectError(t, "in a fleet", hooks.New(alone.AWS, alone.ID()).Terminate(t.Context(), ""), nil)
	if alone.State().Power != fake.Gone {
		t.Fatalf("%+v", alone.State())
	}
}

func TestMembershipIsTheInstancesOwn(t *testing.T) {
	host, client := inGroup(t, fake.GroupOptions{})
	host.Group().Launch(fake.InstanceOptions{ID: "i-00"})
	host.SetProtected(true)
	if got, err := client.Membership(t.Context()); err != nil || got.Group != "workers" || got.Lifecycle != "InService" || !got.Protected {
		t.Fatalf("%+v, %v", got, err)
	}
	host.Detach()
	if got, err := client.Membership(t.Context()); err != nil || got.Group != "" {
		t.Fatalf("once detached: %+v, %v", got, err)
	}
}

func TestGroupsSettingsAreRead(t *testing.T) {
	host, client := inGroup(t, fake.GroupOptions{CapacityRebalance: true, ProtectNew: true, Tags: map[string]string{"AmazonECSManaged": ""}})
	host.Group().SetDesired(3)
	got, err := client.Group(t.Context(), "workers")
	if err != nil || !got.ECSManaged || !got.CapacityRebalance || !got.ProtectsNewInstances || got.Desired != 3 {
		t.Fatalf("%+v, %v", got, err)
	}
	if _, err := client.Group(t.Context(), "others"); err == nil {
		t.Fatal("want an error for a group that does not exist")
	}
}

func TestOnlyATerminationHookOfOurNameIsOurs(t *testing.T) {
	_, client := inGroup(t, fake.GroupOptions{Hooks: []fake.Hook{{Name: "short", Heartbeat: 30 * time.Second}, {Name: "boot", Launch: true}}})
	for name, want := range map[string]hooks.Hook{
		"short": {Found: true, HeartbeatTimeout: 30 * time.Second, GlobalTimeout: 50 * time.Minute}, "boot": {}, "missing": {},
	} {
		if got, err := client.Hook(t.Context(), "workers", name); err != nil || got != want {
			t.Errorf("%s: %+v, %v; want %+v", name, got, err, want)
		}
	}
}
