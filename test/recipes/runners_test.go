package recipes

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/internal/when"
	"github.com/lastcalld/lastcall/test/sim"
)

// agentScript plays the CI agent. It runs each file that appears in queue/ as a build,
// between the page's scripts if they are there, and exits after SIGTERM once it has no build.
const agentScript = `#!/bin/sh
if [ "$1" = bootstrap ]; then
	sh -e environment && sh "queue/$BUILDKITE_JOB_ID" && sh -e pre-exit && echo "$BUILDKITE_JOB_ID" >>passed
	exit
fi
trap 'finish=yes' TERM
touch listening environment pre-exit
until [ -n "$finish" ]; do
	for build in queue/*; do
		[ -e "$build" ] || continue
		BUILDKITE_JOB_ID=${build#queue/} "$0" bootstrap
		rm "$build"
	done
	sleep 0.02
done
`

// startBuild returns once a build runs. It lasts until the file "<id>.done" exists.
func (h *host) startBuild(id string) {
	h.WriteFile("build", fmt.Sprintf("touch %[1]s.started; until [ -e %[1]s.done ]; do sleep 0.02; done", id))
	h.run("mkdir -p queue; mv build queue/" + id)
	h.WaitFile(id + ".started")
}

func (h *host) waitLifecycle(want fake.Lifecycle) {
	h.t.Helper()
	h.Eventually("the instance is "+string(want), func() bool { return h.State().Lifecycle == want })
}

func TestARunnerBuildsOnlyInServiceOnTwoRoundTripsThroughThePoolAndARefresh(t *testing.T) {
	t.Parallel()
	h := ciRunners.follow(t, func(c *fake.Cloud, p page) *fake.Instance {
		return c.AddGroup(p.group()).Launch(fake.InstanceOptions{Warm: true, OnDemand: true})
	})
	h.Env = append(h.Env, "LASTCALL_PROTECTION_LINGER=0s")
	h.install("buildkite-agent", agentScript)
	const unit = "buildkite-agent.service"

	h.StartDaemon()
	runner := h.startUnit(unit)
	h.WaitState(api.Waiting)
	h.waitLifecycle(fake.WarmedStopped) // which takes the launch hook
	h.WaitCalls("autoscaling/target-lifecycle-state", 5)
	if h.Exists("listening") {
		t.Fatal("the runner started in the pool")
	}
	runner.Kill()

	leavePool := func() {
		h.StopDaemon()
		h.Group().SetDesired(1)
		h.StartDaemon()
		runner = h.startUnit(unit)
		h.waitLifecycle(fake.InService)
	}
	for _, build := range []string{"first", "second"} {
		leavePool()
		h.startBuild(build)
		h.Eventually("the probe has protected the build", h.Protected)
		h.Group().SetDesired(0)
		if state := h.State(); !state.Protected || state.Lifecycle != fake.InService {
			t.Fatalf("in the %s build the instance is %+v", build, state)
		}
		h.WriteFile(build+".done", "")
		h.waitLifecycle(fake.WarmedStopped)
		if hook := h.Action("lastcall"); !hook.Completed || runner.Wait().Code != 0 {
			t.Fatalf("after the %s build the hook is %+v", build, hook)
		}
	}

	leavePool()
	h.WriteFile("environment", h.block("hooks/environment"))
	h.WriteFile("pre-exit", h.block("hooks/pre-exit"))
	h.startBuild("third")
	if !h.Protected() {
		t.Error("with the scripts, the build began before it was protected")
	}
	h.Group().Refresh(refreshMode(h.page))
	h.Eventually("a heartbeat is sent", func() bool { return len(h.Action("lastcall").Heartbeats) > 0 && h.Action("lastcall").Open() })
	h.WriteFile("third.done", "")
	h.waitLifecycle(fake.Terminated)
	if passed := h.ReadFile("passed"); passed != "first\nsecond\nthird\n" || slices.ContainsFunc(h.Actions(), func(a fake.Action) bool { return !a.Completed }) || runner.Wait().Code != 0 {
		t.Errorf("the builds that passed are %q, and the hooks %+v", passed, h.Actions())
	}
}

func TestTheScriptsFailNoBuildWithoutTheDaemon(t *testing.T) {
	t.Parallel()
	h := ciRunners.follow(t, anywhere)
	h.install("lastcall", "#!/bin/sh\nexit 69\n") // the real one first waits 5 s for the daemon
	out := h.run("BUILDKITE_JOB_ID=1\n" + h.block("hooks/environment") + h.block("hooks/pre-exit"))
	if !strings.Contains(out, "not protected") {
		t.Errorf("the build's log has no warning: %q", out)
	}
}

func refreshMode(p page) fake.RefreshMode {
	return fake.RefreshMode(p.find(`"ScaleInProtectedInstances": "(\w+)"`))
}

// A runner plays the CI agent on a queue that is never idle. It also stands in for
// the step that signals it, and waits for it.
type runner struct {
	sim.Step
	busy sync.WaitGroup

	mu             sync.Mutex
	passed, failed int
	lastBuild      time.Time // when it was reported
	killed         bool
}

const (
	buildTime = 25 * time.Minute
	// handOver lies between accepting a build and its process, and between that
	// process's exit and the build's report.
	handOver = 10 * time.Second
)

// start starts the unit, as a boot or a restore does.
func (r *runner) start(s *story, node *sim.Node) {
	r.busy.Go(func() {
		for !r.Taken() && when.Sleep(s.Context(), handOver) {
			s.building.Store(true)
			when.Sleep(s.Context(), buildTime)
			s.building.Store(false)
			when.Sleep(s.Context(), handOver)
			r.mu.Lock()
			if r.lastBuild = time.Now(); !r.killed && node.State().Power == fake.Running {
				r.passed++
			} else {
				r.failed++
			}
			r.mu.Unlock()
		}
	})
}

// Run implements drain.Step.
func (r *runner) Run(ctx context.Context, env *drain.Env) error {
	if err := r.Step.Run(ctx, env); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.killed = true
	})()
	r.busy.Wait()
	return ctx.Err()
}

// expectNoBuildCutOff checks a runner whose instance has just gone.
func (r *runner) expectNoBuildCutOff(s *story, node *sim.Node, builds int) {
	s.Helper()
	r.busy.Wait()
	s.expect(r.passed == builds && r.failed == 0, "%d builds to pass: %d passed and %d failed", builds, r.passed, r.failed)
	s.expectHookCompleted(node, r.lastBuild)
	s.cleanReport(node)
}

func bootRunner(s *story, group *fake.Group) (*sim.Node, *runner) {
	r := new(runner)
	node := s.boot(group.Launch(fake.InstanceOptions{OnDemand: true, Age: time.Hour}), r)
	r.start(s, node)
	return node, r
}

func TestARefreshCutsOffNoBuildOnAQueueThatIsNeverIdle(t *testing.T) {
	const secondBuild = buildTime + 2*handOver
	for moment, at := range map[string]time.Duration{
		"as a build is accepted": secondBuild + time.Second,
		"in mid-build":           secondBuild + time.Minute,
		"as a build is reported": 2*secondBuild - handOver + time.Second,
	} {
		t.Run(moment, func(t *testing.T) {
			ciRunners.tell(t, func(s *story) {
				s.poll = 4 * time.Second // so that the notice is seen within the hand-over
				node, r := bootRunner(s, s.cloud.AddGroup(s.group()))
				s.pass(at)
				node.Group().Refresh(refreshMode(s.page))
				s.within(time.Hour, "the instance is replaced", gone(node))
				r.expectNoBuildCutOff(s, node, 2)
			})
		})
	}
}

func TestTheDefaultRefreshGetsPastABusyRunnerOnlyWithADrain(t *testing.T) {
	ciRunners.tell(t, func(s *story) {
		node, r := bootRunner(s, s.cloud.AddGroup(s.group()))
		s.pass(time.Minute)
		node.Group().Refresh(fake.RefreshWait)
		s.pass(time.Hour + time.Minute)
		s.expect(node.State().Lifecycle == fake.InService, "the refresh to have given up: %+v", node.State())

		node.Group().Refresh(fake.RefreshWait)
		_, err := node.Daemon().Drain(api.DrainRequest{})
		must(s.T, err)
		s.within(buildTime, "the instance is replaced", gone(node))
		r.busy.Wait()
		s.expect(r.passed == 3 && r.failed == 0, "3 builds to pass: %d passed and %d failed", r.passed, r.failed)
	})
}

func TestTheRunnerIsStoppedForEveryKindOfPoolAndStartedAgainTwice(t *testing.T) {
	for _, pool := range []fake.Lifecycle{fake.WarmedStopped, fake.WarmedRunning, fake.WarmedHibernated} {
		t.Run(string(pool), func(t *testing.T) {
			ciRunners.tell(t, func(s *story) {
				opts, unit := s.group(), new(sim.Step)
				opts.WarmPool = pool
				group := s.cloud.AddGroup(opts)
				node := s.boot(group.Launch(fake.InstanceOptions{OnDemand: true, Age: time.Hour}), unit)
				for range 2 {
					build := s.job(node, "build", buildTime)
					group.SetDesired(0)
					s.within(buildTime+3*time.Minute, "the instance is in the pool", func() bool { return node.State().Lifecycle == pool })
					s.expectFate(build, sim.Finished)
					s.expect(unit.Taken() && node.Action("lastcall").Completed, "the runner stopped, and the hook completed")

					if pool == fake.WarmedStopped {
						node.PowerOff()
					}
					s.pass(10 * time.Minute)
					s.expect(unit.Taken(), "the runner to stay stopped in the pool")
					group.SetDesired(1)
					switch pool {
					case fake.WarmedStopped:
						node.Start()
					case fake.WarmedHibernated:
						node.Wake(10 * time.Minute)
					}
					s.within(2*time.Minute, "the runner is started", func() bool { return !unit.Taken() && s.state(node) == api.Serving })
				}
			})
		})
	}
}
