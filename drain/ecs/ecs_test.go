package ecs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/draintest"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
)

// A scene is one instance in the cluster "prod", with what a Spot notice leaves for cordon.
type scene struct {
	*faketest.Host
	t     *testing.T
	ecs   *fake.ContainerInstance
	step  *Step
	env   *drain.Env
	drain *draintest.Host
	start time.Time
}

func play(t *testing.T, story func(*scene)) {
	t.Helper()
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		host := faketest.Standard(t)
		s := &scene{Host: host, t: t, ecs: host.JoinCluster("prod"), start: time.Now()}
		s.step = Type.New().(*Step)
		s.step.AgentURL, s.step.agentClient = host.Endpoint, host.Client()
		s.env, s.drain = draintest.NewEnv(t, host.Identity(), host.AWS)
		s.drain.Ends = s.start.Add(85 * time.Second)
		story(s)
	})
}

func (s *scene) run() error {
	ctx, cancel := context.WithDeadline(s.t.Context(), s.drain.Ends)
	defer cancel()
	return s.step.Run(ctx, s.env)
}

func (s *scene) wantRun(detail string) {
	s.t.Helper()
	if err := s.run(); err != nil || !strings.Contains(s.drain.Detail(), detail) {
		s.t.Errorf("the run said %q with error %v, want %q", s.drain.Detail(), err, detail)
	}
}

func (s *scene) wantFailure(phrase string) {
	s.t.Helper()
	if err := s.run(); err == nil || !strings.Contains(err.Error(), phrase) {
		s.t.Errorf("got error %v, want %q in it", err, phrase)
	}
}

func (s *scene) wantRestored() {
	s.t.Helper()
	before := s.ecs.Status()
	if err := s.step.Restore(s.t.Context(), s.env); err != nil || before != "DRAINING" || s.ecs.Status() != "ACTIVE" {
		s.t.Errorf("restore went from %s to %s, with error %v", before, s.ecs.Status(), err)
	}
}

func (s *scene) wantNoStopTask() {
	s.t.Helper()
	if calls := s.Cloud.Count("StopTask"); calls > 0 {
		s.t.Errorf("called StopTask %d times", calls)
	}
}

func TestWaitsUntilTasksHaveReallyStopped(t *testing.T) {
	play(t, func(s *scene) {
		s.ecs.RunTask(fake.TaskOptions{Service: "web", MoveAfter: 5 * time.Second, StopTakes: 25 * time.Second})
		s.ecs.EndTask(s.ecs.RunTask(fake.TaskOptions{}))
		s.wantRun("set to DRAINING in prod; 1 of 1 task stopped")
		if took, calls := time.Since(s.start), s.Cloud.Count("ecs"); took < 30*time.Second || took > 31*time.Second || calls != 5 {
			s.t.Errorf("took %s and %d calls to ECS, want the task's 30s and 5 calls, none of them a poll", took, calls)
		}
		s.wantRestored()
	})
}

func TestAlreadyDrainingIsASuccessAndNotOursToRestore(t *testing.T) {
	play(t, func(s *scene) {
		s.ecs.SetStatus("DRAINING")
		s.wantRun("already DRAINING")
		if s.env.Saved != nil {
			s.t.Errorf("saved %s", s.env.Saved)
		}
	})
}

func TestStragglersGetTheir30SecondsAndDaemonsGoLast(t *testing.T) {
	play(t, func(s *scene) {
		s.ecs.RunTask(fake.TaskOptions{Daemon: true, Stuck: true, StopTakes: 5 * time.Second})
		s.ecs.RunTask(fake.TaskOptions{StopTakes: 30 * time.Second})
		for i := range 120 { // more tasks and services than one call takes
			s.ecs.RunTask(fake.TaskOptions{Service: fmt.Sprint("stuck-", i%12), Stuck: true, StopTakes: 30 * time.Second})
		}
		s.wantRun("122 of 122 tasks stopped; told 122 to stop")
		tasks := s.ecs.Tasks()
		for _, other := range tasks[1:] {
			if asked := other.StopAsked.Sub(s.start); asked != 40*time.Second || tasks[0].StopAsked.Before(other.Stopped) {
				s.t.Fatalf("a task was told to stop after %s, and the daemon after %s", asked, tasks[0].StopAsked.Sub(s.start))
			}
		}
	})
}

func TestATaskThatEndsInTimeIsLeftAlone(t *testing.T) {
	play(t, func(s *scene) {
		task := s.ecs.RunTask(fake.TaskOptions{})
		time.AfterFunc(48*time.Second, func() { s.ecs.EndTask(task) })
		s.wantRun("1 of 1 task stopped")
		s.wantNoStopTask()
	})
}

func TestWithoutADeadlineNoTaskIsStopped(t *testing.T) {
	play(t, func(s *scene) {
		s.drain.Unforced = true
		s.ecs.RunTask(fake.TaskOptions{})
		s.wantFailure("1 task had not stopped")
		s.wantNoStopTask()
	})
}

func TestHibernationStopsNoTask(t *testing.T) {
	play(t, func(s *scene) {
		s.env.Reason, s.drain.Ends = drain.Hibernate, s.start.Add(10*time.Second)
		s.ecs.RunTask(fake.TaskOptions{})
		s.wantRun("tasks survive hibernation")
		s.wantNoStopTask()
		s.wantRestored()
	})
}

func TestALostAnswerAndARestartForgetNothing(t *testing.T) {
	play(t, func(s *scene) {
		s.Cloud.Inject(fake.Fault{On: "UpdateContainerInstancesState", Kind: fake.HangAnswer, Times: 1})
		ctx, callOff := context.WithCancelCause(s.t.Context())
		time.AfterFunc(time.Second, func() { callOff(drain.ErrCalledOff) })
		if err := s.step.Run(ctx, s.env); err == nil {
			s.t.Error("a run that was called off succeeded")
		}
		s.wantRun("set to DRAINING")
		s.wantRestored()
	})
}

func TestTheStockInstanceRoleIsEnoughToDrain(t *testing.T) {
	play(t, func(s *scene) {
		err := s.Cloud.SetPolicy([]byte(`{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Action":["ecs:UpdateContainerInstancesState"],"Resource":["*"]}]}`))
		if err != nil {
			s.t.Fatal(err)
		}
		s.ecs.RunTask(fake.TaskOptions{Service: "web", StopTakes: time.Second})
		s.wantRun("1 of 1 task stopped")
		s.wantRestored()

		s.ecs.RunTask(fake.TaskOptions{})
		s.wantFailure("allow ecs:StopTask")
		if calls := s.Cloud.Count("StopTask"); calls != 1 {
			s.t.Errorf("called StopTask %d times, want one refusal to be enough", calls)
		}
	})
}

func TestARefusalIsAnErrorThatLeavesNothingToRestore(t *testing.T) {
	play(t, func(s *scene) {
		s.Cloud.Inject(fake.Fault{On: "UpdateContainerInstancesState", Kind: fake.Deny})
		s.wantFailure("allow ecs:UpdateContainerInstancesState")
		if s.env.Saved != nil {
			s.t.Errorf("saved %s", s.env.Saved)
		}
	})
}

func TestAContainerInstanceThatIsGoneFailsTheRunAndNeedsNoRestoring(t *testing.T) {
	play(t, func(s *scene) {
		s.env.Saved = fmt.Appendf(nil, `{"Cluster":"prod","ContainerInstanceArn":%q}`, s.ecs.ARN()+"0")
		s.wantFailure(errMissing.Error())
		if err := s.step.Restore(s.t.Context(), s.env); err != nil {
			s.t.Error(err)
		}
	})
}

func TestOutlastsARestartOfTheAgentButNotItsEnd(t *testing.T) {
	play(t, func(s *scene) {
		time.AfterFunc(10*time.Second, s.Cloud.Inject(fake.Fault{On: "ecs-agent", Kind: fake.Reset}))
		s.wantRun("set to DRAINING")

		s.Cloud.Inject(fake.Fault{On: "ecs-agent", Kind: fake.Hang})
		s.wantFailure("cannot tell whether the tasks have stopped: reach the ECS agent")
	})
}

func TestAWaitThatIsCalledOffIsNotDone(t *testing.T) {
	play(t, func(s *scene) {
		s.ecs.RunTask(fake.TaskOptions{})
		ctx, callOff := context.WithCancelCause(s.t.Context())
		time.AfterFunc(1500*time.Millisecond, func() { callOff(drain.ErrCalledOff) })
		if err := s.step.Run(ctx, s.env); !errors.Is(err, drain.ErrCalledOff) {
			s.t.Errorf("got %v", err)
		}
		s.wantNoStopTask()
	})
}

// pinnedServices gives every service limits that leave no room to move a task.
type pinnedServices struct{ next *http.Client }

func (p pinnedServices) Do(req *http.Request) (*http.Response, error) {
	resp, err := p.next.Do(req)
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(resp.Body)
	body = bytes.ReplaceAll(body, []byte(`"serviceName"`), []byte(`"deploymentConfiguration":{"minimumHealthyPercent":100,"maximumPercent":100},"serviceName"`))
	resp.Body, resp.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return resp, err
}

func TestCheckReadsOnlyAndSaysWhatADrainWouldMeet(t *testing.T) {
	for want, arrange := range map[string]func(*scene){
		"ok the container instance is ACTIVE in cluster prod": func(*scene) {},
		"waits for 1 standalone task":                         func(s *scene) { s.ecs.RunTask(fake.TaskOptions{}) },
		"--status ACTIVE":                                     func(s *scene) { s.ecs.SetStatus("DRAINING") },
		"but this instance is in prod":                        func(s *scene) { s.step.Cluster = "staging" },
		"failure reach the ECS agent":                         func(s *scene) { s.Cloud.Inject(fake.Fault{On: "ecs-agent", Kind: fake.Reset}) },
		"allow ecs:DescribeServices":                          func(s *scene) { s.Cloud.Inject(fake.Fault{On: "DescribeServices", Kind: fake.Deny}) },
		"--cluster prod --service web":                        func(s *scene) { s.env.AWS.HTTPClient = pinnedServices{s.Client()} },
	} {
		t.Run(want, func(t *testing.T) {
			play(t, func(s *scene) {
				s.ecs.RunTask(fake.TaskOptions{Service: "web"})
				arrange(s)
				s.env.Host = nil
				if got := fmt.Sprint(s.step.Check(s.t.Context(), s.env)); !strings.Contains(got, want) {
					s.t.Errorf("found %s", got)
				}
				if s.Cloud.Count("UpdateContainerInstancesState")+s.Cloud.Count("StopTask") > 0 {
					s.t.Error("the check changed something")
				}
			})
		})
	}
}

func TestBadOptionsNameTheirKey(t *testing.T) {
	err := (&Step{AgentURL: "localhost:1", Cluster: "arn:aws:ecs:us-east-1:123456789012:cluster/prod"}).Validate()
	if err == nil || !strings.HasPrefix(err.Error(), "agent_url: ") || !strings.Contains(err.Error(), "\ncluster: ") {
		t.Errorf("got %v", err)
	}
}
