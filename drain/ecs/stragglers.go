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
)

const (
	// stopLead is the 30 s that a container gets before it is killed, and time for
	// ECS to tell the agent.
	stopLead = 35 * time.Second
	// daemonLead is kept back on top of that for daemon tasks, which serve the
	// others and so stop after them.
	daemonLead = 10 * time.Second
	// parallelStops keeps a full host quick, and within StopTask's rate.
	parallelStops = 8
)

// stragglers stops the tasks that DRAINING has not moved: standalone ones, and
// those of a service with no room elsewhere.
type stragglers struct {
	cluster
	env       *drain.Env
	serviceOf map[string]types.Service // nil until the deadline is near

	mu      sync.Mutex
	asked   map[string]bool // tasks for which ECS has given its last word
	stopped int
	err     error // the last refusal
}

// stopIfDue does nothing until the drain's deadline leaves only the time to stop.
func (s *stragglers) stopIfDue(ctx context.Context, live []task) {
	left := time.Until(s.env.Host.Deadline())
	if len(live) == 0 || !s.env.Host.Forced() || left > stopLead+daemonLead {
		return
	}
	if s.serviceOf == nil {
		s.classify(ctx, live, left)
	}
	next := slices.DeleteFunc(slices.Clone(live), func(t task) bool { return isDaemon(s.serviceOf[t.ARN]) })
	if len(next) == len(live) && left > stopLead {
		return
	}
	if len(next) == 0 {
		next = live
	}
	s.stop(ctx, slices.DeleteFunc(slices.Clone(next), func(t task) bool { return t.DesiredStatus == stopped || s.asked[t.ARN] }))
}

func (s *stragglers) classify(ctx context.Context, live []task, left time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, min(cloud.CallTimeout, left/2))
	defer cancel()
	var err error
	if s.serviceOf, err = s.services(ctx, live); err != nil {
		s.env.Log.Warn("cannot tell daemon tasks from others, so stopping all at once", zap.Error(err))
		s.serviceOf = map[string]types.Service{}
	}
}

// stop gives the calls one timeout. What they leave undone, the next poll finds.
func (s *stragglers) stop(ctx context.Context, tasks []task) {
	ctx, cancel := context.WithTimeout(ctx, cloud.CallTimeout)
	defer cancel()
	var calls errgroup.Group
	calls.SetLimit(parallelStops)
	for _, t := range tasks {
		calls.Go(func() error {
			_, err := cloud.Retry(ctx, s.client.StopTask, &ecs.StopTaskInput{
				Cluster: &s.self.Cluster, Task: &t.ARN, Reason: aws.String("lastcall: the instance is going (" + string(s.env.Reason) + ")"),
			})
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.asked[t.ARN] = err == nil || cloud.Permanent(err); err != nil {
				return fmt.Errorf("stop task %s: %w", lastPart(t.ARN), err)
			}
			s.stopped++
			return nil
		})
	}
	if err := calls.Wait(); err != nil {
		s.err = err
	}
}

func (s *stragglers) summary() string {
	if s.stopped == 0 {
		return ""
	}
	return fmt.Sprintf("; told %d to stop, as the deadline was near", s.stopped)
}
