package doctor

import (
	"context"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/agent/probe"
	"github.com/lastcalld/lastcall/cmd/cli/explain"
	"github.com/lastcalld/lastcall/drain/finding"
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
