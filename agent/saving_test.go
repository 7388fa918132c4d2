package agent_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/sim"
)

// The stories here are about a state that is saved late, in part or not at all.

var forAnHour = api.JobRequest{TTL: api.Duration(time.Hour)}

// crashPoint slows the disk down. The first call of mark notes what it holds then,
// and restart starts the daemon from that, as if it had crashed at that moment.
func (s *story) crashPoint() (mark, restart func()) {
	s.Disk.Delay = 100 * time.Millisecond
	images := make(chan sim.Image, 1)
	return sync.OnceFunc(func() { images <- s.Disk.Image() }), func() {
		image := <-images
		s.Stop()
		s.Disk.Load(image)
		s.start()
	}
}

func TestJobIsSavedBeforeItIsGranted(t *testing.T) {
	tell(t, func(s *story) {
		mark, restart := s.crashPoint()
		s.start()
		s.run(&sim.Job{Request: forAnHour, Length: forever, Granted: func(api.Grant) { mark() }})
		restart()
		s.expect(len(s.status().Jobs) == 1, "the job to outlive the crash")
	})
}

func TestDrainIsSavedBeforeItsFirstStepRuns(t *testing.T) {
	tell(t, func(s *story) {
		mark, restart := s.crashPoint()
		s.plainStep("leave", drain.Cordon, func(context.Context, *drain.Env) error { mark(); return nil })
		s.start()
		s.drain(api.DrainRequest{})
		restart()
		s.pass(5 * time.Second)
		s.expectState(api.Drained)
	})
}

func TestStepsRecordIsSavedBeforeItsChange(t *testing.T) {
	tell(t, func(s *story) {
		mark, restart := s.crashPoint()
		var found []string
		s.plainStep("leave", drain.Cordon, func(_ context.Context, env *drain.Env) error {
			record, _ := drain.Load[string](env)
			found = append(found, record)
			defer mark()
			return drain.Save(env, "left")
		})
		s.start()
		s.drain(api.DrainRequest{})
		restart()
		s.pass(5 * time.Second)
		s.expect(slices.Equal(found, []string{"", "left"}), "the second run to find the first one's record")
	})
}

func TestProtectionIsSavedBeforeItIsSet(t *testing.T) {
	// In this group a flag is no sign that a daemon has set it.
	tellIn(t, fake.GroupOptions{ProtectNew: true}, func(s *story) {
		s.SetProtected(false)
		mark, restart := s.crashPoint()
		s.cloud.Observe(func(event fake.Event) {
			if event.Kind == fake.ProtectionChanged {
				mark()
			}
		})
		s.start()
		job := s.job(forever)
		s.pass(5 * time.Second)
		job.Kill()
		restart()
		s.until(3*time.Minute, "the release", func() bool { return !s.Protected() })
	})
}

func TestCallThatOutlivesItsDaemonIsSetRightWithinAMinute(t *testing.T) {
	tellEach(t, usual, map[string]bool{"a release": false, "a protection": true}, func(s *story, stray bool) {
		s.Config.Protection.Linger = 0
		s.start()
		s.pass(time.Minute)
		var job *sim.Job
		late := func() {
			s.cloud.Inject(fake.Fault{On: setProtection, Kind: fake.Delay, Delay: 20 * time.Second, Times: 1})
		}
		if stray {
			late()
			job = s.job(forever)
		} else {
			job = s.job(forever)
			late()
		}
		job.Kill()
		s.pass(time.Second)
		s.Restart()
		if !stray {
			s.job(forever)
		}
		s.pass(25 * time.Second)
		s.expectProtected(stray)
		s.pass(40 * time.Second)
		s.expectProtected(!stray)
	})
}

// losses are the ways in which a job can go missing from the state.
var losses = map[string]func(s *story, beforeTheJob sim.Image){
	"the state is deleted":        func(s *story, _ sim.Image) { s.Disk.Erase() },
	"it is cut short at a line":   func(s *story, beforeTheJob sim.Image) { s.Disk.Load(beforeTheJob) },
	"the whole folder is deleted": func(s *story, _ sim.Image) { s.Disk.Replace() },
	"it is damaged":               func(s *story, _ sim.Image) { s.Disk.Damage() },
}

func TestHoldersGetTheirTimeToReconnectAfterAnyStart(t *testing.T) {
	tellEach(t, usual, losses, func(s *story, lose func(*story, sim.Image)) {
		s.slowPolls()
		s.start()
		beforeTheJob := s.Disk.Image()
		job := s.job(5 * time.Minute)
		s.ForceTerminate()
		s.pass(time.Minute)
		s.Stop()
		s.pass(time.Second + 100*time.Millisecond)
		lose(s, beforeTheJob)
		s.start()
		s.until(5*time.Minute, "the hook to be completed", s.hookCompleted)
		s.expectFate(job, sim.Finished)
	})
}

func TestUnsavedHolderOutlivesANoticeJustAfterARestart(t *testing.T) {
	tellEach(t, usual, losses, func(s *story, lose func(*story, sim.Image)) {
		s.start()
		s.pass(5 * time.Second)
		beforeTheJob := s.Disk.Image()
		job := s.job(time.Minute)
		s.Stop()
		s.pass(time.Second + 100*time.Millisecond)
		lose(s, beforeTheJob)
		s.start()
		s.drain(api.DrainRequest{})
		s.pass(2 * time.Minute)
		s.expectFate(job, sim.Finished)
	})
}

func TestDrainWhoseEndCouldNotBeSavedStaysOver(t *testing.T) {
	tellEach(t, usual, map[string]func(*story){
		"the disk is still full": func(*story) {},
		"it has room again":      func(s *story) { s.Disk.SetFull(false) },
		"a scale-in has begun":   func(s *story) { s.ForceTerminate() },
	}, func(s *story, meanwhile func(*story)) {
		s.start()
		s.drain(api.DrainRequest{})
		s.pass(10 * time.Second)
		s.Disk.SetFull(true)
		s.resume()
		job := s.job(time.Minute)
		s.Stop()
		meanwhile(s)
		s.start()
		s.pass(2 * time.Minute)
		s.expectFate(job, sim.Finished)
	})
}

func TestLostStateDropsNoProtectionUnderAHolder(t *testing.T) {
	tell(t, func(s *story) {
		s.Config.Protection.Mode, s.Config.Protection.Linger = config.ModeAlways, 0
		s.start()
		job := s.job(time.Minute)
		s.ScaleIn() // which takes the instance the moment that it is unprotected
		s.Stop()
		s.pass(100 * time.Millisecond)
		s.Disk.Erase()
		s.start()
		s.pass(30 * time.Second)
		s.expectWorking(job)
		s.expect(s.State().Lifecycle == fake.InService, "no moment without protection")
	})
}

func TestFlagThatOutlivedItsSavedStateIsCleared(t *testing.T) {
	tellEach(t, usual, map[string]struct{ before, after func(*sim.Disk) }{
		"the disk was full": {func(d *sim.Disk) { d.SetFull(true) }, func(d *sim.Disk) { d.SetFull(false) }},
		"it is still full":  {func(d *sim.Disk) { d.SetFull(true) }, func(*sim.Disk) {}},
		"it was deleted":    {func(*sim.Disk) {}, (*sim.Disk).Erase},
	}, func(s *story, disk struct{ before, after func(*sim.Disk) }) {
		s.slowPolls()
		s.start()
		disk.before(&s.Disk)
		job := s.job(forever)
		s.expectProtected(true)
		s.Stop()
		job.Kill()
		disk.after(&s.Disk)
		s.start()
		s.pass(time.Hour + reread)
		s.expectProtected(false)
	})
}

func TestNothingIsMissingOnceAFullDiskHasRoom(t *testing.T) {
	tell(t, func(s *story) {
		dns := s.step("dns", drain.Cordon, &sim.Step{})
		s.start()
		s.Disk.SetFull(true)
		s.run(&sim.Job{Request: forAnHour, Length: forever})
		s.drain(api.DrainRequest{})
		s.expect(s.problem("state") != "" && dns.Taken(), "a problem, and a drain all the same")
		s.Disk.SetFull(false)
		s.pass(2 * time.Second)
		s.Restart()
		s.expect(len(s.status().Jobs) == 1 && s.status().State == api.Draining, "the job and the drain")
		s.resume()
		s.until(15*time.Second, "the restore", func() bool { return !dns.Taken() })
	})
}

func TestOvertimeIsNotTakenBackByANewNotice(t *testing.T) {
	tell(t, func(s *story) {
		flush := s.step("logs", drain.Flush, &sim.Step{Length: 2 * time.Second})
		s.start()
		s.job(forever)
		s.spot(2 * time.Minute)
		s.pass(moment)
		s.Stop()
		s.pass(3 * time.Minute)
		s.start()
		s.drain(api.DrainRequest{Reason: drain.Shutdown})
		s.pass(drain.Shortest)
		s.expect(len(flush.Runs()) > 0 && flush.Runs()[0].Completed, "the flush to have its time")
	})
}

func TestHolderReconnectsIntoAMaintenanceDrainThatWasForgotten(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		beforeTheJob := s.Disk.Image()
		job := s.job(5 * time.Minute)
		s.ScheduleMaintenance("system-reboot", 10*time.Minute)
		s.Stop()
		s.pass(time.Second + 50*time.Millisecond)
		s.Disk.Load(beforeTheJob)
		s.start()
		s.pass(5 * time.Minute)
		s.expectFate(job, sim.Finished)
	})
}
