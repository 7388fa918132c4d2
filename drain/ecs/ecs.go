package ecs

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/when"
	"github.com/lastcalld/lastcall/internal/words"
)

const (
	// pollInterval can be short, as only the local agent is asked.
	pollInterval = time.Second
	// longWait is when a wait for tasks shows as a problem.
	longWait = 10 * time.Minute
)

// Run implements drain.Step.
func (s *Step) Run(ctx context.Context, env *drain.Env) error {
	self, err := drain.Load[containerInstance](env)
	if err == nil && self.ARN == "" {
		self, err = retryAgent(ctx, s.identify)
	}
	if err != nil {
		return err
	}
	c := cluster{ecs.NewFromConfig(env.AWS), self}
	if err := c.drain(ctx, env); err != nil {
		return err
	}
	did := "set to DRAINING in " + self.clusterName()
	if env.Saved == nil {
		did = "already DRAINING in " + self.clusterName()
	}
	if env.Reason == drain.Hibernate {
		env.Say("%s; tasks survive hibernation, so none is waited for", did)
		return nil
	}
	env.Say("%s", did)
	return s.await(ctx, env, c, did)
}

// drain sets the container instance to DRAINING, and saves it unless somebody
// else had done so.
func (c cluster) drain(ctx context.Context, env *drain.Env) error {
	status, err := c.status(ctx)
	if status == types.ContainerInstanceStatusDraining {
		return nil
	}
	if err != nil { // the stock instance role may drain, but not describe
		env.Log.Warn("cannot read the container instance's status, so taking it as ACTIVE", zap.Error(err))
	}
	begunEarlier := env.Saved != nil
	if err := drain.Save(env, c.self); err != nil {
		return err
	}
	mayHaveWorked, err := c.setStatus(ctx, types.ContainerInstanceStatusDraining)
	if !begunEarlier && !mayHaveWorked {
		drain.Forget(env)
	}
	if cloud.Rejected(err) {
		// The agent drains on a Spot notice too, if told to, and may have come first.
		if status, _ := c.status(ctx); status == types.ContainerInstanceStatusDraining {
			return nil
		}
	}
	return err
}

// await returns once every task has stopped.
func (s *Step) await(ctx context.Context, env *drain.Env, c cluster, did string) error {
	late := stragglers{cluster: c, step: s, env: env, asked: map[string]bool{}}
	seen, began := map[string]bool{}, time.Now()
	var live []task
	for {
		now, err := retryAgent(ctx, s.liveTasks)
		if err != nil && ctx.Err() == nil {
			return fmt.Errorf("cannot tell whether the tasks have stopped: %w", err)
		}
		if err == nil {
			live = now
			for _, t := range live {
				seen[t.ARN] = true
			}
			if len(seen) == 0 {
				env.Say("%s; no task was running", did)
				return nil
			}
			late.stopIfDue(ctx, live)
			env.Say("%s; %d of %s stopped%s", did, len(seen)-len(live), words.Count(len(seen), "task"), late.summary())
			if len(live) == 0 {
				return late.cutOff(ctx)
			}
			if time.Since(began) >= longWait {
				env.Problem(fmt.Errorf("has waited over %.0f minutes for %s to stop; see aws ecs list-tasks --cluster %s --container-instance %s",
					longWait.Minutes(), words.Count(len(live), "ECS task"), c.self.clusterName(), lastPart(c.self.ARN)))
			}
		}
		if !when.Sleep(ctx, pollInterval) {
			return errors.Join(fmt.Errorf("%s had not stopped: %w", words.Count(len(live), "task"), context.Cause(ctx)), err, late.err)
		}
	}
}

// Restore implements drain.Restorer.
func (*Step) Restore(ctx context.Context, env *drain.Env) error {
	self, err := drain.Load[containerInstance](env)
	if err != nil {
		return err
	}
	c := cluster{ecs.NewFromConfig(env.AWS), self}
	status, err := c.status(ctx)
	if errors.Is(err, errMissing) || err == nil && status != types.ContainerInstanceStatusDraining {
		return nil
	}
	if _, err = c.setStatus(ctx, types.ContainerInstanceStatusActive); errors.Is(err, errMissing) {
		return nil
	}
	return err
}
