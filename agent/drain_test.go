package agent_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/sqs"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/sim"
)

func TestJobThatFitsTheNoticeFinishes(t *testing.T) {
	tell(t, func(s *story) {
		flush := s.step("logs", drain.Flush, &sim.Step{Length: time.Second})
		s.start()
		job := s.job(time.Minute)
		deadline := s.spot(108 * time.Second)
		s.pass(moment)
		s.expectRefused(s.job(0), api.CodeNotTaking)
		s.expectAt("the deadline that the job heard", heard(job, api.EventNotice)[0].Deadline, deadline)

		s.pass(time.Minute)
		s.expectAt("the flush", flush.Runs()[0].Started, s.expectFate(job, sim.Finished).Ended)
		s.expectState(api.Drained)
		s.expectProtected(false)
		s.expect(s.report().Jobs.Finished == 1, "the job in the report")
	})
}

func TestNothingHungTakesTheTimeOfWhatFollows(t *testing.T) {
	tell(t, func(s *story) {
		cordon := s.step("cordon", drain.Cordon, &sim.Step{Length: 3 * time.Minute, Deaf: true})
		stop := s.step("stop", drain.Stop, &sim.Step{Length: forever, Stubborn: true})
		flush := s.step("flush", drain.Flush, &sim.Step{Length: 10 * time.Second})
		s.start()
		job := s.run(&sim.Job{Length: forever, Stubborn: true})
		deadline := s.spot(2 * time.Minute)
		s.pass(4 * time.Minute)

		s.expectAt("cordon's warning", cordon.Runs()[0].WrappedUp, deadline.Add(-38*time.Second))
		s.expectAt("the stop phase", stop.Runs()[0].Started, deadline.Add(-35*time.Second))
		s.expectAt("the job's end", s.expectFate(job, sim.Stopped).Ended, deadline.Add(-21*time.Second))
		s.expectAt("the flush", flush.Runs()[0].Started, deadline.Add(-20*time.Second))
		for name, want := range map[string]api.StepStatus{"cordon": api.StepCutOff, "stop": api.StepCutOff, "flush": api.StepDone} {
			s.expect(s.stepReport(name).Status == want, name+" to be "+string(want))
		}
		s.expect(slices.Equal(s.status().CutOff, []string{job.ID}), "the job to be named as cut off")
	})
}

func TestCutoffs(t *testing.T) {
	for name, test := range map[string]struct {
		left      time.Duration
		flushStep bool
		reserve   time.Duration
		stopAfter time.Duration
	}{
		"an empty phase reserves nothing":     {2 * time.Minute, false, 15 * time.Second, 100 * time.Second},
		"reserves shrink under a minute":      {30 * time.Second, true, 15 * time.Second, 12500 * time.Millisecond},
		"a time just passed gets ten seconds": {-2 * time.Second, true, 15 * time.Second, 4 * time.Second},
		"a time far off gets two minutes":     {time.Hour, true, 15 * time.Second, 85 * time.Second},
		"huge reserves leave cordon a tenth":  {100 * time.Second, true, time.Hour, 10 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			tell(t, func(s *story) {
				s.Config.Drain.Reserve.Flush = test.reserve
				if test.flushStep {
					s.step("logs", drain.Flush, &sim.Step{})
				}
				s.start()
				job := s.job(forever)
				s.pass(time.Minute)
				s.spot(test.left)
				want := time.Now().Add(test.stopAfter)
				s.expectAt("stop", job.Wait().Ended, want)
			})
		})
	}
}

func TestStepsQueuedBehindAHungOneStillRun(t *testing.T) {
	tell(t, func(s *story) {
		s.step("first", drain.Flush, &sim.Step{Length: forever, Stubborn: true})
		s.step("second", drain.Flush, &sim.Step{Fails: errors.New("no")}, "first")
		s.step("third", drain.Flush, &sim.Step{Length: 3 * time.Second}, "second")
		s.start()
		s.job(forever)
		s.spot(2 * time.Minute)
		s.pass(2 * time.Minute)
		s.expect(s.stepReport("second").Status == api.StepFailed && s.stepReport("third").Status == api.StepDone, "the chain to go on")
		s.expect(!s.stepReport("second").Started.Before(s.stepReport("first").Ended), "its order to be kept")
	})
}

func TestTimeoutEndsAStepWithoutADeadline(t *testing.T) {
	tell(t, func(s *story) {
		step := s.step("slow", drain.Stop, &sim.Step{Length: forever, Stubborn: true})
		s.lastSpec().Timeout = 10 * time.Second
		s.start()
		s.drain(api.DrainRequest{})
		s.pass(13 * time.Second)
		run := step.Runs()[0]
		s.expect(run.WrappedUp.Sub(run.Started) == 10*time.Second, "a warning at the timeout")
		s.expectState(api.Drained)
	})
}

func TestLaterNoticeOnlyBringsTheDeadlineForward(t *testing.T) {
	tell(t, func(s *story) {
		checkpoint := s.step("checkpoint", drain.Cordon, &sim.Step{})
		s.lastSpec().Reasons = []drain.Reason{drain.Spot}
		s.step("farewell", drain.Stop, &sim.Step{})
		s.lastSpec().Reasons = []drain.Reason{drain.Maintenance}
		s.start()
		s.job(forever)
		s.drain(api.DrainRequest{Within: api.Duration(time.Hour)})
		s.expect(len(checkpoint.Runs()) == 0, "no step for another notice")

		deadline := s.spot(2 * time.Minute)
		s.pass(moment)
		s.drain(api.DrainRequest{Within: api.Duration(30 * time.Minute)})
		s.spot(2 * time.Minute)
		s.pass(2 * time.Minute)
		report := s.report()
		s.expectAt("the deadline", report.Deadline, deadline)
		s.expect(report.Reason == drain.Spot && report.Ended.Before(deadline), "a Spot drain that ended in time")
		s.expect(len(checkpoint.Runs()) == 1 && s.stepReport("farewell").Status == api.StepSkipped, "just the Spot step, once")
	})
}

func TestMaxWaitCapsADrain(t *testing.T) {
	tell(t, func(s *story) {
		s.Config.Drain.MaxWait = 5 * time.Minute
		s.start()
		job := s.job(forever)
		s.ForceTerminate()
		s.pass(5 * time.Minute)
		s.expectFate(job, sim.Stopped)
		s.expect(s.Action("lastcall").Completed, "the hook to be completed")
	})
}

func TestEarlyStepWorksFromTheNoticeAndItsTimeoutFromItsTurn(t *testing.T) {
	tell(t, func(s *story) {
		s.step("logs", drain.Flush, &sim.Step{Length: 5 * time.Second})
		s.lastSpec().Type.Early, s.lastSpec().Timeout = true, 10*time.Second
		s.start()
		s.job(time.Minute)
		s.drain(api.DrainRequest{})
		s.pass(2 * time.Minute)
		logs := s.stepReport("logs")
		s.expect(logs.Status == api.StepDone && logs.Started.Sub(logs.Prepared) == time.Minute, "a minute's head start")
	})
}

func TestAssignedJobIsGrantedUntilStopBegins(t *testing.T) {
	tell(t, func(s *story) {
		s.step("runner", drain.Stop, &sim.Step{Length: 10 * time.Second})
		s.start()
		s.job(time.Minute)
		s.ForceTerminate()
		s.pass(30 * time.Second)
		assigned := api.JobRequest{Assigned: true}
		late := s.run(&sim.Job{Request: assigned, Length: time.Minute})
		s.pass(time.Minute)
		s.expectFate(late, sim.Finished)
		s.expectRefused(s.run(&sim.Job{Request: assigned}), api.CodeNotTaking)
	})
}

// queue adds one that holds a message, and the step that lets jobs carry it.
func (s *story) queue() *fake.Queue {
	queue, step := s.cloud.AddQueue(fake.QueueOptions{}), sqs.Type.New().(*sqs.Step)
	step.QueueURL = queue.URL()
	s.Config.Steps = append(s.Config.Steps, drain.Spec{Name: "sqs", Type: sqs.Type, Phase: drain.Cordon, Step: step})
	queue.Send("encode")
	return queue
}

func receive(queue *fake.Queue) *api.Message {
	message, _ := queue.Receive()
	return &api.Message{QueueURL: queue.URL(), ReceiptHandle: message.Handle}
}

func TestOnlyAnUnfinishedJobsMessageGoesBackAtOnce(t *testing.T) {
	for outcome, visible := range map[api.Outcome]int{api.JobFinished: 0, api.JobFailed: 0, api.JobHandedBack: 1, api.JobCutOff: 1} {
		t.Run(string(outcome), func(t *testing.T) {
			tell(t, func(s *story) {
				queue := s.queue()
				s.start()
				s.run(&sim.Job{Length: time.Second, Request: api.JobRequest{SQS: receive(queue)}, End: api.JobEnd{Outcome: outcome}})
				s.pass(5 * time.Second)
				s.expect(queue.Counts().Visible == visible, "a failure to wait out its timeout, and unfinished work not to")
			})
		})
	}
}

func TestHookWaitsForTheMessageOfAJobThatOutlastedTheDrain(t *testing.T) {
	tell(t, func(s *story) {
		s.Config.Drain.MaxWait = 2 * time.Minute
		queue := s.queue()
		s.start()
		_, _, err := s.Daemon().StartJob(s.Context(), 0, agent.Origin{}, "saving", api.JobRequest{Hold: true, Grace: api.Duration(time.Minute), SQS: receive(queue)})
		s.expect(err == nil, "a grant")
		s.cloud.Inject(fake.Fault{On: "sqs", Kind: fake.Delay, Delay: 3 * time.Second})
		s.ForceTerminate()
		s.until(3*time.Minute, "the hook to be completed", s.hookCompleted)
		s.expect(queue.Counts().Visible == 1, "the message to be back first")
	})
}

func TestMessageIsKeptWhileItsJobRunsAndReturnedIfItIsCutOff(t *testing.T) {
	tell(t, func(s *story) {
		queue := s.queue()
		s.start()
		work := func() *sim.Job { return s.run(&sim.Job{Length: forever, Request: api.JobRequest{SQS: receive(queue)}}) }
		work().Kill()
		s.pass(0)
		s.expect(queue.Counts().Visible == 1, "a dead holder's message to go back")

		work()
		s.pass(5 * time.Minute)
		s.Restart()
		s.pass(5 * time.Minute)
		s.expect(queue.Counts().InFlight == 1, "the message to be kept")
		s.spot(2 * time.Minute)
		s.pass(101 * time.Second)
		s.expect(queue.Counts().Visible == 1 && s.report().Jobs.MessagesReturned == 1, "the message to go back")

		stranger := s.run(&sim.Job{Request: api.JobRequest{SQS: &api.Message{QueueURL: queue.URL() + "-2", ReceiptHandle: "x"}}})
		s.expectRefused(stranger, api.CodeInvalid)
	})
}

func TestStepForALaterNoticeStillRuns(t *testing.T) {
	tell(t, func(s *story) {
		goodbye := s.step("goodbye", drain.Stop, &sim.Step{})
		s.lastSpec().Reasons = []drain.Reason{drain.Lifecycle}
		s.start()
		s.drain(api.DrainRequest{Terminate: true})
		s.pass(time.Minute)
		s.expect(s.Action("lastcall").Completed, "the hook to be completed")
		s.expect(len(goodbye.Runs()) == 1, "the lifecycle step to have run")
	})
}
