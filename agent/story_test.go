package agent_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap/zaptest"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
	"github.com/lastcalld/lastcall/test/sim"
)

// The tests here are stories about one instance. They run the machine in its loop,
// with the real SDK clients against the fake, on simulated time.

const (
	setProtection = "SetInstanceProtection"
	describe      = "DescribeAutoScalingInstances"
	heartbeat     = "RecordLifecycleActionHeartbeat"
	complete      = "CompleteLifecycleAction"
	targetPath    = "autoscaling/target-lifecycle-state"
	spotPath      = "spot/instance-action"

	forever = 1000 * time.Hour
	moment  = 1100 * time.Millisecond // one poll of the target state, and a little
	reread  = 150 * time.Second       // the longest that a small group's member goes without reading its entry
)

var ourHook = fake.Hook{Name: "lastcall", Heartbeat: 5 * time.Minute}

type story struct {
	*testing.T
	*sim.Node
	cloud *fake.Cloud
	jobs  int

	mu     sync.Mutex
	events []api.Event
}

// tell runs a story about the only instance of a group with our hook.
func tell(t *testing.T, plot func(s *story)) {
	t.Helper()
	tellOf(t, usual, plot)
}

func tellIn(t *testing.T, group fake.GroupOptions, plot func(s *story)) {
	t.Helper()
	tellOf(t, member(group, fake.InstanceOptions{Age: time.Hour}), plot)
}

// tellEach runs a story once for each of its variants.
func tellEach[Variant any](t *testing.T, launch func(*fake.Cloud) *fake.Instance, variants map[string]Variant, plot func(*story, Variant)) {
	t.Helper()
	t.Parallel()
	for name, variant := range variants {
		t.Run(name, func(t *testing.T) { tellOf(t, launch, func(s *story) { plot(s, variant) }) })
	}
}

// usual is the instance that tell tells of.
var usual = member(fake.GroupOptions{Hooks: []fake.Hook{ourHook}}, fake.InstanceOptions{Age: time.Hour})

func member(group fake.GroupOptions, instance fake.InstanceOptions) func(*fake.Cloud) *fake.Instance {
	return func(c *fake.Cloud) *fake.Instance { return c.AddGroup(group).Launch(instance) }
}

func tellOf(t *testing.T, launch func(*fake.Cloud) *fake.Instance, plot func(s *story)) {
	t.Helper()
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := &story{T: t, cloud: faketest.NewCloud(t, fake.Options{})}
		s.Node = sim.NewNode(launch(s.cloud))
		s.Log, s.Observe = zaptest.NewLogger(t), func(event api.Event) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.events = append(s.events, event)
		}
		defer s.PowerOff()
		plot(s)
	})
}

// pass lets time go by, and everything come to rest.
func (s *story) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (s *story) start() {
	s.Start()
	s.pass(0)
}

// slowPolls makes a story of hours cheap.
func (s *story) slowPolls() {
	s.Config.IMDS = config.IMDS{Interval: 5 * time.Second}
	s.CheapPolls()
}

// until lets time pass until the condition holds, and fails if that takes too long.
func (s *story) until(limit time.Duration, what string, holds func() bool) {
	s.Helper()
	for end := time.Now().Add(limit); !holds() && time.Now().Before(end); {
		s.pass(min(time.Second, time.Until(end)))
	}
	s.expect(holds(), what+" within "+limit.String())
}

func (s *story) hookCompleted() bool { return s.Action("lastcall").Completed }

func (s *story) job(length time.Duration) *sim.Job { return s.run(&sim.Job{Length: length}) }

func (s *story) run(job *sim.Job) *sim.Job {
	s.jobs++
	job.ID = "job-" + strconv.Itoa(s.jobs)
	s.Node.Run(job)
	s.pass(0)
	return job
}

func (s *story) step(name string, phase drain.Phase, step *sim.Step, after ...string) *sim.Step {
	s.Config.Steps = append(s.Config.Steps, step.Spec(name, phase, after...))
	return step
}

// A runFunc is a step that is no more than its Run.
type runFunc func(context.Context, *drain.Env) error

func (run runFunc) Run(ctx context.Context, env *drain.Env) error { return run(ctx, env) }

func (s *story) plainStep(name string, phase drain.Phase, run runFunc) { s.ownStep(name, phase, run) }

func (s *story) ownStep(name string, phase drain.Phase, step drain.Step) {
	s.Config.Steps = append(s.Config.Steps, drain.Spec{Name: name, Type: drain.Type{Name: "story"}, Phase: phase, Step: step})
}

func (s *story) lastSpec() *drain.Spec { return &s.Config.Steps[len(s.Config.Steps)-1] }

func (s *story) spot(in time.Duration) (deadline time.Time) {
	s.ShowSpotNotice(fake.SpotTerminate, in)
	return time.Now().Add(in)
}

func (s *story) drain(request api.DrainRequest) {
	s.Helper()
	if _, err := s.Daemon().Drain(request); err != nil {
		s.Fatal(err)
	}
	s.pass(0)
}

func (s *story) resume() {
	s.Helper()
	if _, err := s.Daemon().Resume(); err != nil {
		s.Fatal(err)
	}
	s.pass(0)
}

func (s *story) status() api.Status {
	s.Helper()
	status, err := s.Daemon().Status()
	if err != nil {
		s.Fatal(err)
	}
	return status
}

func (s *story) report() api.Report {
	s.Helper()
	report, err := s.Daemon().Report()
	if err != nil {
		s.Fatal(err)
	}
	return report
}

func (s *story) stepReport(name string) api.StepReport {
	steps := s.report().Steps
	return steps[slices.IndexFunc(steps, func(step api.StepReport) bool { return step.Name == name })]
}

func (s *story) published(kind api.EventType) int { return len(s.eventsOf(kind)) }

func (s *story) eventsOf(kind api.EventType) []api.Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.events), func(event api.Event) bool { return event.Type != kind })
}

// problem returns the message of the problem with this code, or "".
func (s *story) problem(code string) string {
	for _, problem := range s.status().Problems {
		if problem.Code == code {
			return problem.Message
		}
	}
	return ""
}

func (s *story) expect(holds bool, what string) {
	s.Helper()
	if !holds {
		s.Fatalf("expected %s\nstatus: %+v\ninstance: %+v", what, s.status(), s.State())
	}
}

func (s *story) expectState(want api.State) {
	s.Helper()
	s.expect(s.status().State == want, "the state "+string(want))
}

func (s *story) expectProtected(want bool) {
	s.Helper()
	s.expect(s.Protected() == want, "protection to be "+strconv.FormatBool(want))
}

func (s *story) expectCalls(operation string, want int) {
	s.Helper()
	if got := s.Count(operation); got != want {
		s.Fatalf("%d calls of %s, want %d", got, operation, want)
	}
}

func (s *story) expectFate(job *sim.Job, want sim.Fate) sim.Result {
	s.Helper()
	result := job.Result()
	if result.Fate != want {
		s.Fatalf("%s: %+v, want it %s", job.ID, result, want)
	}
	return result
}

func (s *story) expectWorking(job *sim.Job) {
	s.Helper()
	if result := job.Result(); !result.Working() {
		s.Fatalf("%s: %+v, want it working", job.ID, result)
	}
}

func (s *story) expectRefused(job *sim.Job, code api.ErrorCode) string {
	s.Helper()
	refusal := s.expectFate(job, sim.Refused).Refusal
	if !api.Refused(refusal, code) {
		s.Fatalf("%s was refused with %#v, want %s", job.ID, refusal, code)
	}
	return refusal.Error()
}

// expectAt allows for IMDS's times being whole seconds, and for one poll.
func (s *story) expectAt(what string, got, want time.Time) {
	s.Helper()
	if got.Sub(want).Abs() > moment {
		s.Fatalf("%s at %s, want %s", what, got.Format(time.TimeOnly), want.Format(time.TimeOnly))
	}
}

func heard(job *sim.Job, kind api.EventType) (events []api.Event) {
	for _, event := range job.Result().Events {
		if event.Type == kind {
			events = append(events, event)
		}
	}
	return events
}
