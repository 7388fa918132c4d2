// Package doctor tests an instance's set-up while there is still time to mend it.
// It only reads, unless it is asked to write.
package doctor

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cmd/cli/explain"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/finding"
	"github.com/lastcalld/lastcall/hooks"
)

const (
	// checkTimeout leaves room to retry a call that was throttled or lost.
	checkTimeout = 8 * time.Second
	// wrapUp is for a check that is out of time to say what it was waiting for.
	wrapUp = time.Second
)

type findings = []finding.Finding

type check struct {
	name string
	run  func(context.Context) findings
}

// Options are doctor's flags.
type Options struct {
	Write bool // steps also make the tests that have to write
}

// An exam is what has been learnt so far. The checks that learn it run one after
// another, and the rest only read it.
type exam struct {
	Options
	cfg      config.Config
	session  *cloud.Session
	instance cloud.Instance
	aws      aws.Config
	scaling  *hooks.Client
	member   hooks.Membership
}

// Examine runs every check. One that others depend on stops them if it fails, so
// that a single cause gives a single failure.
func Examine(ctx context.Context, cfg config.Config, session *cloud.Session, opts Options) Report {
	e := &exam{Options: opts, cfg: cfg, session: session}
	var report Report
	// The basics write to e, so they are waited for. Each is one call that heeds ctx.
	basic := func(possible bool, name string, run func(context.Context) findings) bool {
		if !possible {
			report.Skipped = append(report.Skipped, name)
			return false
		}
		ctx, cancel := context.WithTimeout(ctx, checkTimeout)
		defer cancel()
		report.add(name, run(ctx))
		return report.count(finding.Failure) == 0
	}
	identified := basic(true, "imds", e.identify)
	reachesAWS := basic(identified, "credentials", e.credentials)
	knowsGroup := basic(reachesAWS, "group", e.findGroup)

	var checks []check
	later := func(possible bool, name string, run func(context.Context) findings) {
		if possible {
			checks = append(checks, check{name, run})
		} else {
			report.Skipped = append(report.Skipped, name)
		}
	}
	if knowsGroup && e.member.Group == "" {
		later(true, "fleet", e.fleet)
	} else {
		later(knowsGroup, "hook", e.hook)
		later(knowsGroup, "launch hook", e.launchHook)
		later(knowsGroup, "lifecycle", e.targetState)
		later(knowsGroup, "scaling", e.groupSettings)
	}
	for _, spec := range cfg.Steps {
		possible, name := reachesAWS || len(spec.Permissions()) == 0 && identified, "step "+spec.Name
		later(possible, name, func(ctx context.Context) findings { return e.step(ctx, spec) })
	}
	checks = append(checks, probeChecks(cfg)...)
	later(reachesAWS, "permissions", e.permissions)
	later(true, "time", e.timeBudget)
	later(true, "daemon", e.daemon)

	results := make([]findings, len(checks))
	var wg sync.WaitGroup
	for i, c := range checks {
		wg.Go(func() { results[i] = bounded(ctx, c) })
	}
	wg.Wait()
	for i, c := range checks {
		report.add(c.name, results[i])
	}
	report.OK = report.count(finding.Failure) == 0
	return report
}

func (e *exam) step(ctx context.Context, spec drain.Spec) findings {
	env := &drain.Env{Instance: e.instance, AWS: e.aws, Log: zap.NewNop()}
	found := spec.Check(ctx, env)
	if why := explain.WhyNeverRun(e.cfg, spec); why != "" {
		found = append(found, finding.Warn("never runs: %s", why))
	}
	for _, warning := range explain.StepWarnings(spec) {
		found = append(found, finding.Warn("%s", warning))
	}
	failed := slices.ContainsFunc(found, func(f finding.Finding) bool { return f.Level == finding.Failure })
	if writer, writes := spec.Step.(drain.WriteChecker); writes && e.Write && !failed {
		found = append(found, writer.CheckWrite(ctx, env)...)
	}
	return found
}

// bounded gives up on a check that is stuck where no context reaches, as on a
// dead network mount.
func bounded(ctx context.Context, c check) findings {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	done := make(chan findings, 1)
	go func() { done <- c.run(ctx) }()
	select {
	case found := <-done:
		return found
	case <-time.After(checkTimeout + wrapUp):
		return findings{finding.Fail("the check did not finish within %s", checkTimeout)}
	}
}
