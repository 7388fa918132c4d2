package sim_test

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/route53"
	"github.com/lastcalld/lastcall/drain/sqs"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/sim"
)

const (
	pollInterval = 2 * time.Second
	recordName   = "workers.example.com"
	neighbour    = "10.9.9.9"
	// reread is the longest that the daemon goes without reading its own entry.
	reread = 150 * time.Second
)

// A world plays a schedule, and keeps what the promises are judged by.
type world struct {
	schedule
	*sim.Node
	cloud  *fake.Cloud
	zone   *fake.Zone
	queue  *fake.Queue
	steps  []step
	worker *worker // nil unless the schedule has one

	pending     sync.WaitGroup // what the moves have left to happen
	replaced    bool           // the disk
	maintenance []*fake.Maintenance
	newDisk     chan struct{} // the root volume has been replaced, and the reboot is due

	mu         sync.Mutex
	diary      []string
	broken     []string
	jobs       []*sim.Job
	raised     map[drain.Reason]bool
	deadlines  []deadline
	departures []time.Time // when Auto Scaling chose the instance
	unheralded bool        // and IMDS showed no change for it
	spare      bool        // the group has had a replacement or a scale-in, so it could do without the instance
	cleared    time.Time   // when somebody else last cleared the flag
	forgot     time.Time   // when the daemon last started without all that it had saved
	finished   []time.Time // when the daemon called a job finished
	serving    time.Time   // since when the daemon has said so, or zero
	moved      time.Time
	manual     bool   // a manual drain stands
	downtime   []span // of the daemon
	faulty     map[string][]span
}

type span struct{ from, to time.Time }

type deadline struct {
	drain.Reason
	given, at time.Time
}

type step struct {
	*sim.Step
	spec drain.Spec
}

func newWorld(s schedule) *world {
	w := &world{schedule: s, cloud: fake.New(fake.Options{Seed: s.Seed, CallLog: -1}), raised: map[drain.Reason]bool{}, faulty: map[string][]span{}}
	w.newDisk = make(chan struct{}, 1)
	group := fake.GroupOptions{
		BalancerDrain: s.BalancerDrain, CapacityRebalance: s.CapacityRebalance, ProtectNew: s.ProtectNew,
		LaunchDelay: 30 * time.Second, NoReplacements: !s.CapacityRebalance || s.NoReplacements, Retain: s.Retain,
	}
	theirs := fake.Hook{Name: "theirs", Heartbeat: 3 * time.Minute, DefaultResult: "CONTINUE"}
	if s.Retain {
		theirs.DefaultResult = "ABANDON"
	}
	if s.Weighted {
		group.Template.Weight = 4
	}
	if s.Hook.Name != "" {
		group.Hooks = append(group.Hooks, s.Hook)
	}
	if s.ForeignHook {
		group.Hooks = append(group.Hooks, theirs)
	}
	if s.LaunchHook {
		group.Hooks = append(group.Hooks, launchHook)
	}
	if s.WarmPool {
		group.WarmPool, group.Reuse = fake.WarmedRunning, true
	}
	w.Node = sim.NewNode(w.cloud.AddGroup(group).Launch(fake.InstanceOptions{Age: time.Hour, Weight: group.Template.Weight, TagsInIMDS: s.TagsInIMDS}))
	if s.Weighted {
		w.Group().Launch(fake.InstanceOptions{Weight: 4, Protected: true})
		w.Group().Launch(fake.InstanceOptions{Weight: 4, Protected: true})
		w.Group().SetDesired(10)
	}
	w.zone, w.queue = w.cloud.AddZone(fake.ZoneOptions{}), w.cloud.AddQueue(fake.QueueOptions{})
	w.zone.Put(fake.Record{Name: recordName, TTL: 1, Values: []string{neighbour, w.State().PrivateIP}})

	w.Node.Seed, w.Observe = s.Seed, w.daemonSaid
	w.CheapPolls()
	w.configure()
	w.cloud.Observe(w.cloudDid)
	return w
}

func (w *world) configure() {
	cfg := &w.Config
	cfg.IMDS.Interval, cfg.Protection.Mode, cfg.Protection.Linger = pollInterval, w.Mode, w.Linger
	cfg.Rebalance.Action, cfg.Rebalance.Spread, cfg.Rebalance.IdleLimit = w.Rebalance, time.Minute, 2*time.Minute

	dns, messages := route53.Type.New().(*route53.Step), sqs.Type.New().(*sqs.Step)
	dns.ZoneID, dns.Record, messages.QueueURL = w.zone.ID(), recordName, w.queue.URL()
	cfg.Steps = []drain.Spec{
		{Name: "dns", Type: route53.Type, Phase: drain.Cordon, Timeout: drain.DefaultTimeout, Step: dns},
		{Name: "messages", Type: sqs.Type, Phase: drain.Cordon, Step: messages},
	}
	if w.Worker != nil {
		w.addWorker()
	}
	for i, plan := range w.Steps {
		played := &sim.Step{Length: plan.Length, Stubborn: plan.Manner == "stubborn", Deaf: plan.Manner == "deaf", RestoreFails: plan.Restoring}
		switch plan.Manner {
		case "failing":
			played.Fails = errors.New("it failed")
		case "failing once":
			played.Fails, played.FailsOnly = errors.New("it failed"), 1
		case "forcing":
			played.Fails = fmt.Errorf("it sent SIGKILL: %w", drain.ErrCutOff)
		}
		spec := played.Spec(fmt.Sprint("step-", i), plan.Phase)
		if spec.Reasons = plan.Reasons; plan.Special && plan.Phase == drain.Flush {
			spec.Type.Early, spec.Step = true, &sim.Follower{Step: played}
		} else if plan.Special {
			spec.Step = sim.Quieter{Step: played, Winding: plan.Length}
		}
		if plan.Chained && i > 0 && slices.Index(drain.Phases, w.Steps[i-1].Phase) <= slices.Index(drain.Phases, plan.Phase) {
			spec.After = []string{fmt.Sprint("step-", i-1)}
		}
		w.steps, cfg.Steps = append(w.steps, step{played, spec}), append(cfg.Steps, spec)
	}
}

// sleep lets time pass, and reboots the instance if its root volume is replaced meanwhile.
func (w *world) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-w.newDisk:
		w.restart(20*time.Second, w.PowerOff, w.replaceDisk)
	}
}

func (w *world) pass(d time.Duration) {
	w.sleep(d)
	synctest.Wait()
}

func (w *world) locked(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func (w *world) note(format string, args ...any) {
	w.locked(func() { w.diary = append(w.diary, time.Now().Format("15:04:05.000 ")+fmt.Sprintf(format, args...)) })
}

func (w *world) later(d time.Duration, do func()) {
	w.pending.Go(func() {
		time.Sleep(d)
		do()
	})
}

// raise records a real notice, and its deadline if it has one.
func (w *world) raise(reason drain.Reason, in time.Duration) {
	w.locked(func() {
		if w.raised[reason] = true; in > 0 {
			w.deadlines = append(w.deadlines, deadline{reason, time.Now(), time.Now().Add(in)})
		}
	})
}

func (w *world) gone() bool { return w.State().Power == fake.Gone }

// play runs the schedule, lets the world calm down, and has the end judged.
func (w *world) play() {
	setUp := w.schedule
	setUp.Moves = nil
	w.note("set-up: %+v, worker: %+v", setUp, w.Worker)
	w.Start()
	for _, m := range w.Moves {
		if w.sleep(m.After); w.gone() {
			break
		}
		w.note("move: %s %s %s %v", m.What, m.Manner, m.Length, m.Fault)
		w.make(m)
	}
	var over atomic.Bool
	go func() {
		w.pending.Wait()
		over.Store(true)
	}()
	w.until(time.Hour, over.Load)
	w.calmDown()
	w.PowerOff()
	w.cloud.Close()
	time.Sleep(10 * time.Minute) // for deaf steps
}

// within returns how much of the spans lies between from and now, and whether any does.
func within(spans []span, from time.Time) (total time.Duration, some bool) {
	for _, s := range spans {
		if !s.to.Before(from) {
			total, some = total+min(time.Since(from), time.Since(s.from), s.to.Sub(from), s.to.Sub(s.from)), true
		}
	}
	return total, some
}

// until lets time pass until the condition holds, and reports whether it came to.
func (w *world) until(limit time.Duration, holds func() bool) bool {
	for end := time.Now().Add(limit); !holds(); w.pass(5 * time.Second) {
		if time.Now().After(end) {
			return false
		}
	}
	return true
}
