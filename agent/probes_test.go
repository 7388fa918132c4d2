package agent_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/sim"
)

// A condition is what a probe finds. It starts as false.
type condition struct {
	mu     sync.Mutex
	answer bool
	err    error
	looks  int
}

func (c *condition) set(answer bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.answer, c.err = answer, err
}

func (c *condition) ask() (bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.looks++
	return c.answer, c.err
}

func (c *condition) asked() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.looks
}

// probe adds one that is looked at every second. Those of systemd have no name.
func (s *story) probe(kind agent.ProbeKind, name string, lag time.Duration) *condition {
	c := new(condition)
	s.AddProbe(agent.Probe{Kind: kind, Name: name}, time.Second, lag, c.ask)
	return c
}

func TestBusyProbeCountsAsAJob(t *testing.T) {
	tell(t, func(s *story) {
		builds := s.probe(agent.BusyProbe, "builds", 0)
		s.start()
		s.pass(10 * time.Second)
		s.expectProtected(false)
		builds.set(true, nil)
		s.pass(moment)
		jobs := s.status().Jobs
		s.expect(s.Protected() && len(jobs) == 1 && jobs[0].Probe == "builds", "a protected job that names the probe")

		s.Stop()
		s.pass(2 * time.Minute)
		s.start()
		s.pass(2 * time.Minute)
		s.expect(s.Protected() && s.published(api.EventJobStarted) == 1, "the same job after a restart")
		builds.set(false, nil)
		s.pass(time.Minute + moment)
		s.expect(!s.Protected() && s.eventsOf(api.EventJobEnded)[0].Outcome == api.JobFinished, "its end, and the release")
	})
}

func TestBusyProbeHoldsTheHook(t *testing.T) {
	tell(t, func(s *story) {
		s.slowPolls()
		builds := s.probe(agent.BusyProbe, "builds", 0)
		web := s.step("web", drain.Stop, &sim.Step{})
		builds.set(true, nil)
		s.start()
		s.ForceTerminate()
		s.pass(20 * time.Minute)
		s.expect(s.Action("lastcall").Open() && !web.Taken(), "the hook to be held, and nothing stopped")
		builds.set(false, nil)
		s.until(3*time.Second, "the hook to be completed", s.hookCompleted)
		s.expect(s.report().Jobs.Finished == 1, "the work in the report")
	})
}

func TestCordonEndsOnlyAfterAFreshLook(t *testing.T) {
	tellEach(t, usual, map[string]time.Duration{"a quick probe": 0, "one whose answer is on its way": 5 * time.Second}, func(s *story, lag time.Duration) {
		builds := s.probe(agent.BusyProbe, "builds", lag)
		// The worker takes one more job just as it is told to take none.
		s.plainStep("runner", drain.Cordon, func(context.Context, *drain.Env) error {
			time.Sleep(300 * time.Millisecond)
			builds.set(true, nil)
			return nil
		})
		s.start()
		s.pass(7 * time.Second)
		s.drain(api.DrainRequest{})
		s.pass(time.Minute)
		s.expect(s.status().Phase == drain.Cordon && s.status().JobCount == 1, "cordon to wait for that job")
	})
}

func TestProbedWorkThatADeadlineEndsIsCutOff(t *testing.T) {
	tell(t, func(s *story) {
		builds := s.probe(agent.BusyProbe, "builds", 0)
		s.plainStep("runner", drain.Stop, func(context.Context, *drain.Env) error {
			builds.set(false, nil)
			time.Sleep(5 * time.Second)
			return nil
		})
		builds.set(true, nil)
		s.start()
		s.spot(2 * time.Minute)
		s.pass(115 * time.Second)
		jobs := s.report().Jobs
		s.expect(jobs.Finished == 0 && slices.Equal(jobs.CutOff, []string{"probe:builds"}), "the work to be reported as cut off")
		s.expectState(api.Drained)
	})
}

func TestWorkerThatStopsAnsweringAsItWindsDownIsJudgedByItsStep(t *testing.T) {
	type windDown struct {
		takes   time.Duration
		process string // if the probe looks at processes, and does not ask
		want    api.Outcome
		after   time.Duration
	}
	tellEach(t, usual, map[string]windDown{
		"it exits in time":             {takes: time.Minute, want: api.JobFinished, after: 55 * time.Second},
		"it does not":                  {takes: forever, want: api.JobCutOff, after: 90 * time.Second},
		"a process probe sees its end": {takes: forever, process: "job", want: api.JobFinished, after: 10 * time.Second},
	}, func(s *story, c windDown) {
		tasks := s.probe(agent.BusyProbe, "tasks", 0)
		s.Config.Busy[0].Process = c.process
		s.ownStep("worker", drain.Cordon, sim.Quieter{Step: &sim.Step{}, Winding: c.takes, Exits: true})
		tasks.set(true, nil)
		s.start()
		s.spot(2 * time.Minute)
		s.pass(10 * time.Second)
		tasks.set(false, nil)
		s.pass(c.after - 10*time.Second)
		s.expect(s.Protected(), "protection while the work may go on")
		s.until(10*time.Second, "the job to end", func() bool { return s.published(api.EventJobEnded) == 1 })
		s.expect(s.eventsOf(api.EventJobEnded)[0].Outcome == c.want, "it to be "+string(c.want))
	})
}

func TestProbeWithoutAnAnswerCountsAsBusyForTenMinutes(t *testing.T) {
	tell(t, func(s *story) {
		s.slowPolls()
		s.probe(agent.BusyProbe, "calls", 0).set(false, errors.New("500 Internal Server Error"))
		s.start()
		s.ForceTerminate()
		s.pass(10*time.Minute - time.Second)
		s.expect(!s.hookCompleted() && strings.Contains(s.problem("probe"), "calls"), "the hook to be held, and a problem that names the probe")
		s.until(5*time.Second, "the hook to be completed", s.hookCompleted)
	})
}

func TestSlowProbeHoldsUpNothingAndNeverOverlapsItself(t *testing.T) {
	tell(t, func(s *story) {
		slow, quick := s.probe(agent.BusyProbe, "slow", time.Hour), s.probe(agent.BusyProbe, "quick", 0)
		s.start()
		s.expectWorking(s.job(time.Second))
		s.pass(time.Minute)
		s.expect(slow.asked() == 1 && quick.asked() == 61, "one look at the slow probe, and one a second at the other")
		s.spot(2 * time.Minute)
		s.until(116*time.Second, "the drain to end", func() bool { return s.status().State == api.Drained })
	})
}

func TestWorkOfAProbeThatLeftTheConfigIsForgotten(t *testing.T) {
	tell(t, func(s *story) {
		s.probe(agent.BusyProbe, "builds", 0).set(true, nil)
		s.start()
		s.pass(5 * time.Second)
		s.Config.Busy = nil
		s.Restart()
		s.until(2*time.Minute, "the release", func() bool { return !s.Protected() })
	})
}

func TestReadinessGatesEntryAndOnlyThat(t *testing.T) {
	tellEach(t, usual, map[string]agent.Probe{
		"a ready probe": {Kind: agent.ReadyProbe, Name: "health"}, "the units' start": {Kind: agent.StartedProbe},
	}, func(s *story, probe agent.Probe) {
		healthy, entries := s.probe(probe.Kind, probe.Name, 0), make(chan struct{}, 10)
		s.ownStep("register", drain.Cordon, undoable{nothing, func(context.Context, *drain.Env) error { entries <- struct{}{}; return nil }})
		dns, web := s.step("dns", drain.Cordon, &sim.Step{}), s.step("web", drain.Stop, &sim.Step{})
		s.start()
		s.pass(time.Minute)
		s.expect(len(entries) == 0 && s.status().Starting, "no entry yet")
		s.expectWorking(s.job(time.Second))
		healthy.set(true, nil)
		s.pass(moment)
		healthy.set(false, nil)
		s.Restart()
		s.pass(time.Minute)
		s.expect(len(entries) == 2 && !s.status().Starting, "an entry by each process, although the probe has failed since")

		s.drain(api.DrainRequest{})
		s.resume()
		s.pass(time.Minute)
		s.expect(!web.Taken() && dns.Taken() && len(entries) == 2, "the workload to be back, and no traffic")
		healthy.set(true, nil)
		s.until(5*time.Second, "traffic", func() bool { return !dns.Taken() && len(entries) == 3 })
	})
}

func TestLookFromBeforeTheRestoreDoesNotMakeTheInstanceReady(t *testing.T) {
	tell(t, func(s *story) {
		healthy := s.probe(agent.ReadyProbe, "health", 10*time.Second)
		dns := s.step("dns", drain.Cordon, &sim.Step{})
		s.step("web", drain.Stop, &sim.Step{})
		healthy.set(true, nil)
		s.start()
		s.pass(time.Second)
		s.drain(api.DrainRequest{})
		healthy.set(false, nil)
		s.pass(3 * time.Second)
		s.resume()
		s.pass(time.Minute)
		s.expect(dns.Taken(), "no traffic")
	})
}

var ourLaunchHook = fake.Hook{Name: "lastcall-launch", Launch: true, Heartbeat: 10 * time.Minute}

func (s *story) launched() bool { return s.Action(ourLaunchHook.Name).Result == "CONTINUE" }

func TestLaunchHookIsCompletedOnceTheInstanceWorks(t *testing.T) {
	group := fake.GroupOptions{Hooks: []fake.Hook{ourHook, ourLaunchHook, {Name: "deploy", Launch: true}}}
	tellEach(t, member(group, fake.InstanceOptions{TagsInIMDS: true}), map[string]agent.Probe{
		"by its ready probe": {Kind: agent.ReadyProbe, Name: "health"}, "by its boot": {Kind: agent.BootedProbe},
	}, func(s *story, probe agent.Probe) {
		works := s.probe(probe.Kind, probe.Name, 0)
		s.start()
		s.pass(time.Minute)
		s.Restart()
		s.pass(time.Minute)
		s.expect(!s.launched() && s.status().WaitingFor != "", "the hook to wait, and the status to say for what")
		s.cloud.Inject(fake.Fault{On: complete, Kind: fake.Throttle, Times: 2})
		works.set(true, nil)
		s.until(10*time.Second, "the launch hook to be completed", s.launched)
		s.pass(time.Minute)
		s.expect(s.Action("deploy").Open() && s.Count(complete) == 3 && len(s.status().Problems) == 0, "no more calls, and the other hook left alone")
	})
}

func TestLaunchHookOfAnInstanceThatNeverWorksIsLeftToItsTimeout(t *testing.T) {
	tellIn(t, fake.GroupOptions{Hooks: []fake.Hook{ourHook, ourLaunchHook}, NoReplacements: true}, func(s *story) {
		s.slowPolls()
		s.probe(agent.ReadyProbe, "health", 0)
		logs := s.step("logs", drain.Flush, &sim.Step{})
		s.start()
		s.until(11*time.Minute, "the termination hook to be completed", s.hookCompleted)
		launch := s.Action(ourLaunchHook.Name)
		s.expect(launch.Expired && len(launch.Heartbeats) == 0 && len(logs.Runs()) == 1, "a launch that timed out, and its logs")
	})
}

func TestLaunchIntoAWarmPoolWaitsOnlyForTheBoot(t *testing.T) {
	pool := fake.GroupOptions{Hooks: []fake.Hook{ourHook, ourLaunchHook}, WarmPool: fake.WarmedRunning, Reuse: true}
	tellOf(t, member(pool, fake.InstanceOptions{Warm: true, TargetDelay: 10 * time.Second}), func(s *story) {
		booted, healthy := s.probe(agent.BootedProbe, "", 0), s.probe(agent.ReadyProbe, "health", 0)
		web := s.step("web", drain.Stop, &sim.Step{})
		s.start()
		s.pass(time.Minute)
		s.expect(!s.launched(), "the hook to wait for user data")
		booted.set(true, nil)
		s.until(2*time.Second, "the launch hook to be completed", s.launched)
		for range 2 {
			s.pass(time.Minute)
			s.ReturnToService()
			s.pass(time.Minute)
			s.expect(!s.launched() && !web.Taken(), "the workload to be back, and the hook to wait until it is ready")
			healthy.set(true, nil)
			s.until(2*time.Second, "the launch hook to be completed", s.launched)
			s.pass(time.Minute)
			s.ScaleIn()
			s.until(5*time.Second, "the return to the pool", s.hookCompleted)
			healthy.set(false, nil)
		}
		s.expect(len(web.Runs()) == 2, "a drain for each return, and none for the launch")
	})
}

func TestDeniedLaunchHookIsAProblem(t *testing.T) {
	tellIn(t, fake.GroupOptions{Hooks: []fake.Hook{ourLaunchHook}}, func(s *story) {
		allow := s.cloud.Inject(fake.Fault{On: complete, Kind: fake.Deny})
		s.start()
		s.pass(10 * time.Second)
		s.expect(strings.Contains(s.problem("launch_hook"), complete), "a problem that names the call")
		allow()
		s.until(10*time.Second, "the launch hook to be completed", func() bool { return s.launched() && s.problem("launch_hook") == "" })
	})
}

func TestWaitOnTheWayIntoThePoolIsNotTakenForTheLaunchOutOfIt(t *testing.T) {
	pool := fake.GroupOptions{Hooks: []fake.Hook{ourHook}, WarmPool: fake.WarmedRunning, Reuse: true}
	tellIn(t, pool, func(s *story) {
		s.probe(agent.ReadyProbe, "health", 0)
		s.start()
		s.ScaleIn()
		s.until(5*time.Second, "the return to the pool", s.hookCompleted)
		s.Group().SetHooks(ourHook, ourLaunchHook)
		s.cloud.Inject(fake.Fault{On: describe, Kind: fake.Delay, Delay: time.Second})
		s.ReturnToService()
		s.pass(time.Minute)
		s.expect(s.State().Lifecycle == fake.PendingWait, "the launch hook to wait until the instance is ready")
	})
}
