package rehearsal

import (
	"context"
	"errors"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/agent/probe"
	"github.com/lastcalld/lastcall/fake"
)

// tryProbes asks each probe once. The programs that they look at need not be on this
// host, so it sets aside the probes that would only hold the rehearsal up.
func (s *stage) tryProbes(ctx context.Context, cfg *config.Config) {
	ask := func(list string, p config.Probe) (answer, answered bool) {
		err := errors.New("it is a command (see --run-host-steps)")
		if len(p.Command) == 0 || s.runsCommands {
			answer, err = probe.New(p)(ctx)
		}
		switch {
		case err != nil:
			s.say(byTrouble, "goes on without the %s probe %s: %v", list, p.Name, err)
		case !answer && list == "ready":
			s.say(byTrouble, "goes on without the ready probe %s: it is false, and would hold back traffic and the launch hook", p.Name)
		default:
			s.say(byDaemon, "the %s probe %s is %t", list, p.Name, answer)
		}
		return answer, err == nil
	}
	var busy []config.Probe
	for _, p := range cfg.Busy {
		if _, answered := ask("busy", p); answered {
			busy = append(busy, p)
		}
	}
	cfg.Busy = busy
	for i, p := range cfg.Ready {
		// With no ready probe left, the launch hook would wait for this host's boot.
		if answer, _ := ask("ready", p); !answer {
			cfg.Ready[i] = config.Probe{Name: p.Name, Command: []string{"true"}, Interval: p.Interval}
		}
	}
}

// launchHooks gives the group a launch hook if the config has probes for it to wait for.
func launchHooks(cfg config.Config) []fake.Hook {
	if len(cfg.Ready) == 0 || cfg.Hook.LaunchName == cfg.Hook.Name {
		return nil
	}
	return []fake.Hook{{Name: cfg.Hook.LaunchName, Launch: true}}
}

func (s *stage) awaitLaunchHook(ctx context.Context, cfg config.Config) error {
	for _, hook := range launchHooks(cfg) {
		if err := await(ctx, "the launch hook to be completed", func() bool { return !s.instance.Action(hook.Name).Open() }); err != nil {
			return err
		}
		s.say(byAWS, "the launch hook %s is completed, so the instance is in service", hook.Name)
	}
	return nil
}
