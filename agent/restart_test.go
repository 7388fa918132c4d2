package agent_test

import (
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/sim"
)

func TestRestartKeepsJobsAndProtection(t *testing.T) {
	tell(t, func(s *story) {
		s.Config.Protection.Linger = 0
		s.start()
		held, orphan := s.job(10*time.Minute), s.job(forever)
		s.run(&sim.Job{Request: api.JobRequest{TTL: api.Duration(time.Hour)}, Length: 5 * time.Minute})
		s.Stop()
		orphan.Kill()
		s.pass(2 * time.Minute)
		s.start()
		s.pass(59 * time.Second)
		s.expect(len(s.status().Jobs) == 3, "every job to be held")
		s.pass(2 * time.Second)
		s.expect(len(s.status().Jobs) == 2 && s.published(api.EventProtection) == 2, "only the dead holder's job to go")
		held.Wait()
		s.pass(0)
		s.expectProtected(false)
	})
}

func TestRestartResumesTheDrainWithItsDeadline(t *testing.T) {
	for _, imds := range []string{"up", "down"} {
		t.Run("IMDS "+imds, func(t *testing.T) {
			tell(t, func(s *story) {
				quick := s.step("quick", drain.Cordon, &sim.Step{})
				slow := s.step("slow", drain.Cordon, &sim.Step{Length: 20 * time.Second})
				s.start()
				job := s.job(forever)
				deadline := s.spot(2 * time.Minute)
				s.pass(10 * time.Second)
				if imds == "down" {
					s.cloud.Inject(fake.Fault{On: "imds", Kind: fake.Hang})
				}
				s.Restart()
				s.pass(110 * time.Second)
				s.expect(len(quick.Runs()) == 1 && len(slow.Runs()) == 2 && slow.Runs()[1].Completed, "only the unfinished step to run again")
				s.expectAt("the job's end", s.expectFate(job, sim.Stopped).Ended, deadline.Add(-20*time.Second))
			})
		})
	}
}

func TestDrainResumedAfterItsDeadlineStillShipsTheLogs(t *testing.T) {
	tell(t, func(s *story) {
		flush := s.step("logs", drain.Flush, &sim.Step{Length: time.Second})
		s.start()
		s.job(forever)
		s.spot(2 * time.Minute)
		s.pass(moment)
		s.Stop()
		s.pass(3 * time.Minute)
		s.start()
		s.pass(drain.Shortest)
		s.expect(flush.Runs()[0].Completed, "the flush")
	})
}

func TestStateBakedIntoAnImageIsDiscarded(t *testing.T) {
	tell(t, func(s *story) {
		builder := sim.NewNode(s.Group().Launch(fake.InstanceOptions{}))
		builder.Start()
		builder.Run(&sim.Job{ID: "bake", Length: forever})
		s.pass(0)
		_, _ = builder.Daemon().Drain(api.DrainRequest{})
		builder.PowerOff()

		s.Disk.Load(builder.Disk.Image())
		s.start()
		s.expect(s.status().State == api.Serving && len(s.status().Jobs) == 0, "a fresh instance")
	})
}

func TestLostStateDropsNoProtectionAndCutsOffNoHolder(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		job := s.job(5 * time.Minute)
		s.ForceTerminate()
		s.pass(time.Minute)
		s.Stop()
		s.Disk.Damage()
		s.start()
		s.expect(s.problem("state_lost") != "", "a problem")
		s.pass(4 * time.Minute)
		s.expectFate(job, sim.Finished)
		s.expect(s.Action("lastcall").Completed, "the hook to be completed")
	})
}

func TestHolderIsWaitedForThoughTheStateIsOfAnEarlierBoot(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		s.PowerOff()
		earlier := s.Disk.Image()
		s.start()
		job := s.job(5 * time.Minute)
		s.ForceTerminate()
		s.pass(time.Minute)
		s.Stop()
		s.Disk.Load(earlier) // as if the disk had been full since
		s.start()
		s.pass(5 * time.Minute)
		s.expectFate(job, sim.Finished)
	})
}

func TestRestoreRunsInReverseOrderUntilItWorks(t *testing.T) {
	tell(t, func(s *story) {
		dns := s.step("dns", drain.Cordon, &sim.Step{})
		web := s.step("web", drain.Stop, &sim.Step{Length: time.Minute, RestoreFails: 5})
		unreached := s.step("logs", drain.Flush, &sim.Step{})
		s.start()
		s.drain(api.DrainRequest{})
		s.resume()
		s.expectState(api.Serving)
		s.pass(6 * time.Second)
		s.expect(dns.Taken() && s.problem("restore") != "", "no traffic for a service that is not back")
		s.Restart()
		s.pass(time.Minute)
		s.expect(!web.Taken() && !dns.Taken() && dns.Restored()[0].After(web.Restored()[0]), "both back, the last first")
		s.expect(len(unreached.Restored()) == 0 && s.report().CalledOff, "nothing else to be undone")
	})
}

func TestReturnToService(t *testing.T) {
	reboot := func(s *story) {
		s.PowerOff()
		s.start()
	}
	hibernate := func(s *story) { s.ShowSpotNotice(fake.SpotHibernate, 0) }
	for name, test := range map[string]struct {
		notice, then func(*story)
		want         api.State
	}{
		"five minutes after a Spot deadline": {func(s *story) { s.spot(0) }, func(s *story) { s.pass(5 * time.Minute) }, api.Serving},
		"not sooner":                         {func(s *story) { s.spot(0) }, func(s *story) { s.pass(3 * time.Minute) }, api.Drained},
		"after a Spot stop, though IMDS still shows it": {
			func(s *story) { s.ShowSpotNotice(fake.SpotStop, 0) }, reboot, api.Serving,
		},
		"after a shutdown":  {func(s *story) { s.drain(api.DrainRequest{Reason: drain.Shutdown}) }, reboot, api.Serving},
		"after a wake-up":   {hibernate, func(s *story) { s.Wake(6 * time.Hour) }, api.Serving},
		"after a new start": {hibernate, func(s *story) { s.SetPower(fake.Hibernated); s.SetPower(fake.Running); s.pass(time.Minute) }, api.Serving},
		"after the reboot that maintenance announced": {
			func(s *story) { s.ScheduleMaintenance("system-reboot", 5*time.Minute) }, reboot, api.Serving,
		},
		"not from a manual drain": {func(s *story) { s.drain(api.DrainRequest{}) }, reboot, api.Drained},
		"not while terminating":   {func(s *story) { s.ScaleIn() }, reboot, api.Drained},
	} {
		t.Run(name, func(t *testing.T) {
			tell(t, func(s *story) {
				dns := s.step("dns", drain.Cordon, &sim.Step{})
				s.start()
				s.pass(time.Minute)
				test.notice(s)
				s.pass(time.Minute)
				s.expectState(api.Drained)
				test.then(s)
				s.pass(3 * time.Second)
				s.expectState(test.want)
				runs := 1
				if test.want == api.Drained && s.Booted().After(dns.Runs()[0].Started) {
					runs = 2 // the boot has undone the first
				}
				s.expect(dns.Taken() == (test.want == api.Drained) && len(dns.Runs()) == runs, "one drain, restored only in service")
			})
		})
	}
}

func TestShutdownWithoutANewBootEnds(t *testing.T) {
	tell(t, func(s *story) {
		s.slowPolls()
		s.start()
		s.drain(api.DrainRequest{Reason: drain.Shutdown})
		s.Restart() // a soft reboot keeps the boot id
		s.pass(time.Hour)
		s.expectState(api.Serving)
	})
}

func TestRestoreWaitsForTheLaunchHook(t *testing.T) {
	tellIn(t, fake.GroupOptions{Hooks: []fake.Hook{ourHook}, WarmPool: fake.WarmedRunning, Reuse: true}, func(s *story) {
		dns := s.step("dns", drain.Cordon, &sim.Step{})
		s.start()
		s.ScaleIn()
		s.pass(time.Minute)
		s.Group().SetHooks(ourHook, fake.Hook{Name: "deploy", Launch: true})
		s.ReturnToService()
		s.pass(time.Minute)
		s.expect(s.State().Lifecycle == fake.PendingWait, "the launch hook to be open")
		s.expect(dns.Taken(), "no traffic yet")
	})
}

func TestRebootedManualDrainStopsWhatTheBootStarted(t *testing.T) {
	tell(t, func(s *story) {
		logs := s.step("logs", drain.Flush, &sim.Step{})
		s.start()
		s.drain(api.DrainRequest{})
		s.PowerOff()
		s.start()
		s.pass(10 * time.Minute)
		s.ScaleIn()
		s.pass(time.Minute)
		s.expect(len(logs.Runs()) == 2, "the new boot's logs to be shipped")
	})
}

func TestUnfinishedDrainStartsOverAfterARebootInThePool(t *testing.T) {
	tellIn(t, fake.GroupOptions{WarmPool: fake.WarmedRunning, Reuse: true}, func(s *story) {
		worker := s.step("worker", drain.Stop, &sim.Step{})
		logs := s.step("logs", drain.Flush, &sim.Step{Length: time.Minute})
		s.start()
		s.ScaleIn()
		s.pass(30 * time.Second)
		s.PowerOff()
		s.start()
		s.pass(2 * time.Minute)
		s.expect(len(worker.Runs()) == 2 && len(logs.Runs()) == 2, "the worker that the boot started to be stopped")
		s.drain(api.DrainRequest{})
		s.pass(2 * time.Minute)
		s.expect(len(worker.Runs()) == 2 && len(logs.Runs()) == 2, "no step to run twice in one boot")
	})
}

func TestLostStateKeepsProtectionForAnHourAndNoLonger(t *testing.T) {
	tell(t, func(s *story) {
		s.slowPolls()
		s.start()
		s.run(&sim.Job{Request: api.JobRequest{TTL: api.Duration(time.Hour)}, Length: forever}).Kill()
		s.Stop()
		s.Disk.Damage()
		s.start()
		s.pass(59 * time.Minute)
		s.expectProtected(true)
		s.pass(time.Minute)
		s.expectProtected(false)
	})
}

func TestRestoreThatKeepsFailingHoldsUpNothingThatDoesNotNeedIt(t *testing.T) {
	tell(t, func(s *story) {
		dns := s.step("dns", drain.Cordon, &sim.Step{})
		s.step("registry", drain.Cordon, &sim.Step{RestoreFails: 1000}, "dns")
		web := s.step("web", drain.Stop, &sim.Step{})
		s.step("notify", drain.Flush, &sim.Step{RestoreFails: 1000})
		s.start()
		s.drain(api.DrainRequest{})
		s.resume()
		s.pass(time.Minute)
		s.expect(!web.Taken() && !dns.Taken() && s.problem("restore") != "", "the others to be back, and a problem")
		s.expect(s.published(api.EventProblem) == 1 && len(s.status().Restoring) == 2, "the two to be retried quietly")
	})
}
