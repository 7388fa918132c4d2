package loop

import (
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/hooks"
)

// The SDK fetches credentials only when a call needs them, which would be in
// mid-drain. They are asked for ahead of that; while they last it costs nothing.
const (
	credentialsInterval = time.Minute
	credentialsRetry    = 10 * time.Second
)

func (l *Loop) connect(instance cloud.Instance) {
	first := l.scaling == nil
	l.aws = l.opts.Session.AWS(instance.Region)
	l.scaling = hooks.New(l.aws, instance.ID)
	clear(l.queues) // they did not know the region
	if cfg := l.aws; first {
		l.tasks.Go(func() { l.keepCredentials(l.ctx, cfg) })
		if l.opts.Connected != nil {
			l.tasks.Go(func() { l.opts.Connected(l.ctx, cfg) })
		}
	}
}

func (l *Loop) keepCredentials(ctx context.Context, cfg aws.Config) {
	for failing := false; ; {
		attempt, cancel := context.WithTimeout(ctx, cloud.CallTimeout)
		_, err := cfg.Credentials.Retrieve(attempt)
		cancel()
		wait := credentialsInterval
		if err != nil {
			wait, err = credentialsRetry, fmt.Errorf("no AWS credentials; does the instance have a role? %w", err)
		}
		if failing != (err != nil) {
			failing = err != nil
			l.Fault(agent.ProblemCredentials, err)
		}
		select {
		case <-time.After(wait):
		case <-l.woke:
		case <-ctx.Done():
			return
		}
	}
}

// renewCredentials is for a wake-up. By the clock alone, which may still be behind,
// those from before could look valid.
func (l *Loop) renewCredentials() {
	l.opts.Session.ForgetCredentials()
	select {
	case l.woke <- struct{}{}:
	default:
	}
}

// call makes an Auto Scaling call beside the loop.
func (l *Loop) call(call agent.Call) {
	scaling, hook := l.scaling, l.opts.Config.Hook
	l.tasks.Go(func() {
		ctx, cancel := context.WithTimeout(l.ctx, call.Timeout)
		defer cancel()
		l.post(attempt(ctx, scaling, call, hook))
	})
}

func attempt(ctx context.Context, scaling *hooks.Client, call agent.Call, hook config.Hook) agent.CallAnswered {
	answer := agent.CallAnswered{Op: call.Op}
	switch call.Op {
	case agent.ReadMembership:
		answer.Membership, answer.Err = scaling.Membership(ctx)
	case agent.ReadGroup:
		answer.Group, answer.Err = scaling.Group(ctx, call.Group)
	case agent.ReadHook:
		answer.Hook, answer.Err = scaling.Hook(ctx, call.Group, hook.Name)
	case agent.TakeCensus:
		answer.Group, answer.Err = scaling.Census(ctx, call.Group)
	case agent.Protect, agent.Unprotect:
		answer.Err = scaling.Protect(ctx, call.Group, call.Op == agent.Protect)
	case agent.Heartbeat:
		answer.Err = scaling.Heartbeat(ctx, call.Group, hook.Name)
	case agent.Complete:
		answer.Err = scaling.Complete(ctx, call.Group, hook.Name)
	case agent.Abandon:
		answer.Err = scaling.Abandon(ctx, call.Group, hook.Name)
	case agent.ReadLaunchHook:
		var found map[string]hooks.Hook
		found, answer.Err = scaling.LaunchHooks(ctx, call.Group)
		answer.Hook = found[hook.LaunchName]
	case agent.CompleteLaunch:
		answer.Err = scaling.Complete(ctx, call.Group, hook.LaunchName)
	case agent.Terminate:
		answer.Err = scaling.Terminate(ctx, call.Group)
	}
	return answer
}
