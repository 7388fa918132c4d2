// Package service is the step that stops systemd units, or the process in a pid
// file, and waits for their real exit. The sqs step stops its consumer with it.
package service

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/proc"
	"github.com/lastcalld/lastcall/systemd"
)

// Type is the "service" step. A unit's longer TimeoutStopSec= extends its timeout.
var Type = drain.Type{
	Name: "service", Phase: drain.Stop, Timeout: time.Hour,
	New: func() drain.Step { return new(Step) },
}

// A Step asks a workload's main process to finish, and waits until all of its
// processes have exited. It forces them only when its time is up.
type Step struct {
	Units       []string    `mapstructure:"unit"`
	PIDFile     string      `mapstructure:"pid_file"`
	Signal      proc.Signal `mapstructure:"signal"`
	QuietSignal proc.Signal `mapstructure:"quiet_signal"`
}

// ownUnits run the drain, so no step may stop them.
var ownUnits = []systemd.Unit{"lastcall.service", "lastcall-shutdown.service"}

// Validate implements drain.Validator.
func (s *Step) Validate() error {
	_, err := s.patterns()
	errs := []error{err}
	switch {
	case len(s.Units) == 0 && s.PIDFile == "":
		errs = append(errs, errors.New("unit: name the systemd unit to stop, or give pid_file"))
	case len(s.Units) > 0 && s.PIDFile != "":
		errs = append(errs, errors.New("pid_file: give unit or pid_file, not both"))
	case s.PIDFile != "" && !filepath.IsAbs(s.PIDFile):
		errs = append(errs, fmt.Errorf("pid_file: %q is not an absolute path", s.PIDFile))
	}
	if s.Signal != 0 && !s.Signal.Valid() {
		errs = append(errs, fmt.Errorf("signal: there is no %s; use a name such as TERM or QUIT", s.Signal))
	}
	switch quiet := syscall.Signal(s.QuietSignal); {
	case quiet == 0:
	case !s.QuietSignal.Valid() || quiet == syscall.SIGKILL || quiet == syscall.SIGSTOP:
		errs = append(errs, fmt.Errorf("quiet_signal: no program can handle %s; use a name such as TSTP or USR1", s.QuietSignal))
	case s.QuietSignal == s.Signal:
		errs = append(errs, errors.New("quiet_signal: it is the same as signal; keep quiet_signal if the process stays after it, or else signal"))
	}
	return errors.Join(errs...)
}

func (s *Step) patterns() (patterns []systemd.Pattern, err error) {
	var errs []error
	for _, name := range s.Units {
		pattern, err := systemd.ParsePattern(name)
		if err != nil {
			errs = append(errs, fmt.Errorf("unit: %w", err))
		} else if own := slices.IndexFunc(ownUnits, pattern.Matches); own >= 0 {
			errs = append(errs, fmt.Errorf("unit: %s runs the drain, and %q would stop it; name your own unit", ownUnits[own], name))
		}
		patterns = append(patterns, pattern)
	}
	return patterns, errors.Join(errs...)
}

// Warnings points out a signal that most programs take as "pause", and not as "exit".
func (s *Step) Warnings() []string {
	pausing := []syscall.Signal{syscall.SIGTSTP, syscall.SIGSTOP, syscall.SIGTTOU, syscall.SIGUSR1, syscall.SIGUSR2}
	if !slices.Contains(pausing, syscall.Signal(s.Signal)) {
		return nil
	}
	return []string{fmt.Sprintf("signal waits for the process to exit; if it stays after %s, use quiet_signal instead", s.Signal)}
}

// ActsOnHost implements drain.HostActor.
func (*Step) ActsOnHost() bool { return true }

// Quiets implements drain.Quieter. A step in cordon begins its stop in Quiet, so
// that the workload has the stop phase's time too before it is forced.
func (s *Step) Quiets(own drain.Phase) bool { return s.QuietSignal != 0 || own == drain.Cordon }

// Quiet implements drain.Quieter.
func (s *Step) Quiet(ctx context.Context, env *drain.Env) (exited bool, err error) {
	st := s.newStop(env)
	found, err := st.find()
	switch {
	case !found:
	case s.QuietSignal != 0:
		return false, st.quiet(ctx)
	default:
		if err = st.finish(ctx); err != nil && ctx.Err() != nil && !drain.CalledOff(ctx) {
			st.done.Overdue = true
			return false, st.save()
		}
	}
	// It is for Run to report a workload that was cut off.
	return err == nil && st.done.Forced == "", err
}

// Run implements drain.Step.
func (s *Step) Run(ctx context.Context, env *drain.Env) error {
	st := s.newStop(env)
	found, err := st.find()
	// The step's own signal has had all of cordon, so the usual one follows it.
	if found && st.done.Overdue && s.Signal != 0 {
		err = st.sendUsualSignal(mainOnly)
	}
	if found && err == nil {
		if err = st.finish(ctx); err != nil && ctx.Err() != nil && !drain.CalledOff(ctx) {
			err = st.force()
		}
	}
	switch {
	case drain.CalledOff(ctx) && err != nil:
		return drain.ErrCalledOff
	case err == nil && st.done.Forced != "":
		return fmt.Errorf("%w: %s", drain.ErrCutOff, st.done.Forced)
	}
	return err
}

// Restore implements drain.Restorer. It starts the units in the record, as the
// config may have changed. A process it can only wait for.
func (s *Step) Restore(ctx context.Context, env *drain.Env) error {
	done, err := loadRecord(env)
	switch {
	case err != nil:
		return err
	case len(done.Units)+len(done.Members) > 0:
		return restoreUnits(ctx, &stop{Step: s, env: env, done: done})
	case s.PIDFile != "":
		return checkRestarted(s.PIDFile, done)
	}
	return nil
}

// Started reports whether the step's units have finished starting. One that is simply
// not running is waited for only during the boot, in which user data may start it.
func (s *Step) Started(ctx context.Context) (bool, error) {
	patterns, _ := s.patterns()
	allUp := true
	for _, pattern := range patterns {
		states, err := pattern.States(ctx)
		if err != nil {
			return false, err
		}
		for _, state := range states {
			failed := state.Active == "failed" && !pattern.IsGlob()
			if !state.OneOff && (state.Starting() || failed) {
				return false, nil
			}
		}
		allUp = allUp && slices.ContainsFunc(states, func(state systemd.State) bool { return !state.Down() })
	}
	if allUp {
		return true, nil
	}
	return systemd.Booted(ctx)
}
