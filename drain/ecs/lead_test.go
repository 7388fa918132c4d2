package ecs

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
)

func (s *scene) behindBalancer(delay time.Duration) *fake.TargetGroup {
	return s.Cloud.AddTargetGroup(fake.TargetGroupOptions{Delay: delay})
}

func (s *scene) wantStopsAskedAfter(want ...time.Duration) {
	s.t.Helper()
	for i, task := range s.ecs.Tasks() {
		if asked := task.StopAsked.Sub(s.start).Truncate(time.Second); asked != want[i] {
			s.t.Errorf("%s was told to stop after %s, want %s", task.Family, asked, want[i])
		}
	}
}

func TestEachTaskIsStoppedInTimeForItsDelayAndStopTimeout(t *testing.T) {
	play(t, func(s *scene) {
		s.ecs.RunTask(fake.TaskOptions{Service: "web", Stuck: true, TargetGroup: s.behindBalancer(40 * time.Second), StopTakes: 30 * time.Second})
		s.ecs.RunTask(fake.TaskOptions{Family: "slow", StopTimeout: time.Minute, StopTakes: time.Minute})
		s.ecs.RunTask(fake.TaskOptions{Family: "quick", StopTimeout: 5 * time.Second})
		s.wantRun("3 of 3 tasks stopped")
		s.wantStopsAskedAfter(10*time.Second, 20*time.Second, 75*time.Second)
	})
}

func TestTheAgentsOwnStopTimeoutCounts(t *testing.T) {
	play(t, func(s *scene) {
		s.step.StopTimeout = time.Minute
		s.ecs.RunTask(fake.TaskOptions{})
		s.wantRun("1 of 1 task stopped")
		s.wantStopsAskedAfter(20 * time.Second)
	})
}

func TestTheLeadIsLearntOnceThrottlingEnds(t *testing.T) {
	play(t, func(s *scene) {
		s.ecs.RunTask(fake.TaskOptions{StopTimeout: 50 * time.Second, StopTakes: 50 * time.Second})
		time.AfterFunc(12*time.Second, s.Cloud.Inject(fake.Fault{On: "DescribeTaskDefinition", Kind: fake.Throttle}))
		s.wantRun("1 of 1 task stopped")
	})
}

func TestATaskThatHadToBeKilledIsACutOff(t *testing.T) {
	play(t, func(s *scene) {
		s.ecs.RunTask(fake.TaskOptions{StopTakes: time.Hour})
		if err := s.run(); !errors.Is(err, drain.ErrCutOff) {
			s.t.Errorf("got %v", err)
		}
	})
}

func TestALongTaskIsWaitedForAndShowsAsAProblem(t *testing.T) {
	play(t, func(s *scene) {
		s.drain.Ends = time.Time{}
		task := s.ecs.RunTask(fake.TaskOptions{})
		time.AfterFunc(11*time.Minute, func() { s.ecs.EndTask(task) })
		if err := s.step.Run(s.t.Context(), s.env); err != nil || Type.Timeout != 0 {
			s.t.Errorf("got %v, with a default timeout of %s", err, Type.Timeout)
		}
		if problem := fmt.Sprint(s.drain.Told().Problem); !strings.Contains(problem, "10 minutes for 1 ECS task") {
			s.t.Errorf("the problem is %s", problem)
		}
	})
}

func TestAPanicWhileStoppingTasksFailsOnlyTheStep(t *testing.T) {
	play(t, func(s *scene) {
		s.ecs.RunTask(fake.TaskOptions{})
		ctx, cancel := context.WithCancel(s.t.Context())
		s.env.AWS.HTTPClient = smithyhttp.ClientDoFunc(func(req *http.Request) (*http.Response, error) {
			if strings.HasSuffix(req.Header.Get("X-Amz-Target"), "StopTask") {
				cancel()
				panic("a bug")
			}
			return s.Client().Do(req)
		})
		if _ = s.step.Run(ctx, s.env); s.drain.Told().Panic == nil {
			s.t.Error("the drain was not told")
		}
	})
}

func TestCheckAddsUpTheLead(t *testing.T) {
	for want, c := range map[string]struct {
		delay, stopTimeout time.Duration
		onDemand           bool
	}{
		"ok service web needs 1m5s to stop (deregistration delay 30s, stop timeout 30s, and 5s for ECS)": {delay: 30 * time.Second},

		"warning service web needs 5m35s":                    {delay: 5 * time.Minute},
		"Key=deregistration_delay.timeout_seconds,Value=20}": {delay: time.Minute, stopTimeout: time.Minute},
		"lower its stopTimeout":                              {delay: time.Second, stopTimeout: 2 * time.Minute},
		"this instance is On-Demand":                         {delay: 5 * time.Minute, onDemand: true},
	} {
		t.Run(want, func(t *testing.T) {
			play(t, func(s *scene) {
				s.env.Instance.OnDemand = c.onDemand
				s.ecs.RunTask(fake.TaskOptions{Service: "web", TargetGroup: s.behindBalancer(c.delay), StopTimeout: c.stopTimeout})
				if got := fmt.Sprint(s.step.Check(s.t.Context(), s.env)); !strings.Contains(got, want) {
					s.t.Errorf("found %s", got)
				}
			})
		})
	}
}
