package drain_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/when"
)

const (
	second = time.Second
	never  = 1000 * time.Hour
)

var start = time.Date(2026, 3, 14, 9, 0, 0, 0, time.UTC)

// A step is a step's place in the plan, and how its runs go.
type step struct {
	drain.Spec
	takes time.Duration
	errs  []error // of its first runs
}

func in(phase drain.Phase, name string, takes time.Duration, after ...string) step {
	return step{Spec: drain.Spec{Name: name, Phase: phase, After: after}, takes: takes}
}

func (s step) only(reasons ...drain.Reason) step { s.Reasons = reasons; return s }
func (s step) failing(errs ...error) step        { s.errs = errs; return s }
func (s step) within(d time.Duration) step       { s.Timeout, s.TimeoutGiven = d, true; return s }

// An owner plays the daemon's part: it moves the clock, and says when steps return.
type owner struct {
	*drain.Drain
	t     *testing.T
	plan  *drain.Plan
	steps map[string]*step
	held  bool // by a job, in cordon
	now   time.Time
	task  map[string]drain.Task // each step's latest
	began map[string]time.Time
}

func own(t *testing.T, steps ...step) *owner {
	o := &owner{t: t, plan: &drain.Plan{StopReserve: 15 * second, FlushReserve: 15 * second}, steps: map[string]*step{}, now: start}
	o.task, o.began = map[string]drain.Task{}, map[string]time.Time{}
	for _, s := range steps {
		o.plan.Steps, o.steps[s.Name] = append(o.plan.Steps, s.Spec), &s
	}
	o.Drain = drain.New(o.plan, "drain-1", "i-1", start)
	return o
}

// notify gives a notice with so much time left, or with no deadline for zero.
func (o *owner) notify(reason drain.Reason, left time.Duration) (news bool) {
	if left == 0 {
		return o.Notify(reason, time.Time{}, o.now)
	}
	return o.Notify(reason, o.now.Add(left), o.now)
}

// until plays the drain up to so long after its start.
func (o *owner) until(d time.Duration) {
	for end := start.Add(d); ; {
		clock := when.Clock{Now: o.now}
		if len(o.Advance(&clock, o.held && o.Phase() == drain.Cordon)) > 0 || o.finishOne(&clock) {
			continue
		}
		if o.now.Equal(end) {
			return
		}
		o.now = when.Earliest(clock.Wake, end)
	}
}

// finishOne has a step return whose time has come, and reports whether there was one.
func (o *owner) finishOne(clock *when.Clock) bool {
	for _, running := range o.Assignments(clock) {
		s := o.steps[running.Step]
		if o.task[s.Name] != running.Task {
			o.task[s.Name], o.began[s.Name] = running.Task, o.now
		}
		if clock.Reached(o.began[s.Name].Add(s.takes)) {
			var err error
			if len(s.errs) > 0 {
				err, s.errs = s.errs[0], s.errs[1:]
			}
			o.Finish(running.Task, false, err, o.now)
			return true
		}
	}
	return false
}

// restart takes the drain through its JSON, as a new process would.
func (o *owner) restart(at time.Duration) {
	saved, err := json.Marshal(o.Drain)
	o.Drain, o.now = new(drain.Drain), start.Add(at)
	if err := errors.Join(err, json.Unmarshal(saved, o.Drain)); err != nil {
		o.t.Fatal(err)
	}
	clear(o.task)
	o.Resume(o.plan, o.now)
}

// expect compares the report with lines such as "web done 5s-15s".
func (o *owner) expect(want ...string) {
	o.t.Helper()
	var got []string
	for _, s := range o.Steps {
		line := fmt.Sprint(s.Name, " ", s.Status)
		if s.Status.Final() && !s.Started.IsZero() {
			line += fmt.Sprintf(" %gs-%gs", s.Started.Sub(start).Seconds(), s.Ended.Sub(start).Seconds())
		}
		got = append(got, line)
	}
	if !slices.Equal(got, want) {
		o.t.Fatalf("the steps are\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func (o *owner) expectAt(what string, got time.Time, want time.Duration) {
	o.t.Helper()
	if !got.Equal(start.Add(want)) {
		o.t.Fatalf("%s is at %s, want %s", what, got.Sub(start), want)
	}
}

func TestStepsRunSideBySideInTheirPhaseUnlessOneComesAfterAnother(t *testing.T) {
	o := own(t, in(drain.Flush, "logs", second), in(drain.Cordon, "dns", 5*second), in(drain.Cordon, "queue", 2*second),
		in(drain.Stop, "web", 3*second), in(drain.Stop, "db", 3*second, "web"))
	o.notify(drain.Manual, 0)
	o.until(time.Minute)
	o.expect("logs done 11s-12s", "dns done 0s-5s", "queue done 0s-2s", "web done 5s-8s", "db done 8s-11s")
	o.expectAt("the end", o.Ended, 12*second)
}

func TestCutoffsAreCountedBackFromTheDeadline(t *testing.T) {
	web, logs := in(drain.Stop, "web", 0), in(drain.Flush, "logs", 0)
	for name, test := range map[string]struct {
		steps []step
		left  time.Duration
		want  [3]time.Duration
	}{
		"two minutes":             {[]step{web, logs}, 120 * second, [3]time.Duration{85 * second, 100 * second, 115 * second}},
		"half a minute":           {[]step{web, logs}, 30 * second, [3]time.Duration{12500 * time.Millisecond, 20 * second, 27500 * time.Millisecond}},
		"no steps":                {nil, 120 * second, [3]time.Duration{115 * second, 115 * second, 115 * second}},
		"steps for other notices": {[]step{web.only(drain.Manual), logs}, 120 * second, [3]time.Duration{100 * second, 100 * second, 115 * second}},
	} {
		t.Run(name, func(t *testing.T) {
			o := own(t, test.steps...)
			o.notify(drain.Spot, test.left)
			for i, phase := range drain.Phases {
				o.expectAt("the cut-off of "+string(phase), o.Cutoff(phase), test.want[i])
			}
		})
	}
}

func TestHungStepsEndAtTheirPhasesCutoffs(t *testing.T) {
	o := own(t, in(drain.Cordon, "dns", never), in(drain.Stop, "web", never), in(drain.Flush, "first", never), in(drain.Flush, "logs", second, "first"))
	o.notify(drain.Spot, 120*second)
	o.until(120 * second)
	o.expect("dns cut_off 0s-85s", "web cut_off 85s-100s", "first cut_off 100s-107.5s", "logs done 107.5s-108.5s")
}

func TestWorkOutsideTheStepsHoldsCordonUntilItsCutoff(t *testing.T) {
	o := own(t, in(drain.Stop, "web", second))
	o.held = true
	o.notify(drain.Lifecycle, 0)
	o.until(time.Hour)
	o.expect("web pending")
	o.notify(drain.Spot, 120*second)
	o.until(2 * time.Hour)
	o.expect("web done 3700s-3701s")
}

func TestTheEarliestStandingDeadlineLeads(t *testing.T) {
	o := own(t)
	o.notify(drain.Manual, time.Hour)
	if !o.notify(drain.Maintenance, time.Minute) || o.notify(drain.Maintenance, 2*time.Minute) || o.Reason != drain.Maintenance {
		t.Fatalf("want a new notice to be news and to lead, and a later deadline to change nothing: %+v", o.Report)
	}
	o.expectAt("the deadline", o.Deadline, time.Minute)
	if o.Lapse(drain.Maintenance, o.now); o.Reason != drain.Manual {
		t.Fatalf("want the other notice to lead: %+v", o.Report)
	}
	o.expectAt("the deadline", o.Deadline, time.Hour)
}

func TestMaxWaitGivesADeadlineToANoticeWithout(t *testing.T) {
	o := own(t)
	o.plan.MaxWait = time.Hour
	o.notify(drain.Lifecycle, 0)
	o.expectAt("the deadline", o.Deadline, time.Hour)
}

func TestAStepsStatusSaysHowItEnded(t *testing.T) {
	o := own(t,
		in(drain.Stop, "broken", second).failing(errors.New("no")),
		in(drain.Stop, "forced", second).failing(fmt.Errorf("sent SIGKILL: %w", drain.ErrCutOff)),
		in(drain.Stop, "late", 11*second).within(10*second).failing(errors.New("interrupted")),
		in(drain.Stop, "hung", never).within(10*second),
		in(drain.Stop, "other", 0).only(drain.Spot))
	o.notify(drain.Manual, 0)
	o.until(time.Minute)
	o.expect("broken failed 0s-1s", "forced cut_off 0s-1s", "late cut_off 0s-11s", "hung cut_off 0s-13s", "other skipped")
	o.Finish(o.task["hung"], false, nil, o.now) // too late to count
	o.expect("broken failed 0s-1s", "forced cut_off 0s-1s", "late cut_off 0s-11s", "hung cut_off 0s-13s", "other skipped")
}

func TestANewNoticeRunsWhatHasNotSucceeded(t *testing.T) {
	o := own(t, in(drain.Cordon, "dns", second), in(drain.Cordon, "checkpoint", second).only(drain.Spot), in(drain.Flush, "logs", second).failing(errors.New("no")))
	o.notify(drain.Manual, 0)
	o.until(60 * second)
	o.expect("dns done 0s-1s", "checkpoint skipped", "logs failed 1s-2s")
	o.notify(drain.Spot, 120*second)
	o.until(120 * second)
	o.expect("dns done 0s-1s", "checkpoint done 60s-61s", "logs done 61s-62s")
	o.expectAt("the end", o.Ended, 62*second)
}

func TestANewBootOwesEveryStepAgain(t *testing.T) {
	o := own(t, in(drain.Cordon, "dns", second), in(drain.Flush, "logs", second))
	o.notify(drain.Manual, 0)
	o.InBoot("first", o.now)
	o.until(60 * second)
	o.InBoot("first", o.now)
	o.expect("dns done 0s-1s", "logs done 1s-2s")
	o.InBoot("second", o.now)
	o.until(120 * second)
	o.expect("dns done 60s-61s", "logs done 61s-62s")
}

func TestJobsMayStartInANewBootOnlyIfTheDrainCanWaitForThem(t *testing.T) {
	for name, c := range map[string]struct {
		steps []step
		left  time.Duration
		want  drain.Phase
	}{
		"there is time":      {[]step{in(drain.Flush, "logs", second)}, 0, drain.Cordon},
		"cordon has no time": {[]step{in(drain.Flush, "logs", never)}, 70 * second, drain.Flush},
		"nothing is owed":    {nil, 0, drain.Flush},
	} {
		o := own(t, c.steps...)
		o.notify(drain.Manual, c.left)
		o.until(60 * second)
		o.InBoot("second", o.now)
		if o.Phase() != c.want || o.JobsStopped.IsZero() != (c.want == drain.Cordon) {
			t.Errorf("%s: the drain is in %s, and stopped jobs at %v", name, o.Phase(), o.JobsStopped)
		}
	}
}

func TestTheResultOfAnEarlierTryDoesNotEndALaterOne(t *testing.T) {
	o := own(t, in(drain.Stop, "hung", never).within(10*second))
	o.notify(drain.Manual, 0)
	o.until(60 * second)
	earlier := o.task["hung"]
	o.notify(drain.Lifecycle, 0)
	o.until(61 * second)
	o.Finish(earlier, false, nil, o.now)
	o.expect("hung running")
}

func TestHibernationOnlyCordonsUntilAnotherNoticeComes(t *testing.T) {
	o := own(t, in(drain.Cordon, "dns", second), in(drain.Stop, "web", second))
	o.notify(drain.Hibernate, 0)
	o.until(60 * second)
	o.expect("dns done 0s-1s", "web pending")
	o.notify(drain.Manual, 0)
	o.until(120 * second)
	o.expect("dns done 0s-1s", "web done 60s-61s")
}

func TestHibernationEndsNoDrainUnderAStepThatStillRuns(t *testing.T) {
	o := own(t, in(drain.Cordon, "dns", second).only(drain.Hibernate), in(drain.Stop, "web", 20*second))
	o.notify(drain.Manual, 0)
	o.until(5 * second)
	o.notify(drain.Hibernate, 0)
	o.Lapse(drain.Manual, o.now)
	o.until(60 * second)
	o.expectAt("the end", o.Ended, 20*second)
}

func TestResumeRunsOnlyUnfinishedStepsAndKeepsTheDeadline(t *testing.T) {
	o := own(t, in(drain.Cordon, "dns", second), in(drain.Cordon, "slow", 20*second), in(drain.Stop, "dropped", 0))
	o.notify(drain.Spot, 120*second)
	o.until(10 * second)
	added := in(drain.Flush, "added", second)
	o.plan, o.steps["added"] = &drain.Plan{Steps: append(o.plan.Steps[:2:2], added.Spec)}, &added
	o.restart(15 * second)
	o.until(60 * second)
	o.expect("dns done 0s-1s", "slow done 0s-35s", "dropped skipped", "added done 35s-36s")
	o.expectAt("the deadline", o.Deadline, 120*second)
}

func TestADrainResumedAfterItsDeadlineKeepsItsOvertimeWhateverComes(t *testing.T) {
	o := own(t, in(drain.Cordon, "slow", never), in(drain.Flush, "logs", second))
	o.notify(drain.Spot, 120*second)
	o.until(10 * second)
	o.restart(200 * second)
	o.notify(drain.Shutdown, 120*second)
	o.expectAt("the deadline", o.Deadline, 200*second+drain.Shortest)
	o.until(200*second + drain.Shortest)
	if logs := o.Steps[1]; logs.Status != api.StepDone {
		t.Fatalf("%+v, want the flush to have run", logs)
	}
}
