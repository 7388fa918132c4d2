package sim_test

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing/synctest"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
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
)

// A world plays a schedule, and keeps what the promises are judged by.
type world struct {
	schedule
	*sim.Node
	cloud *fake.Cloud
	zone  *fake.Zone
	queue *fake.Queue
	steps []*sim.Step

	pending     sync.WaitGroup // what the moves have left to happen
	maintenance []*fake.Maintenance

	mu        sync.Mutex
	diary     []string
	broken    []string
	jobs      []*sim.Job
	raised    map[drain.Reason]bool
	deadlines []time.Time
	moved     time.Time
	manual    bool   // a manual drain stands
	downtime  []span // of the daemon
	faulty    map[string][]span
}

type span struct{ from, to time.Time }

func newWorld(s schedule) *world {
	w := &world{schedule: s, cloud: fake.New(fake.Options{Seed: s.Seed, CallLog: -1}), raised: map[drain.Reason]bool{}, faulty: map[string][]span{}}
	group := fake.GroupOptions{
		BalancerDrain: s.BalancerDrain, CapacityRebalance: s.CapacityRebalance, ProtectNew: s.ProtectNew,
		LaunchDelay: 30 * time.Second, NoReplacements: !s.CapacityRebalance,
	}
	if s.Hook.Name != "" {
		group.Hooks = append(group.Hooks, s.Hook)
	}
	if s.ForeignHook {
		group.Hooks = append(group.Hooks, fake.Hook{Name: "theirs", Heartbeat: 3 * time.Minute, DefaultResult: "CONTINUE"})
	}
	if s.WarmPool {
		group.WarmPool, group.Reuse = fake.WarmedRunning, true
	}
	w.Node = sim.NewNode(w.cloud.AddGroup(group).Launch(fake.InstanceOptions{Age: time.Hour}))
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
	for i, plan := range w.Steps {
		step := &sim.Step{Length: plan.Length, Stubborn: plan.Manner == "stubborn", Deaf: plan.Manner == "deaf", RestoreFails: plan.Restoring}
		if plan.Manner == "failing" {
			step.Fails = errors.New("it failed")
		}
		spec := step.Spec(fmt.Sprint("step-", i), plan.Phase)
		spec.Type.Early = plan.Special && plan.Phase == drain.Flush
		if plan.Chained && i > 0 && slices.Index(drain.Phases, w.Steps[i-1].Phase) <= slices.Index(drain.Phases, plan.Phase) {
			spec.After = []string{fmt.Sprint("step-", i-1)}
		}
		w.steps, cfg.Steps = append(w.steps, step), append(cfg.Steps, spec)
	}
}

func pass(d time.Duration) {
	time.Sleep(d)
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
			w.deadlines = append(w.deadlines, time.Now().Add(in))
		}
	})
}

func (w *world) gone() bool { return w.State().Power == fake.Gone }

// play runs the schedule, lets the world calm down, and has the end judged.
func (w *world) play() {
	setUp := w.schedule
	setUp.Moves = nil
	w.note("set-up: %+v", setUp)
	w.Start()
	for _, m := range w.Moves {
		if time.Sleep(m.After); w.gone() {
			break
		}
		w.note("move: %s %s %s %v", m.What, m.Manner, m.Length, m.Fault)
		w.make(m)
	}
	w.pending.Wait()
	w.calmDown()
	w.PowerOff()
	w.cloud.Close()
	time.Sleep(10 * time.Minute) // for deaf steps
}

func (w *world) make(m move) {
	switch m.What {
	case "job":
		w.startJob(m)
	case "kill":
		for _, job := range w.jobs {
			if job.Result().Fate == "" {
				job.Kill()
				return
			}
		}
	case "restart":
		w.restart(m.Length, w.Stop)
	case "reboot":
		w.restart(20*time.Second, w.PowerOff)
	case "fault":
		w.disturb(m, w.cloud.Inject(m.Fault))
	case "nonsense":
		undo := w.Override(m.Fault.On, 200, m.Manner)
		m.Fault.On = "imds"
		w.disturb(m, undo)
	default:
		w.notify(m)
	}
}

func (w *world) notify(m move) {
	switch m.What {
	case "spot":
		w.raise(drain.Spot, m.Length)
		w.ShowSpotNotice(fake.SpotTerminate, m.Length)
		noticed := time.Now()
		w.later(m.Length, func() { w.spotDeadline(noticed) })
	case "hibernate":
		if !w.raised[drain.Spot] {
			w.raise(drain.Hibernate, 0)
			w.ShowSpotNotice(fake.SpotHibernate, 0)
			w.later(30*time.Second, func() { w.Wake(time.Hour) })
		}
	case "rebalance":
		w.raise(drain.Rebalance, 0)
		w.Instance.Rebalance()
	case "maintenance":
		w.raise(drain.Maintenance, m.Length)
		w.maintenance = append(w.maintenance, w.ScheduleMaintenance("system-reboot", m.Length))
	case "cancel maintenance":
		w.cancelMaintenance()
	case "scale in":
		if w.dwelt() {
			w.ScaleIn()
		}
	case "force out":
		w.ForceTerminate()
	case "leave pool":
		w.leavePool()
	case "drain":
		w.raise(drain.Manual, m.Length)
		_, err := w.Daemon().Drain(api.DrainRequest{Within: api.Duration(m.Length), Terminate: m.Manner == "terminate"})
		w.manual = w.manual || err == nil
	case "resume":
		_, err := w.Daemon().Resume()
		w.manual = w.manual && err != nil
	}
}

func (w *world) cancelMaintenance() {
	for _, event := range w.maintenance {
		event.Cancel()
	}
}

// dwelt reports whether the instance has been in its state for a while. AWS does
// not turn one round between two polls.
func (w *world) dwelt() (enough bool) {
	w.locked(func() { enough = time.Since(w.moved) >= 20*time.Second })
	return enough
}

func (w *world) leavePool() {
	if w.State().Lifecycle == fake.WarmedRunning && w.dwelt() {
		w.ReturnToService()
	}
}

func (w *world) startJob(m move) {
	job := &sim.Job{ID: fmt.Sprint("job-", len(w.jobs)), Length: m.Length, Stubborn: m.Manner == "stubborn"}
	switch m.Manner {
	case "ttl":
		job.Request.TTL = api.Duration(m.Length + time.Minute)
	case "assigned":
		job.Request.Assigned = true
	case "message":
		w.queue.Send(job.ID)
		message, _ := w.queue.Receive()
		job.Request.SQS = &api.Message{QueueURL: w.queue.URL(), ReceiptHandle: message.Handle}
	}
	job.Granted = func(grant api.Grant) { w.jobGranted(job, grant) }
	w.Run(job)
	w.locked(func() { w.jobs = append(w.jobs, job) })
}

func (w *world) restart(downtime time.Duration, stop func()) {
	// Stopping and starting can each take a few seconds more.
	w.locked(func() { w.downtime = append(w.downtime, span{time.Now(), time.Now().Add(time.Hour)}) })
	stop()
	time.Sleep(downtime)
	w.Start()
	w.locked(func() { w.downtime[len(w.downtime)-1].to = time.Now() })
}

func (w *world) disturb(m move, undo func()) {
	class := "aws"
	if m.Fault.On == "imds" {
		class = "imds"
	} else if m.Fault.Kind == fake.Delay {
		class = "late"
	}
	w.locked(func() {
		w.faulty[class] = append(w.faulty[class], span{time.Now(), time.Now().Add(m.Length + m.Fault.Delay)})
	})
	w.later(m.Length, undo)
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
func until(limit time.Duration, holds func() bool) bool {
	for end := time.Now().Add(limit); !holds(); pass(5 * time.Second) {
		if time.Now().After(end) {
			return false
		}
	}
	return true
}
