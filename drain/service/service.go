// Package service is the step that stops a systemd unit, or the process in a pid
// file, and waits for its real exit. The sqs step stops its consumer with it.
package service

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/finding"
	"github.com/lastcalld/lastcall/internal/proc"
	"github.com/lastcalld/lastcall/systemd"
)

// Type is the "service" step.
var Type = drain.Type{
	Name: "service", Phase: drain.Stop, Timeout: drain.DefaultTimeout,
	New: func() drain.Step { return new(Step) },
}

// A Step ends a workload in up to three stages. It asks the main process to
// finish, if there is a Signal for that. It stops the workload as systemctl or
// kill would, once the main process has exited or time is up. Last, it kills.
type Step struct {
	Unit    string      `mapstructure:"unit"`
	PIDFile string      `mapstructure:"pid_file"`
	Signal  proc.Signal `mapstructure:"signal"`

	alwaysAsk bool
}

// Consumer returns a step that asks even with no signal given, with the one that
// usually stops the workload.
func Consumer(unit, pidFile string, signal proc.Signal) *Step {
	return &Step{Unit: unit, PIDFile: pidFile, Signal: signal, alwaysAsk: true}
}

// A record is what the step has done, for a second run and for Restore.
type record struct {
	Units   []systemd.Unit `json:"units,omitempty"`  // those it took down, the named one first
	Asked   proc.ID        `json:"asked,omitzero"`   // the process that has had the signal
	Stopped proc.ID        `json:"stopped,omitzero"` // a pid file's process that has had SIGTERM
}

// A workload is a running unit or process. Its methods save what they do, and do
// nothing twice.
type workload interface {
	fmt.Stringer
	// ask signals the main process, and returns it. A zero signal is the usual one.
	ask(ctx context.Context, signal proc.Signal) (proc.ID, error)
	stop(ctx context.Context) error
	// wait returns nil once nothing of the workload is left.
	wait(ctx context.Context) error
	kill(ctx context.Context) error
}

// notRunning says why there is nothing to stop, which is no failure.
type notRunning string

func (n notRunning) Error() string { return string(n) }

// Validate implements drain.Step.
func (s *Step) Validate() error {
	var errs []error
	switch {
	case s.Unit == "" && s.PIDFile == "":
		errs = append(errs, errors.New("unit: name the systemd unit to stop, or give pid_file"))
	case s.Unit != "" && s.PIDFile != "":
		errs = append(errs, errors.New("pid_file: give unit or pid_file, not both"))
	case s.Unit != "":
		if unit, err := systemd.ParseUnit(s.Unit); err != nil {
			errs = append(errs, fmt.Errorf("unit: %w", err))
		} else if unit == "lastcall.service" || unit == "lastcall-shutdown.service" {
			errs = append(errs, fmt.Errorf("unit: %s runs the drain; name your own unit", unit))
		}
	case !filepath.IsAbs(s.PIDFile):
		errs = append(errs, fmt.Errorf("pid_file: %q is not an absolute path", s.PIDFile))
	}
	if s.Signal != 0 && !s.Signal.Valid() {
		errs = append(errs, fmt.Errorf("signal: there is no %s; use a name such as TERM or QUIT", s.Signal))
	}
	return errors.Join(errs...)
}

// Permissions implements drain.Step.
func (*Step) Permissions() []cloud.Permission { return nil }

// ActsOnHost implements drain.HostActor.
func (*Step) ActsOnHost() bool { return true }

// Check implements drain.Step.
func (s *Step) Check(ctx context.Context, _ *drain.Env) []finding.Finding {
	if s.Unit != "" {
		return []finding.Finding{checkUnit(ctx, s.Unit, s.asks())}
	}
	return []finding.Finding{checkPIDFile(s.PIDFile)}
}

func (s *Step) asks() bool { return s.alwaysAsk || s.Signal != 0 }

// Run implements drain.Step.
func (s *Step) Run(ctx context.Context, env *drain.Env) error {
	w, err := s.find(env)
	if why, ok := errors.AsType[notRunning](err); ok {
		env.Say("%s", why)
		return nil
	} else if err != nil {
		return err
	}

	if s.asks() && ctx.Err() == nil {
		main, err := w.ask(env.Kill, s.Signal)
		if err != nil {
			return err
		}
		env.Say("asked %s to finish", w)
		if err := main.Wait(ctx); err != nil && ctx.Err() == nil {
			return err
		}
	}
	if drain.CalledOff(ctx) {
		return drain.ErrCalledOff
	}

	if err = w.stop(env.Kill); err == nil {
		env.Say("stopping %s", w)
		err = w.wait(env.Kill)
	}
	switch {
	case err == nil:
		env.Say("stopped %s", w)
		return nil
	case env.Kill.Err() == nil || drain.CalledOff(env.Kill):
		return err
	}
	return kill(ctx, env, w)
}

// killTimeout is all that a step which must return at once can give systemd.
const killTimeout = time.Second

func kill(ctx context.Context, env *drain.Env, w workload) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), killTimeout)
	defer cancel()
	if err := w.kill(ctx); err != nil {
		return err
	}
	env.Say("killed %s", w)
	return fmt.Errorf("%s did not exit in time and was killed", w)
}

func (s *Step) find(env *drain.Env) (workload, error) {
	done, err := drain.Load[record](env)
	if err != nil {
		env.Log.Warn("starting afresh", zap.Error(err))
	}
	if s.Unit != "" {
		return findUnit(env.Kill, env, s.Unit, done)
	}
	return findProcess(env, s.PIDFile, done)
}

// Restore implements drain.Restorer. It starts the units in the record, as the
// config may have changed. A process it can only wait for.
func (s *Step) Restore(ctx context.Context, env *drain.Env) error {
	done, err := drain.Load[record](env)
	switch {
	case err != nil:
		return err
	case len(done.Units) > 0:
		return restoreUnits(ctx, env.Log, done)
	case s.PIDFile != "":
		return checkRestarted(s.PIDFile, done)
	}
	return nil
}
