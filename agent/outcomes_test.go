package agent_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/sim"
)

// outcomes returns what the events have said of each job's end.
func (s *story) outcomes() map[string]api.Outcome {
	said := map[string]api.Outcome{}
	for _, event := range s.eventsOf(api.EventJobEnded) {
		said[event.Job] = event.Outcome
	}
	return said
}

func TestReportAndEventsAgreeOnHowEachJobEnded(t *testing.T) {
	tellEach(t, usual, map[string]func(*story){"in one process": func(*story) {}, "across a restart": (*story).Restart}, func(s *story, meanwhile func(*story)) {
		s.start()
		ending := func(length time.Duration, outcome api.Outcome, returned int) string {
			return s.run(&sim.Job{Length: length, End: api.JobEnd{Outcome: outcome, MessagesReturned: returned}}).ID
		}
		killed, stopped := s.job(forever), ending(forever, api.JobFinished, 0)
		want := map[string]api.Outcome{
			ending(10*time.Second, "", 0):                api.JobFinished,
			ending(10*time.Second, api.JobFailed, 0):     api.JobFailed,
			ending(10*time.Second, api.JobHandedBack, 1): api.JobHandedBack,
			ending(forever, api.JobHandedBack, 1):        api.JobHandedBack, // at its stop
			stopped:                                      api.JobCutOff,     // whatever its holder says
			killed.ID:                                    api.JobLetGo,
			s.run(&sim.Job{Request: api.JobRequest{TTL: api.Duration(20 * time.Second)}, Length: forever}).ID: api.JobExpired,
		}
		s.spot(2 * time.Minute)
		s.pass(5 * time.Second)
		killed.Kill()
		s.pass(30 * time.Second)
		meanwhile(s)
		s.pass(90 * time.Second)
		s.expect(maps.Equal(s.outcomes(), want), fmt.Sprint("the outcomes ", want, ", not ", s.outcomes()))
		jobs := s.report().Jobs
		counts := []int{jobs.Finished, jobs.Failed, jobs.HandedBack, jobs.Disconnected, jobs.Expired, jobs.MessagesReturned}
		s.expect(slices.Equal(counts, []int{1, 1, 2, 1, 1, 2}) && slices.Equal(jobs.CutOff, []string{stopped}), fmt.Sprintf("the same in the report, not %+v", jobs))
	})
}

func TestJobThatWasStoppedIsStillCutOffAfterARestart(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		job := s.run(&sim.Job{Length: forever, Stubborn: true})
		s.spot(2 * time.Minute)
		s.pass(105 * time.Second)
		s.Restart()
		s.pass(15 * time.Second)
		s.expect(s.outcomes()[job.ID] == api.JobCutOff && s.report().Jobs.Finished == 0, "the job to be cut off")
	})
}

func TestJobIsStoppedItsGraceBeforeItsKill(t *testing.T) {
	for grace, stopAfter := range map[time.Duration]time.Duration{0: 85 * time.Second, time.Minute: 39 * time.Second, time.Hour: 0} {
		t.Run(grace.String(), func(t *testing.T) {
			tell(t, func(s *story) {
				s.step("logs", drain.Flush, &sim.Step{})
				s.start()
				job := s.run(&sim.Job{Length: forever, Stubborn: true, Request: api.JobRequest{Grace: api.Duration(grace)}})
				other := s.job(80 * time.Second)
				noticed, deadline := time.Now(), s.spot(2*time.Minute)
				s.pass(2 * time.Minute)
				stop := heard(job, api.EventStop)[0]
				s.expectAt("its stop", stop.Time, noticed.Add(stopAfter))
				s.expectAt("its kill", stop.Deadline, deadline.Add(-21*time.Second))
				if grace > 0 {
					s.expectAt("the end of its holder's time", stop.Until, deadline.Add(-5*time.Second))
				}
				s.expectFate(other, sim.Finished)
			})
		})
	}
}

func TestJobWithATTLEndsWithWhatItWasStartedFrom(t *testing.T) {
	tellEach(t, usual, map[string]agent.WorkloadStopped{"a unit": {Unit: "runner.service"}, "a process": {PID: 42}}, func(s *story, stopped agent.WorkloadStopped) {
		s.plainStep("runner", drain.Cordon, func(_ context.Context, env *drain.Env) error {
			env.Stopped(stopped.Unit, stopped.PID)
			return nil
		})
		s.start()
		for id, origin := range map[string]agent.Origin{
			"build":     {Cgroup: "/system.slice/runner.service", Ancestors: []int{43, 42}},
			"unrelated": {Cgroup: "/system.slice/other-runner.service", Ancestors: []int{420}},
		} {
			_, _, err := s.Daemon().StartJob(s.Context(), 0, origin, id, forAnHour)
			s.expect(err == nil, "a grant")
		}
		s.Restart()
		s.drain(api.DrainRequest{})
		s.expect(maps.Equal(s.outcomes(), map[string]api.Outcome{"build": api.JobLetGo}), "only the runner's job to end, and not as finished")
	})
}

func TestConsumersProblemLastsAsLongAsItsHold(t *testing.T) {
	tell(t, func(s *story) {
		s.start()
		s.run(&sim.Job{Length: time.Minute, Request: api.JobRequest{Consumer: true, Problem: "five commands failed in a row"}})
		s.pass(10 * time.Second)
		s.expect(s.problem("consumer") == "five commands failed in a row", "the consumer's words")
		s.pass(time.Minute)
		s.expect(s.problem("consumer") == "", "the problem to clear")
	})
}

func TestHookIsAbandonedOnlyIfAskedAndAStepFailed(t *testing.T) {
	type variant struct {
		abandon bool
		fails   error
		want    string
	}
	tellEach(t, member(fake.GroupOptions{Hooks: []fake.Hook{ourHook}, Retain: true}, fake.InstanceOptions{Age: time.Hour}), map[string]variant{
		"not asked": {false, errors.New("no"), "CONTINUE"}, "no failure": {true, nil, "CONTINUE"}, "both": {true, errors.New("no"), "ABANDON"},
	}, func(s *story, v variant) {
		s.slowPolls()
		s.Config.Hook.AbandonOnFailure = v.abandon
		s.step("logs", drain.Flush, &sim.Step{Fails: v.fails})
		s.start()
		s.ScaleIn()
		s.pass(10 * time.Minute)
		s.expect(s.Action("lastcall").Result == v.want, "the result "+v.want)
		s.Restart()
		s.ForceTerminate()
		s.until(reread, "an instance that was inspected to go", func() bool { return s.State().Power == fake.Gone })
	})
}

func TestAutosPauseEndsAfterTenIdleMinutes(t *testing.T) {
	tellIn(t, fake.GroupOptions{CapacityRebalance: true, ProtectNew: true}, func(s *story) {
		s.Config.Protection.Mode = config.ModeNever // so the group cannot take it
		s.slowPolls()
		s.start()
		s.Rebalance()
		s.until(2*time.Minute, "a pause", func() bool { return s.status().State == api.Paused })
		s.pass(9*time.Minute + 58*time.Second)
		s.expectState(api.Paused)
		s.pass(2 * time.Second)
		s.expectState(api.Serving)
	})
}
