package doctor

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/agent/probe"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cmd/cli/explain"
	"github.com/lastcalld/lastcall/drain/finding"
	"github.com/lastcalld/lastcall/hooks"
	"github.com/lastcalld/lastcall/internal/words"
)

// probeChecks runs each probe once. They need neither IMDS nor AWS.
func probeChecks(cfg config.Config) (checks []check) {
	for _, p := range cfg.Busy {
		checks = append(checks, check{"busy " + p.Name, askProbe(p, finding.Pass("true: busy"), finding.Pass("false: idle"))})
	}
	if warning := explain.BusyWarning(cfg); warning != "" {
		checks = append(checks, check{"busy", func(context.Context) findings { return findings{finding.Warn("%s", warning)} }})
	}
	for _, p := range cfg.Ready {
		checks = append(checks, check{"ready " + p.Name, askProbe(p, finding.Pass("true: ready"), finding.Warn("false: a new instance would get no traffic yet"))})
	}
	return checks
}

func askProbe(p config.Probe, ifTrue, ifFalse finding.Finding) func(context.Context) findings {
	return func(ctx context.Context) findings {
		found := ifFalse
		switch answer, err := probe.New(p)(ctx); {
		case err != nil && ctx.Err() != nil:
			found = finding.Warn("no answer in the %s that doctor waits", checkTimeout)
		case err != nil:
			found = finding.Fail("%v", err)
		case answer:
			found = ifTrue
		}
		found.Message += " (" + probe.Settings(p).String() + ")"
		return findings{found}
	}
}

// launchHook says nothing of a group that has no launch hook and needs none.
func (e *exam) launchHook(ctx context.Context) findings {
	name := e.cfg.Hook.LaunchName
	timeouts, err := cloud.RetryValue(ctx, func(ctx context.Context) (map[string]time.Duration, error) {
		return e.scaling.LaunchHooks(ctx, e.member.Group)
	})
	if err != nil {
		return nil // the termination hook's check makes the same call, and reports it
	}
	missing := func(level func(string, ...any) finding.Finding, effect string) findings {
		text := "the group has no launch hook named " + name + ", so " + effect
		if len(timeouts) > 0 {
			text += "; to have lastcall complete " + strings.Join(slices.Sorted(maps.Keys(timeouts)), " or ") + ", set hook.launch_name"
		}
		return findings{level("%s", text).FixWith("%s --region %s", hooks.PutLaunchHookCommand(e.member.Group, name), words.Quote(e.instance.Region))}
	}
	switch timeout, found := timeouts[name]; {
	case found:
		return findings{finding.Pass("%s gives a new instance %s to become ready", name, config.Short(timeout))}
	case name != config.Default().Hook.LaunchName:
		return missing(finding.Fail, "hook.launch_name has no effect")
	case len(e.cfg.Ready) > 0:
		return missing(finding.Warn, "it counts a new instance as in service before the ready probes are true")
	case len(timeouts) == 0 && e.hasWarmPool(ctx):
		return missing(finding.Warn, "an instance enters its warm pool without waiting for user data to finish")
	}
	return nil
}

// hasWarmPool leaves an error to the check of the group's settings, which makes the same call.
func (e *exam) hasWarmPool(ctx context.Context) bool {
	group, _ := cloud.RetryValue(ctx, func(ctx context.Context) (hooks.Group, error) { return e.scaling.Group(ctx, e.member.Group) })
	return group.WarmPool
}
