package ecs

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/words"
)

const (
	// daemonLead is kept back on top of a task's own lead for daemon tasks, which
	// serve the others and so stop after them.
	daemonLead = 10 * time.Second
	// parallelStops keeps a full host quick, and within StopTask's rate.
	parallelStops = 8
	// rereadEvery is how soon profiles that AWS was too busy to give are read again.
	rereadEvery = 10 * time.Second
	// killedExitCode is that of a container which got SIGKILL.
	killedExitCode = 137
)

// stragglers stops the tasks that DRAINING has not moved: standalone ones, and
// those of a service with no room elsewhere.
type stragglers struct {
	cluster
	step     *Step
	env      *drain.Env
	profiles map[string]profile // nil until the drain has a deadline
	reread   time.Time          // zero unless they are incomplete

	mu      sync.Mutex
	asked   map[string]bool // tasks that ECS has agreed, or refused for good, to stop
	stopped []string
	err     error // the last refusal
}

// stopIfDue stops each task for which the drain's deadline leaves only the time to stop.
func (s *stragglers) stopIfDue(ctx context.Context, live []task) {
	if len(live) == 0 || !s.env.Host.Forced() {
		return
	}
	unknown := func(t task) bool { return s.profiles[t.ARN].name == "" }
	if slices.ContainsFunc(live, unknown) || !s.reread.IsZero() && time.Now().After(s.reread) {
		s.readProfiles(ctx, live)
	}
	left := time.Until(s.env.Host.Deadline())
	next := slices.DeleteFunc(slices.Clone(live), func(t task) bool { return s.profiles[t.ARN].daemon() })
	if len(next) < len(live) {
		left -= daemonLead
	}
	if len(next) == 0 {
		next = slices.Clone(live)
	}
	s.stop(ctx, slices.DeleteFunc(next, func(t task) bool {
		return t.DesiredStatus == stopped || s.asked[t.ARN] || left > s.profiles[t.ARN].lead()
	}))
}

func (s *stragglers) readProfiles(ctx context.Context, live []task) {
	ctx, cancel := context.WithTimeout(ctx, min(cloud.CallTimeout, time.Until(s.env.Host.Deadline())/2))
	defer cancel()
	var err error
	s.reread = time.Time{}
	if s.profiles, err = s.step.profiles(ctx, s.env.AWS, s.cluster, live); err != nil {
		s.env.Log.Warn("cannot read all about how the tasks stop, so some may be stopped too late", zap.Error(err))
		if ctx.Err() != nil { // any other error is for good
			s.reread = time.Now().Add(rereadEvery)
		}
	}
}

// cutOff returns an error if ECS had to kill a task that the step stopped.
func (s *stragglers) cutOff(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, cloud.CallTimeout)
	defer cancel()
	tasks, err := s.describeTasks(ctx, s.stopped)
	if err != nil {
		s.env.Log.Warn("cannot tell whether the stopped tasks exited by themselves", zap.Error(err))
	}
	killed := slices.DeleteFunc(tasks, func(t types.Task) bool {
		return !slices.ContainsFunc(t.Containers, func(c types.Container) bool { return aws.ToInt32(c.ExitCode) == killedExitCode })
	})
	if len(killed) > 0 {
		return fmt.Errorf("%s outlasted the stop timeout: %w", words.Count(len(killed), "task"), drain.ErrCutOff)
	}
	return nil
}

// stop gives the calls one timeout. What they leave undone, the next poll finds.
func (s *stragglers) stop(ctx context.Context, tasks []task) {
	ctx, cancel := context.WithTimeout(ctx, cloud.CallTimeout)
	defer cancel()
	var calls errgroup.Group
	calls.SetLimit(parallelStops)
	for _, t := range tasks {
		calls.Go(func() error {
			defer s.env.Recover()
			_, err := cloud.Retry(ctx, s.client.StopTask, &ecs.StopTaskInput{
				Cluster: &s.self.Cluster, Task: &t.ARN, Reason: aws.String("lastcall: the instance is going (" + string(s.env.Reason) + ")"),
			})
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.asked[t.ARN] = err == nil || cloud.Permanent(err); err != nil {
				return fmt.Errorf("stop task %s: %w", lastPart(t.ARN), err)
			}
			s.stopped = append(s.stopped, t.ARN)
			return nil
		})
	}
	if err := calls.Wait(); err != nil {
		s.err = err
	}
}

func (s *stragglers) summary() string {
	if len(s.stopped) == 0 {
		return ""
	}
	return fmt.Sprintf("; told %d to stop, as the deadline was near", len(s.stopped))
}
