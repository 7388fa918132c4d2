package recipes

import (
	"context"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config/loader"
	"github.com/lastcalld/lastcall/agent/loop"
	"github.com/lastcalld/lastcall/agent/probe"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
	"github.com/lastcalld/lastcall/test/sim"
)

// A story runs real agents with a recipe's config and policy, on simulated time.
type story struct {
	*testing.T
	page
	cloud *fake.Cloud
	// poll is imds.interval. Polls are most of what a story costs.
	poll time.Duration
	// building and unready are what the config's busy and ready probes find.
	building, unready atomic.Bool
	ecsAgent          ecsAgent
	writeFile         func(name, content string) string // among the page's moved paths
}

func (r recipe) tell(t *testing.T, plot func(s *story)) {
	t.Helper()
	t.Parallel()
	h := r.follow(t, anywhere)
	s := &story{writeFile: h.WriteFile, poll: 30 * time.Second}
	server := httptest.NewServer(&s.ecsAgent)
	defer server.Close()
	s.ecsAgent.url = server.URL

	synctest.Test(t, func(t *testing.T) {
		s.T, s.page, s.cloud = t, r.read(t, h.Dir), faketest.NewCloud(t, fake.Options{})
		must(t, s.cloud.SetPolicy(h.policy))
		plot(s)
	})
}

// boot starts a daemon on an instance. The stand-ins take the place, in order, of
// the steps that would act on the host.
func (s *story) boot(instance *fake.Instance, standIns ...drain.Step) *sim.Node {
	s.Helper()
	cfg, err := loader.Parse("the page", []byte(withAgent(s.config, s.ecsAgent.url)))
	must(s.T, err)
	for i, spec := range cfg.Steps {
		if actor, ok := spec.Step.(drain.HostActor); ok && actor.ActsOnHost() {
			cfg.Steps[i].Step, standIns = standIns[0], standIns[1:]
		}
	}
	node := sim.NewNode(instance)
	cfg.StateDir, cfg.IMDS.Interval = node.Config.StateDir, s.poll
	node.Config, node.Looks = cfg, loop.Looks{}
	for _, p := range cfg.Busy {
		node.Looks[agent.Probe{Kind: agent.BusyProbe, Name: p.Name}] = look(s.building.Load)
	}
	for _, p := range cfg.Ready {
		node.Looks[agent.Probe{Kind: agent.ReadyProbe, Name: p.Name}] = look(func() bool { return !s.unready.Load() })
	}
	node.Start()
	s.Cleanup(node.PowerOff)
	s.pass(0)
	return node
}

func look(answer func() bool) probe.Look {
	return func(context.Context) (bool, error) { return answer(), nil }
}

// pass lets time go by, and everything come to rest.
func (s *story) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// within lets time go by until a condition holds.
func (s *story) within(limit time.Duration, what string, holds func() bool) {
	s.Helper()
	for end := time.Now().Add(limit); !holds(); s.pass(time.Second) {
		if time.Now().After(end) {
			s.Fatalf("waited %s in vain until %s", limit, what)
		}
	}
}

func (s *story) expect(holds bool, format string, args ...any) {
	s.Helper()
	if !holds {
		s.Fatalf("expected "+format, args...)
	}
}

func (s *story) job(node *sim.Node, id string, length time.Duration) *sim.Job {
	job := node.Run(&sim.Job{ID: id, Length: length})
	s.pass(0)
	return job
}

func (s *story) expectFate(job *sim.Job, want sim.Fate) sim.Result {
	s.Helper()
	result := job.Result()
	s.expect(result.Fate == want, "%s to be %s: %+v", job.ID, want, result)
	return result
}

func (s *story) state(node *sim.Node) api.State {
	s.Helper()
	status, err := node.Daemon().Status()
	must(s.T, err)
	return status.State
}

// cleanReport returns the report of a drain in which every step was done in full.
func (s *story) cleanReport(node *sim.Node) api.Report {
	s.Helper()
	report, err := node.Daemon().Report()
	must(s.T, err)
	s.expect(!report.Ended.IsZero(), "the drain to have ended: %+v", report)
	for _, step := range report.Steps {
		s.expect(step.Status == api.StepDone && !strings.Contains(step.Detail, "time ran out"), "every step to be done: %+v", step)
	}
	return report
}

// expectHookCompleted checks that the hook was held until the work was done, and no longer.
func (s *story) expectHookCompleted(node *sim.Node, workDone time.Time) {
	s.Helper()
	hook := node.Action("lastcall")
	s.expect(hook.Completed && !hook.Closed.Before(workDone) && hook.Closed.Sub(workDone) < 5*time.Second,
		"the hook to be completed just after %s: %+v", workDone, hook)
}

func gone(node *sim.Node) func() bool {
	return func() bool { return node.State().Power == fake.Gone }
}

// heard returns a job's first event of this type and reason, or the zero event.
func heard(job *sim.Job, kind api.EventType, reason drain.Reason) api.Event {
	events := job.Result().Events
	if i := slices.IndexFunc(events, func(e api.Event) bool { return e.Type == kind && e.Reason == reason }); i >= 0 {
		return events[i]
	}
	return api.Event{}
}
