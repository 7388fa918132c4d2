package agent_test

import (
	"errors"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/sim"
)

// A drain owes each step that a standing notice needs, until the step has succeeded.

func TestStepRunsHoweverLateItsNoticeComes(t *testing.T) {
	tellEach(t, usual, map[string]time.Duration{
		"in stop": 5 * time.Second, "in flush": 25 * time.Second, "after the end": time.Minute,
	}, func(s *story, after time.Duration) {
		checkpoint := s.step("checkpoint", drain.Cordon, &sim.Step{Length: 5 * time.Second})
		s.lastSpec().Reasons = []drain.Reason{drain.Spot}
		web := s.step("web", drain.Stop, &sim.Step{Length: 20 * time.Second})
		s.step("logs", drain.Flush, &sim.Step{Length: 10 * time.Second})
		s.start()
		s.drain(api.DrainRequest{})
		s.pass(after)
		s.spot(2 * time.Minute)
		s.pass(time.Minute)
		s.expectState(api.Drained)
		s.expect(len(checkpoint.Runs()) == 1 && s.stepReport("checkpoint").Status == api.StepDone, "the Spot step to have run")
		s.expect(len(web.Runs()) == 1 && web.Runs()[0].Completed, "the other step to be left alone")
	})
}

func TestReserveThatIsNeededLateLeavesARunningStepTimeToWrapUp(t *testing.T) {
	tellEach(t, usual, map[string]func(*story){
		"for a second notice's step": func(s *story) { s.drain(api.DrainRequest{}) },
		"for an assigned job":        func(s *story) { s.run(&sim.Job{Request: api.JobRequest{Assigned: true}, Length: forever}) },
	}, func(s *story, late func(*story)) {
		worker := s.step("worker", drain.Cordon, &sim.Step{Length: forever, Stubborn: true})
		s.step("logs", drain.Flush, &sim.Step{})
		s.lastSpec().Reasons = []drain.Reason{drain.Manual}
		s.start()
		deadline := s.spot(2 * time.Minute)
		s.pass(105 * time.Second)
		late(s)
		s.pass(time.Until(deadline))
		s.expectState(api.Drained)
		run := worker.Runs()[0]
		s.expect(!run.WrappedUp.IsZero() && run.Ended.Sub(run.WrappedUp) > time.Second, "the step to be told before it is killed")
	})
}

func TestHookWaitsForAStepThatOnlyItsNoticeNeeds(t *testing.T) {
	tell(t, func(s *story) {
		goodbye := s.step("goodbye", drain.Cordon, &sim.Step{Length: time.Minute})
		s.lastSpec().Reasons = []drain.Reason{drain.Lifecycle}
		s.step("logs", drain.Flush, &sim.Step{Length: 10 * time.Second})
		s.start()
		s.drain(api.DrainRequest{})
		s.ScaleIn()
		s.until(2*time.Minute, "the hook to be completed", s.hookCompleted)
		s.expect(len(goodbye.Runs()) == 1 && goodbye.Runs()[0].Completed, "the step to have run first")
	})
}

func TestFlushThatWasCutOffRunsAgainBeforeTheHookIsCompleted(t *testing.T) {
	tellEach(t, usual, map[string]func(*story){
		"at once":         func(*story) {},
		"after a restart": (*story).Restart,
		"after a Spot notice that was too short for it": func(s *story) {
			s.spot(20 * time.Second)
			s.pass(6 * time.Minute)
		},
	}, func(s *story, meanwhile func(*story)) {
		s.CheapPolls()
		web, logs := s.step("web", drain.Stop, &sim.Step{}), s.step("logs", drain.Flush, &sim.Step{Length: time.Minute})
		s.start()
		s.drain(api.DrainRequest{Within: api.Duration(20 * time.Second)})
		s.pass(10 * time.Minute)
		s.expect(s.stepReport("logs").Status == api.StepCutOff && len(logs.Runs()) == 1, "one flush, cut off")
		meanwhile(s)
		s.ScaleIn()
		s.until(2*time.Minute, "the hook to be completed", s.hookCompleted)
		runs := logs.Runs()
		s.expect(runs[len(runs)-1].Completed && s.stepReport("logs").Status == api.StepDone, "a whole flush first")
		s.expect(s.stepReport("logs").Error == "" && len(web.Runs()) == 1, "no old error, and no second run of what was done")
	})
}

func TestUsersDeadlineDoesNotUseUpTheTryOfALaterNotice(t *testing.T) {
	hurry := func(s *story) { s.drain(api.DrainRequest{Within: api.Duration(20 * time.Second)}) }
	scaleIn, spot := (*story).ScaleIn, func(s *story) { s.spot(2 * time.Minute) }
	down := func(s *story) { s.Stop(); s.pass(time.Minute); s.ScaleIn(); s.start() }
	unhurried := func(s *story) {
		s.ScaleIn()
		s.pass(5 * time.Second)
		s.drain(api.DrainRequest{Within: api.Duration(time.Hour)})
	}
	type order struct {
		first, second func(*story)
		want          api.StepStatus
	}
	tellEach(t, usual, map[string]order{
		"a scale-in comes before it":         {hurry, scaleIn, api.StepDone},
		"a Spot notice does":                 {hurry, spot, api.StepDone},
		"it passes while the daemon is down": {hurry, down, api.StepDone},
		"the user repeats it with more time": {hurry, unhurried, api.StepDone},
		"the user hurries a scale-in":        {func(s *story) { s.job(forever); s.ForceTerminate() }, hurry, api.StepCutOff},
	}, func(s *story, c order) {
		s.step("logs", drain.Flush, &sim.Step{Length: time.Minute})
		s.start()
		c.first(s)
		s.pass(5 * time.Second)
		c.second(s)
		s.until(100*time.Second, "the drain to end", func() bool { return s.hookCompleted() || s.status().State == api.Drained })
		s.expect(s.stepReport("logs").Status == c.want, "the flush to be "+string(c.want))
	})
}

func TestFailedStepGetsOneMoreTryWithEachNewNotice(t *testing.T) {
	tell(t, func(s *story) {
		broken := s.step("broken", drain.Cordon, &sim.Step{Fails: errors.New("no")})
		s.start()
		for tries, notice := range []func(){
			func() { s.drain(api.DrainRequest{}) }, func() { s.spot(2 * time.Minute) }, s.ScaleIn,
		} {
			notice()
			s.pass(20 * time.Second)
			s.Restart() // neither this nor a repeated notice is news
			s.drain(api.DrainRequest{})
			s.pass(10 * time.Second)
			s.expect(len(broken.Runs()) == tries+1 && s.stepReport("broken").Status == api.StepFailed, "one try a notice")
		}
		s.expect(s.hookCompleted(), "the hook to be completed all the same")
	})
}

func TestStepsThatAreOwedAgainKeepTheirOrder(t *testing.T) {
	tell(t, func(s *story) {
		once := func() *sim.Step { return &sim.Step{Length: 5 * time.Second, Fails: errors.New("no"), FailsOnly: 1} }
		logs := s.step("logs", drain.Flush, once())
		dns := s.step("dns", drain.Cordon, once())
		goodbye := s.step("goodbye", drain.Cordon, once(), "dns")
		s.start()
		s.drain(api.DrainRequest{})
		s.pass(time.Minute)
		s.ScaleIn()
		s.until(time.Minute, "the hook to be completed", s.hookCompleted)
		s.expect(len(dns.Runs()) == 2 && len(goodbye.Runs()) == 2 && len(logs.Runs()) == 2, "a second run of each")
		s.expect(!goodbye.Runs()[1].Started.Before(dns.Runs()[1].Ended), `"after" to be kept`)
		s.expect(!logs.Runs()[1].Started.Before(goodbye.Runs()[1].Ended), "the phases to be kept")
	})
}

func TestStepThatNeverReturnsHoldsUpNoOtherRestore(t *testing.T) {
	tellEach(t, usual, map[string]drain.Phase{"in cordon": drain.Cordon, "in flush": drain.Flush}, func(s *story, phase drain.Phase) {
		s.slowPolls()
		dns, web := s.step("dns", drain.Cordon, &sim.Step{}), s.step("web", drain.Stop, &sim.Step{})
		hung := s.step("hung", phase, &sim.Step{Length: time.Hour, Deaf: true})
		s.lastSpec().Timeout = 10 * time.Second
		defer s.pass(time.Hour)
		s.start()
		s.drain(api.DrainRequest{})
		s.pass(time.Minute)
		s.resume()
		s.until(5*time.Minute, "the others to be restored, and a problem", func() bool {
			return !dns.Taken() && !web.Taken() && s.problem("step") != ""
		})
		s.until(time.Hour, "its own restore once it has returned", func() bool { return !hung.Taken() && s.problem("step") == "" })
	})
}

func TestAbandonedTerminationLeavesNoProblem(t *testing.T) {
	tellEach(t, usual, map[string]func(*story){
		"after resume":     (*story).resume,
		"after a scale-in": (*story).ScaleIn,
	}, func(s *story, then func(*story)) {
		s.cloud.Inject(fake.Fault{On: terminateInGroup, Kind: fake.Deny})
		s.start()
		s.drain(api.DrainRequest{Terminate: true})
		s.pass(10 * time.Second)
		s.expect(s.problem("termination") != "", "a problem")
		then(s)
		s.until(5*time.Second, "the problem to clear", func() bool { return s.problem("termination") == "" })
	})
}

func TestLaterTriesDoNotKeepAnOverdueSpotNoticeStanding(t *testing.T) {
	tell(t, func(s *story) {
		s.step("broken", drain.Stop, &sim.Step{Fails: errors.New("no")})
		s.start()
		s.spot(30 * time.Second)
		s.pass(4 * time.Minute)
		s.drain(api.DrainRequest{})
		s.pass(2 * time.Minute)
		s.resume()
		s.expectState(api.Serving)
	})
}

func TestJobThatWasToldToStopIsCutOffAlthoughTheDrainIsCalledOff(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		job := s.run(&sim.Job{Length: forever, Stubborn: true})
		s.drain(api.DrainRequest{Within: api.Duration(2 * time.Minute)})
		s.pass(101 * time.Second)
		s.resume()
		job.Wait()
		s.pass(0)
		s.expect(s.eventsOf(api.EventJobEnded)[0].Outcome == api.JobCutOff, "the job to count as cut off")
	})
}
