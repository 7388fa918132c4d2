package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cmd/cli/explain"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/elb"
	"github.com/lastcalld/lastcall/drain/finding"
	"github.com/lastcalld/lastcall/hooks"
	"github.com/lastcalld/lastcall/internal/words"
)

func (e *exam) findGroup(ctx context.Context) findings {
	e.scaling = hooks.New(e.aws, e.instance.ID)
	member, err := cloud.RetryValue(ctx, e.scaling.Membership)
	if err != nil {
		return findings{finding.Unreadable("this instance's group", err)}
	}
	e.member, e.instance.Group = member, member.Group
	switch {
	case member.Group != "":
		return findings{finding.Pass("%s, %s", member.Group, member.Lifecycle)}
	case time.Since(e.instance.Started) < time.Minute:
		return findings{finding.Warn("Auto Scaling does not list this instance, but may be slow to just after a launch").FixWith("sleep 60 && sudo lastcall doctor")}
	default:
		return findings{finding.Pass("not in an Auto Scaling group, so no protection or hook is needed")}
	}
}

func (e *exam) hook(ctx context.Context) findings {
	name := e.cfg.Hook.Name
	hook, err := cloud.RetryValue(ctx, func(ctx context.Context) (hooks.Hook, error) { return e.scaling.Hook(ctx, e.member.Group, name) })
	if err != nil {
		return findings{finding.Unreadable("the group's hooks", err)}
	}
	put := hooks.PutHookCommand(e.member.Group, name) + " --region " + words.Quote(e.instance.Region)
	if !hook.Found {
		return findings{finding.Fail("the group has no termination hook named %s, so it will not wait for a drain", name).FixWith("%s", put)}
	}
	longest := config.Short(explain.Cutoff(e.cfg, drain.Cordon, drain.Lifecycle, hook.GlobalTimeout))
	capped := e.cfg.Drain.MaxWait > 0 && e.cfg.Drain.MaxWait <= hook.GlobalTimeout
	if hook.Short() && !capped {
		return findings{finding.Warn("%s lets a job run for only %s after a termination begins: AWS allows 100 heartbeat timeouts of %s",
			name, longest, config.Short(hook.HeartbeatTimeout)).FixWith("%s", put)}
	}
	return findings{finding.Pass("%s lets a job run for %s after a termination begins", name, longest)}
}

// launchHook says nothing of a group that has no launch hook and needs none.
func (e *exam) launchHook(ctx context.Context) findings {
	name := e.cfg.Hook.LaunchName
	byName, err := cloud.RetryValue(ctx, func(ctx context.Context) (map[string]hooks.Hook, error) {
		return e.scaling.LaunchHooks(ctx, e.member.Group)
	})
	if err != nil {
		return nil // the termination hook's check makes the same call, and reports it
	}
	missing := func(level func(string, ...any) finding.Finding, effect string) findings {
		text := "the group has no launch hook named " + name + ", so " + effect
		if len(byName) > 0 {
			text += "; to have lastcall complete " + strings.Join(slices.Sorted(maps.Keys(byName)), " or ") + ", set hook.launch_name"
		}
		return findings{level("%s", text).FixWith("%s --region %s", hooks.PutLaunchHookCommand(e.member.Group, name), words.Quote(e.instance.Region))}
	}
	switch hook := byName[name]; {
	case hook.Found:
		return findings{finding.Pass("%s gives a new instance %s to become ready", name, config.Short(hook.HeartbeatTimeout))}
	case name != config.Default().Hook.LaunchName:
		return missing(finding.Fail, "hook.launch_name has no effect")
	case len(e.cfg.Ready) > 0:
		return missing(finding.Warn, "it counts a new instance as in service before the ready probes are true")
	case len(byName) == 0:
		// An error is left to the check of the group's settings, which makes the same call.
		if group, _ := e.readGroup(ctx); group.WarmPool {
			return missing(finding.Warn, "an instance enters its warm pool without waiting for user data to finish")
		}
	}
	return nil
}

func (e *exam) targetState(ctx context.Context) findings {
	item, err := e.session.Metadata().Get(ctx, "autoscaling/target-lifecycle-state")
	switch {
	case err != nil:
		return findings{finding.Fail("%v", err)}
	case !item.Found:
		return findings{finding.Warn("IMDS shows no target state, so a scale-in may be seen a minute late; this is normal just after launch")}
	default:
		return findings{finding.Pass("IMDS shows the target state %s", item.Body)}
	}
}

func (e *exam) readGroup(ctx context.Context) (hooks.Group, error) {
	return cloud.RetryValue(ctx, func(ctx context.Context) (hooks.Group, error) { return e.scaling.Group(ctx, e.member.Group) })
}

func (e *exam) groupSettings(ctx context.Context) findings {
	group, err := e.readGroup(ctx)
	if err != nil {
		return findings{finding.Unreadable("the group's settings", err)}
	}
	found := findings{e.protection(group)}
	for _, balancer := range group.OtherBalancers {
		found = append(found, finding.Warn("the group's %s is not covered by the elb step, so unless Auto Scaling itself removes the instance, "+
			"traffic still comes when a drain stops the work; deregister from it in a command step", balancer))
	}
	if e.instance.OnDemand {
		return found
	}
	if e.cfg.Rebalance.Action == config.RebalancePause && !group.CapacityRebalance {
		found = append(found, finding.Warn("rebalance.action is pause, but without Capacity Rebalancing the group will not replace a paused instance").
			FixWith("%s --capacity-rebalance", e.onGroup("update-auto-scaling-group")))
	}
	if len(group.TargetGroupARNs) > 0 && !slices.ContainsFunc(e.cfg.Steps, func(s drain.Spec) bool { return s.Type.Name == elb.Type.Name }) {
		found = append(found, finding.Warn("the group has a load balancer and the config no elb step, so traffic may still come when a Spot drain stops the work").
			FixWith("%s", e.dropIn("elb", "steps: [{type: elb}]")))
	}
	return found
}

func (e *exam) protection(group hooks.Group) finding.Finding {
	switch mode := e.cfg.Protection.Mode; {
	case group.ECSManaged && mode == config.ModeAuto:
		return finding.Warn("ECS manages this group, so jobs are refused until protection.mode is set").
			FixWith("%s", e.dropIn("protection", "protection: {mode: never}"))
	case group.ECSManaged && mode == config.ModeAlways:
		return finding.Warn("ECS manages this group; if its managed termination protection is on, it and lastcall undo each other's changes").
			FixWith("%s", e.dropIn("protection", "protection: {mode: never}"))
	case group.ECSManaged:
		return finding.Pass("protection is left to ECS")
	case group.ProtectsNewInstances && mode == config.ModeAuto:
		return finding.Warn("the group protects new instances, so one that never runs a job is never scaled in; protection.mode: always clears the flag").
			FixWith("%s", e.dropIn("protection", "protection: {mode: always}"))
	case group.ProtectsNewInstances && mode == config.ModeNever:
		return finding.Warn("the group protects new instances and protection.mode is never, so nothing clears the flag for a scale-in").
			FixWith("%s --no-new-instances-protected-from-scale-in", e.onGroup("update-auto-scaling-group"))
	case e.member.Protected && mode == config.ModeNever:
		return finding.Warn("this instance is protected and protection.mode is never, so nothing clears the flag for a scale-in").
			FixWith("%s --instance-ids %s --no-protected-from-scale-in", e.onGroup("set-instance-protection"), words.Quote(e.instance.ID))
	case mode == config.ModeNever:
		return finding.Pass("protection is never set, so jobs rely on the hook")
	default:
		return finding.Pass("protection follows jobs")
	}
}

// fleet reads membership from IMDS, which needs no permission.
func (e *exam) fleet(ctx context.Context) findings {
	if e.instance.OnDemand {
		return nil
	}
	switch action, limit := e.cfg.Rebalance.Action, e.cfg.Rebalance.PauseLimit(); {
	case action == config.RebalancePause && limit < 2*time.Hour: // a fleet's longest TerminationDelay
		return findings{finding.Pass("rebalance.action is pause, for %s without a job; the fleet's TerminationDelay must be shorter", config.Short(limit))}
	case action != config.RebalanceAuto:
		return findings{finding.Pass("rebalance.action is %s", action)}
	}
	const advice = "set rebalance.action to replace for the fleet's strategy launch, to pause for launch-before-terminate, or else to notify"
	tags, err := e.session.Metadata().Get(ctx, "tags/instance")
	keys := strings.Fields(tags.Body)
	switch {
	case err != nil:
		return findings{finding.Fail("%v", err)}
	case !tags.Found:
		return findings{finding.Warn("IMDS shows no tags to tell whether this Spot Instance is in a fleet; if it is, %s", advice).
			FixWith("%s --instance-id %s --instance-metadata-tags enabled", e.cli("ec2 modify-instance-metadata-options"), words.Quote(e.instance.ID))}
	case slices.Contains(keys, "aws:ec2spot:fleet-request-id") || slices.Contains(keys, "aws:ec2:fleet-id"):
		return findings{finding.Warn("this instance is in a fleet, and a rebalance notice would only be passed on; %s", advice).
			FixWith("%s", e.dropIn("rebalance", "rebalance: {action: pause}"))}
	default:
		return findings{finding.Pass("not in a Spot Fleet or EC2 Fleet")}
	}
}

func (e *exam) onGroup(command string) string {
	return e.cli("autoscaling "+command) + " --auto-scaling-group-name " + words.Quote(e.member.Group)
}

// dropIn returns the command that adds a setting to conf.d and applies it.
func (e *exam) dropIn(name, yaml string) string {
	return fmt.Sprintf("echo %s | sudo install -D -m 644 /dev/stdin %s && sudo systemctl try-restart lastcall",
		words.Quote(yaml), words.Quote(e.cfg.DropIns+"/zz-"+name+".yaml"))
}
