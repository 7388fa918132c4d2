package sim_test

import (
	"fmt"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/sim"
)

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
		w.restart(m.Length, w.Stop, map[string]func(){"erased": w.Disk.Erase, "damaged": w.Disk.Damage, "replaced": w.replaceDisk}[m.Manner])
	case "reboot":
		w.restart(20*time.Second, w.PowerOff, nil)
	case "fill disk":
		w.fillDisk(m.Length)
	case "probed work":
		w.startProbedWork(m.Length)
	case "clear flag":
		w.clearFlag()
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
			w.locked(func() { w.spare = true })
			w.ScaleIn()
		}
	case "force out":
		w.ForceTerminate()
	case "replace root":
		if w.dwelt() {
			w.ReplaceRootVolume()
		}
	case "shutdown":
		w.raise(drain.Shutdown, w.Config.Drain.Budget)
		_, _ = w.Daemon().Drain(api.DrainRequest{Reason: drain.Shutdown})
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
	w.locked(func() { w.jobs = append(w.jobs, job) })
	w.Run(job)
}

// restart has the daemon down for a while. Unless it is nil, lose does away with its state.
func (w *world) restart(downtime time.Duration, stop, lose func()) {
	// Stopping and starting can each take a few seconds more.
	began := time.Now()
	w.locked(func() { w.downtime = append(w.downtime, span{began, began.Add(time.Hour)}) })
	stop()
	w.locked(func() {
		if _, unsaved := within(w.faulty["disk"], began.Add(-2*time.Second)); unsaved || lose != nil {
			w.forgot, w.manual = time.Now(), false
		}
	})
	if lose != nil {
		lose()
	}
	time.Sleep(downtime)
	w.Start()
	w.locked(func() { w.downtime[len(w.downtime)-1].to = time.Now() })
}

func (w *world) replaceDisk() {
	w.Disk.Replace()
	w.replaced = true
}

func (w *world) fillDisk(length time.Duration) {
	var full bool
	w.locked(func() {
		if _, full = within(w.faulty["disk"], time.Now()); !full {
			w.faulty["disk"] = append(w.faulty["disk"], span{time.Now(), time.Now().Add(length)})
		}
	})
	if !full {
		w.Disk.SetFull(true)
		w.later(length, func() { w.Disk.SetFull(false) })
	}
}

func (w *world) clearFlag() {
	if at := time.Now(); w.State().Lifecycle == fake.InService && w.Protected() {
		w.locked(func() { w.cleared = at })
		w.SetProtected(false)
		w.later(reread+5*time.Second, func() { w.flagIsMended(at) })
	}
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
