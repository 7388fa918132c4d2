package service

import (
	"context"
	"errors"
	"slices"

	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/finding"
	"github.com/lastcalld/lastcall/internal/proc"
	"github.com/lastcalld/lastcall/internal/words"
	"github.com/lastcalld/lastcall/systemd"
)

// Check implements drain.Checker.
func (s *Step) Check(ctx context.Context, _ *drain.Env) (findings []finding.Finding) {
	if s.PIDFile != "" {
		return []finding.Finding{s.checkPIDFile()}
	}
	patterns, _ := s.patterns()
	for _, pattern := range patterns {
		findings = append(findings, s.checkUnits(ctx, pattern)...)
	}
	return findings
}

func (s *Step) checkUnits(ctx context.Context, pattern systemd.Pattern) (findings []finding.Finding) {
	states, err := pattern.States(ctx)
	if err != nil {
		return []finding.Finding{finding.Fail("%v", err)}
	}
	if pattern.IsGlob() {
		states = slices.DeleteFunc(states, systemd.State.Down)
	}
	for _, state := range states {
		findings = append(findings, s.checkUnit(state))
	}
	if len(findings) == 0 {
		return []finding.Finding{finding.Warn("no running unit matches %s", pattern).FixWith("systemctl list-units --type=service")}
	}
	return findings
}

func (s *Step) checkUnit(state systemd.State) finding.Finding {
	p, err := programOf(state, 0)
	name := words.Quote(string(state.Unit))
	switch {
	case err != nil:
		return finding.Fail("%v", err)
	case !state.Loaded():
		return finding.Fail("%s is %s", state.Unit, state.Load).FixWith("systemctl list-unit-files --type=service")
	case state.Down():
		return finding.Warn("%s is not running", state.Unit).FixWith("systemctl start %s", name)
	case len(p.main) > 0 && s.missesQuietSignal(p.main...):
		return finding.Warn("no process of %s handles the quiet_signal %s", state.Unit, s.QuietSignal).FixWith("systemctl status %s", name)
	case len(p.main)+len(state.Dependents) == 0 && s.Signal+s.QuietSignal != 0:
		return finding.Warn("%s has no process to signal, so it would be stopped at once; name the unit that does the work", state.Unit).
			FixWith("systemctl status %s", name)
	}
	return finding.Pass("%s is running", state.Unit)
}

func (s *Step) checkPIDFile() finding.Finding {
	id, err := readPIDFile(s.PIDFile)
	if why, ok := errors.AsType[notRunning](err); ok {
		return finding.Warn("%s", why)
	} else if err != nil {
		return finding.Fail("%v", err)
	}
	if s.missesQuietSignal(id) {
		return finding.Warn("no process of %s handles the quiet_signal %s", s.PIDFile, s.QuietSignal)
	}
	return finding.Pass("%s names the running process %d, which restore cannot start again", s.PIDFile, id.PID)
}

func (s *Step) missesQuietSignal(main ...proc.ID) bool {
	return s.QuietSignal != 0 && len(proc.NewTree(main...).Handlers(s.QuietSignal)) == 0
}
