//go:build system

package counterparts

import (
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
	"github.com/lastcalld/lastcall/test/rig"
)

// A mocked instance has AWS's amazon-ec2-metadata-mock as IMDS, and as the source of
// its credentials. The fake still plays Auto Scaling.
type mocked struct {
	*rig.Rig
	port string
	mock *rig.Process
}

// The mock shows each notice from its start, unless that is delayed.
const (
	spotAndEvents = "--mock-delay-sec"
	rebalance     = "--rebalance-delay-sec"
	lifecycle     = "--asg-termination-delay-sec"
)

func newMocked(t *testing.T, config string) *mocked {
	t.Parallel()
	group := faketest.NewCloud(t, fake.Options{}).AddGroup(fake.GroupOptions{Hooks: []fake.Hook{{Name: "lastcall"}}, NoReplacements: true})
	m := &mocked{Rig: rig.On(t, group.Launch(fake.InstanceOptions{ID: "i-1234567890abcdef0"})), port: freePort(t)}
	m.Env = append(m.Env, fake.EndpointVariable+"=http://127.0.0.1:"+m.port)
	m.WriteFile("mock.json", `{"metadata": {"values": {"instance-life-cycle": "spot"}}}`)
	m.show("")
	m.Configure(config)
	m.StartDaemon()
	m.WaitStatus("the group is known", func(s api.Status) bool { return s.Group == group.Name() && s.State == api.Serving })
	t.Cleanup(func() {
		if n := m.Count("imds"); n > 0 {
			t.Errorf("%d requests went to the fake's IMDS", n)
		}
	})
	return m
}

// show starts the mock anew, with all notices delayed but one. That also makes it
// forget its tokens.
func (m *mocked) show(notice string, args ...string) {
	if m.mock != nil {
		m.mock.Kill()
	}
	args = append(args, "--imdsv2", "--hostname", "127.0.0.1", "--port", m.port, "--config-file", m.Path("mock.json"))
	for _, delay := range []string{spotAndEvents, rebalance, lifecycle} {
		if delay != notice {
			args = append(args, delay, "86400")
		}
	}
	mock := tool("ec2-metadata-mock", args...)
	mock.Env = []string{"GOMAXPROCS=1"} // it keeps its tokens in a map without a lock
	m.mock = serve(m.Rig, mock, m.port)
}

// settle waits for the daemon to poll a path again. The mock logs each request.
func (m *mocked) settle(path string) {
	polls := func() int { return strings.Count(m.mock.Stderr(), path) }
	want := polls() + 4
	m.Eventually("more polls of "+path+" arrive", func() bool { return polls() >= want })
}

func TestTheMockWithoutNoticesStartsNothingAndPassesDoctor(t *testing.T) {
	m := newMocked(t, "imds: {interval: 10ms}")
	m.MustRun("run", "--", "true")
	m.settle("events/maintenance/scheduled")
	if status := m.Status(); status.State != api.Serving || status.AtRisk || len(status.Problems) > 0 || !m.Protected() {
		t.Errorf("the status is %+v", status)
	}
	m.MustRun("doctor", "--config", m.ConfigFile)
}

func TestTheMocksSpotNoticeSetsTheDeadline(t *testing.T) {
	for _, action := range []string{"terminate", "stop"} {
		t.Run(action, func(t *testing.T) {
			m := newMocked(t, `steps: [{type: command, run: [sh, -c, "echo $LASTCALL_REASON $LASTCALL_INSTANCE_ID >ran"]}]`)
			deadline := time.Now().Add(100 * time.Second).Truncate(time.Second)
			m.show(spotAndEvents, "spot", "--action", action, "--time", deadline.UTC().Format(time.RFC3339))

			// The daemon corrects for AWS's clock, which it reads to the second.
			if report := drained(t, m.Rig); report.Deadline.Sub(deadline).Abs() > 2*time.Second {
				t.Errorf("the deadline is %s, want %s", report.Deadline, deadline)
			}
			if ran := m.ReadFile("ran"); ran != "spot "+m.ID()+"\n" {
				t.Errorf("the step wrote %q", ran)
			}
		})
	}
}

func TestASpotNoticeWhoseTimeSlidesIsOneDrainWithOneDeadline(t *testing.T) {
	m := newMocked(t, "")
	job := startJob(m.Rig)
	m.show(spotAndEvents, "spot")
	first := m.WaitState(api.Draining)
	for time.Until(first.Deadline) > fake.SpotWarning-3*time.Second {
		m.settle("spot/instance-action")
	}
	m.WriteFile("finish", "")
	if report := drained(t, m.Rig); job.Wait().Code != 0 || len(report.Notices) != 1 || !report.Deadline.Equal(first.Deadline) {
		t.Errorf("the deadline was %s, and the report is %+v", first.Deadline, report)
	}
}

func TestTheMocksHibernationLeavesTheJobRunning(t *testing.T) {
	m := newMocked(t, "")
	job := startJob(m.Rig)
	m.show(spotAndEvents, "spot", "--action", "hibernate")
	m.WaitStatus("the notice is seen", func(s api.Status) bool { return s.Reason == drain.Hibernate })
	m.WriteFile("finish", "")
	if code := job.Wait().Code; code != 0 {
		t.Errorf("the job exited %d", code)
	}
}

func TestTheMocksRebalanceNoticePauses(t *testing.T) {
	m := newMocked(t, "rebalance: {action: pause}")
	m.show(rebalance)
	m.WaitState(api.Paused)
	if code := m.Run("run", "--", "true").Code; code != 75 {
		t.Errorf("a job exited %d, want it refused", code)
	}
}

func TestTheMocksTargetStateHoldsTheHookUntilTheJobEnds(t *testing.T) {
	m := newMocked(t, "")
	job := startJob(m.Rig)
	m.ForceTerminate()
	m.show(lifecycle)
	m.Eventually("a heartbeat is sent", func() bool { return len(m.Action("lastcall").Heartbeats) > 0 })
	if !m.Action("lastcall").Open() {
		t.Fatal("the hook was closed while the job ran")
	}
	m.WriteFile("finish", "")
	m.Eventually("the hook is completed", func() bool { return m.Action("lastcall").Completed })
	if report := drained(t, m.Rig); job.Wait().Code != 0 || report.Reason != drain.Lifecycle {
		t.Errorf("the report is %+v", report)
	}
}

func TestTheMocksMaintenanceEventDrainsWhenNearAndIsUndoneWhenCanceled(t *testing.T) {
	m := newMocked(t, "imds: {interval: 10ms}\nsteps: [{type: command, run: [touch, ran], restore: [touch, restored]}]")
	schedule := func(in time.Duration, state string) time.Time {
		start := time.Now().Add(in).Truncate(time.Second)
		m.show(spotAndEvents, "events", "--code", "instance-stop", "--state", state, "--not-before", start.UTC().Format(time.RFC3339))
		return start
	}
	schedule(24*time.Hour, "active")
	m.settle("events/maintenance/scheduled")
	if m.Status().State != api.Serving {
		t.Fatal("tomorrow's event started a drain")
	}

	start := schedule(5*time.Minute, "active")
	if report := drained(t, m.Rig); report.Reason != drain.Maintenance || report.Deadline.Sub(start).Abs() > 2*time.Second {
		t.Errorf("the event starts at %s, and the report is %+v", start, report)
	}

	schedule(5*time.Minute, "canceled")
	m.WaitState(api.Serving)
	m.WaitFile("restored")
}
