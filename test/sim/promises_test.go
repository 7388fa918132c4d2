package sim_test

import (
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/sim"
)

var soak = flag.Int("schedules", 0, "play this many schedules from a new seed, in place of a few from a fixed one")

// TestPromises plays random schedules, and judges them by what the fake and the
// users' processes saw. A failure is shrunk, and printed with the flag that repeats it.
func TestPromises(t *testing.T) {
	set := func(name string, value int) {
		if option := flag.Lookup(name); option.Value.String() == option.DefValue {
			_ = option.Value.Set(strconv.Itoa(value))
		}
	}
	set("rapid.nofailfile", 1)
	if *soak > 0 {
		set("rapid.checks", *soak)
	} else {
		set("rapid.checks", 300)
		set("rapid.seed", 1)
	}
	// The order of goroutines at one instant is not seeded, so a failure may not
	// repeat. The story of the last one, which is the smallest, is kept.
	var story []string
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("what happened:\n%s", strings.Join(story, "\n"))
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		drawn := schedules.Draw(t, "schedule")
		rapid.SyncTest(t, func(t *rapid.T) {
			w := newWorld(drawn)
			if w.play(); len(w.broken) > 0 {
				story = w.diary
				t.Fatal(w.broken[0])
			}
		})
	})
}

func (w *world) require(promise int, holds bool, otherwise string, args ...any) {
	if !holds {
		fault := fmt.Sprintf("promise %d: ", promise) + fmt.Sprintf(otherwise, args...)
		w.note("BROKEN: %s", fault)
		w.locked(func() { w.broken = append(w.broken, fault) })
	}
}

func (w *world) flagIsMended(cleared time.Time) {
	if w.State().Lifecycle == fake.InService && !w.clearedLately() && !w.lateCalls() {
		exposed := w.atWork(func(r sim.Result) bool { return r.Grant.Protected && r.Started.Before(cleared) })
		w.require(1, len(exposed) == 0 || w.Protected(), "a flag that somebody cleared was not set again")
	}
}

// atWork returns the jobs that are working, that no deadline has given up on, and
// that the daemon can know of. One with a TTL is forgotten with the state.
func (w *world) atWork(counts func(sim.Result) bool) (ids []string) {
	for _, job := range w.Jobs() {
		result := job.Result()
		if result.Working() && counts(result) && !w.outOfTime(time.Now()) && (job.Request.TTL == 0 || !w.forgotSince(result.Started)) {
			ids = append(ids, job.ID)
		}
	}
	return ids
}

func (w *world) jobGranted(job *sim.Job, grant api.Grant) {
	w.note("%s starts", job.ID)
	w.require(1, grant.Protected || job.Request.Assigned || grant.Renewed || w.gone(), "a job was granted without protection")
	if state := w.State(); grant.Protected && state.Lifecycle == fake.InService {
		w.require(1, state.Protected || w.lateCalls() || w.clearedLately(), "a job was told that it is protected, and is not")
	}
}

func (w *world) daemonSaid(event api.Event) {
	w.note("daemon: %s %s %v %v", event.Message, event.Job, event.Step, event.Problem)
	w.judgeAccount(event)
	if event.Type == api.EventState {
		w.locked(func() {
			if w.serving = time.Now(); event.State != api.Serving {
				w.serving = time.Time{}
			}
		})
	}
	if event.Type == api.EventPhase && event.Phase == drain.Stop {
		w.require(2, !w.probedWorkGoesOn(), "the stop phase began under work that a probe shows")
	}
	if event.Type == api.EventState && event.State == api.Paused && w.Config.Rebalance.Action == config.RebalanceAuto {
		var spare bool
		w.locked(func() { spare = w.spare })
		w.require(6, spare || w.State().Lifecycle != fake.InService, "jobs were paused for a replacement that does not exist")
	}
	if event.Type == api.EventNotice {
		// The fake shows a change a moment before it tells of it.
		raised := event.Reason == drain.Lifecycle && w.State().Lifecycle != fake.InService
		w.locked(func() { raised = raised || w.raised[event.Reason] })
		w.require(6, raised, "a %s notice came from nowhere", event.Reason)
	}
}

func (w *world) cloudDid(event fake.Event) {
	if event.Kind == fake.RecordChanged && slices.Contains(w.zone.Values(recordName), w.State().PrivateIP) {
		w.require(5, w.ready() || w.lateCalls(), "traffic came back before the worker was ready")
	}
	if event.Instance != w.Instance {
		w.locked(func() { w.spare = w.spare || event.State.Lifecycle == fake.InService })
		return
	}
	w.note("cloud: %s", event.Text)
	if event.Subject == launchHook.Name {
		w.judgeLaunch(event)
		return
	}
	ours := event.Subject == w.Hook.Name
	switch event.Kind {
	case fake.Picked:
		again := retained(event.State.Lifecycle)
		w.departs(again, again)
	case fake.LifecycleChanged:
		w.locked(func() { w.moved = time.Now() })
		switch event.State.Lifecycle {
		case fake.ReplacingRootVolume:
			w.departs(true, false)
		case fake.RootVolumeReplaced:
			select {
			case w.newDisk <- struct{}{}:
			default:
			}
		default:
		}
	case fake.ProtectionChanged:
		if !event.State.Protected && event.State.Lifecycle == fake.InService && !w.lateCalls() && !w.clearedLately() {
			exposed := w.atWork(func(r sim.Result) bool { return r.Grant.Protected })
			w.require(1, len(exposed) == 0, "protection was cleared under a job")
		}
	case fake.HookOpened:
		if ours && w.Hook.Global > 0 { // load balancers can put this off, and the true deadline with it
			w.raise(drain.Lifecycle, w.Hook.Global-w.Hook.Heartbeat)
			w.raise(drain.Lifecycle, w.Hook.Global)
		}
	case fake.HookHeartbeat:
		w.require(3, ours, "somebody else's hook got a heartbeat")
	case fake.HookCompleted:
		w.require(3, ours, "somebody else's hook was completed")
		w.require(3, len(w.atWork(func(sim.Result) bool { return true })) == 0 || w.lateCalls(), "the hook was completed under a job")
		for _, step := range w.steps {
			// A later notice can start a step while the call is on its way.
			running := slices.ContainsFunc(step.Runs(), func(run sim.Run) bool { return run.Ended.IsZero() && run.Started.Before(event.Time) })
			w.require(3, !running || step.Deaf || w.lateCalls(), "the hook was completed under a step")
		}
		w.require(3, !w.probedWorkGoesOn() || w.lateCalls(), "the hook was completed under work that a probe shows")
		w.judgeCompletion()
	case fake.HookExpired:
		w.require(3, !ours || w.hindered(w.Action(w.Hook.Name)), "our hook expired")
	}
}

func retained(state fake.Lifecycle) bool { return strings.HasSuffix(string(state), ":Retained") }

// departs takes in that Auto Scaling will open the termination hooks.
func (w *world) departs(unheralded, again bool) {
	w.locked(func() {
		// A short retention can pass unseen, so its end need not count as a new notice.
		if w.unheralded = unheralded; !again {
			w.departures = append(w.departures, time.Now())
		}
	})
	w.raise(drain.Lifecycle, 0)
	if w.Hook.Global == 0 {
		return
	}
	// The deadline is counted from the earliest moment that the daemon may assume.
	if unheralded {
		w.raise(drain.Lifecycle, w.Hook.Global-w.Hook.Heartbeat-reread)
	}
	w.raise(drain.Lifecycle, w.Hook.Global-w.Hook.Heartbeat)
}

// spotDeadline is the moment at which EC2 would take the instance.
func (w *world) spotDeadline(noticed time.Time) {
	var down time.Duration
	var blind, restarted, overtime bool
	w.locked(func() {
		down, _ = within(w.downtime, noticed.Add(-time.Second))
		_, blind = within(w.faulty["imds"], noticed.Add(-2*pollInterval))
		// A later notice takes this one's place in IMDS.
		blind = blind || slices.ContainsFunc(w.Moves, func(m move) bool { return m.What == "hibernate" }) ||
			len(slices.DeleteFunc(slices.Clone(w.Moves), func(m move) bool { return m.What != "spot" })) > 1
		restarted = len(w.downtime) > 0
		// A drain that is resumed in its last second gets more time. IMDS cuts times to the second.
		_, overtime = within(w.downtime, time.Now().Add(-2*time.Second))
	})
	daemon := w.Daemon()
	if w.forgotSince(noticed) || blind || overtime || down > 5*time.Second || daemon == nil || time.Since(noticed) < time.Minute && down > 0 {
		return
	}
	report, err := daemon.Report()
	if w.gone() || slices.ContainsFunc(report.Notices, func(n api.Notice) bool { return time.Since(n.Seen) < drain.Shortest }) {
		return // a notice in the last moments has had the drain go on
	}
	if restarted {
		w.require(4, err == nil && !report.Ended.IsZero(), "a restart lost a Spot drain, or its deadline")
		return
	}
	w.require(2, err == nil && !report.Ended.IsZero(), "a Spot drain had not ended at its deadline")
	w.judgeSpotDrain(noticed)
	for _, step := range w.steps {
		if step.spec.Phase == drain.Flush && step.Length == 0 && step.isFor(drain.Spot) {
			ran := slices.ContainsFunc(step.Runs(), func(run sim.Run) bool { return run.DrainID == report.ID && run.Completed })
			w.require(2, ran, "a flush step lost its time to another")
		}
	}
}

// calmDown ends all trouble, and checks that the instance comes to rest where it should.
func (w *world) calmDown() {
	w.note("calming down")
	w.pass(5 * pollInterval)
	w.until(10*time.Minute, func() bool { return len(w.Jobs()) == 0 || w.gone() })
	w.judgeJobs()
	defer w.judgeSteps()
	if w.gone() {
		return
	}
	state := func() api.State { return w.Daemon().Summary().State }
	if w.manual && !slices.ContainsFunc(w.Moves, func(m move) bool { return m.Manner == "terminate" || m.What == "rebalance" }) {
		w.require(4, state() == api.Draining || state() == api.Drained, "a manual drain was lost")
	}
	w.cancelMaintenance()
	w.ClearNotices()

	// Protection that lost state might explain is kept for an hour.
	atRest := w.until(100*time.Minute, func() bool {
		w.endRetention()
		w.leavePool()
		_, _ = w.Daemon().Resume()
		return w.gone() || w.State().Lifecycle == fake.InService && state() == api.Serving && w.restored() && w.released()
	})
	if !atRest {
		w.require(3, !w.Action(w.Hook.Name).Open(), "our hook was left open")
		w.require(5, state() == api.Serving, "the instance stayed %s", state())
		w.require(5, w.restored(), "something that a drain took away did not come back")
		w.require(1, w.released(), "an idle instance stayed protected")
	}
	w.require(5, slices.Contains(w.zone.Values(recordName), neighbour), "another instance's DNS value was removed")
	w.require(6, w.Daemon().Ping() == nil, "the daemon has ended")
}

// endRetention terminates a retained instance, with no hook that would retain it again.
func (w *world) endRetention() {
	if retained(w.State().Lifecycle) && w.dwelt() {
		if w.Group().SetHooks(); w.Hook.Heartbeat > reread {
			w.Group().SetHooks(w.Hook)
		}
		w.ForceTerminate()
	}
}

func (w *world) restored() bool {
	if w.forgotSince(time.Time{}) {
		return true // the steps' records went with the state
	}
	// A removal that arrives after its caller has given up can follow the restore.
	overtaken := slices.ContainsFunc(w.Moves, func(m move) bool {
		return m.Fault.Kind == fake.Delay && m.Fault.Delay > cloud.CallTimeout && (m.Fault.On == "aws" || m.Fault.On == "route53")
	})
	return (overtaken || slices.Contains(w.zone.Values(recordName), w.State().PrivateIP)) && !slices.ContainsFunc(w.steps, step.Taken)
}

func (w *world) released() bool {
	// On a new disk, the daemon cannot tell its own flag from someone else's.
	owned := w.Mode == config.ModeAlways || (w.Count("SetInstanceProtection") > 0 && !w.replaced)
	return !owned || !w.Protected()
}

func (w *world) judgeJobs() {
	for _, job := range w.jobs {
		if result := job.Result(); result.Fate == sim.Stopped && !w.outOfTime(result.Ended) {
			promise := 2
			if slices.ContainsFunc(w.downtime, func(s span) bool { return result.Ended.Sub(s.to).Abs() < time.Second }) {
				promise = 4
			}
			w.require(promise, false, "a job was stopped though there was time")
		}
	}
}

// judgeSteps checks that no finished step ran again, and none beside itself.
func (w *world) judgeSteps() {
	for _, step := range w.steps {
		runs := step.Runs()
		for i := 1; i < len(runs); i++ {
			last := runs[i-1]
			unsaved := slices.ContainsFunc(w.downtime, func(s span) bool { return !last.Ended.Before(s.from) && !last.Ended.After(s.to) })
			// What a boot has started again must be stopped again, and a shutdown brings new lines to ship.
			due := w.forgotSince(last.Started) || w.Booted().After(last.Started) || (step.follows() && w.raised[drain.Shutdown])
			w.require(4, !last.Succeeded || last.DrainID != runs[i].DrainID || unsaved || due, "a finished step ran again")
			w.require(4, step.Deaf || !runs[i].Started.Before(last.Ended), "a step ran beside itself")
		}
	}
}
