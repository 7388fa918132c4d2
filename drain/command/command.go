// Package command is the step that runs a program of the user's.
package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"time"

	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/finding"
	"github.com/lastcalld/lastcall/internal/proc"
)

// Type is the "command" step.
var Type = drain.Type{
	Name: "command", Phase: drain.Stop, Timeout: drain.DefaultTimeout,
	New: func() drain.Step { return new(Step) },
}

// A Step runs one program in a drain, and perhaps another to undo it.
type Step struct {
	Command []drain.Template `mapstructure:"run"`
	Undo    []drain.Template `mapstructure:"restore"`
	User    string           `mapstructure:"user"`
	Env     []drain.Secret   `mapstructure:"env"` // KEY=value
}

// A record exists while the command runs, and afterwards if it can be undone.
type record struct {
	Group proc.Group `json:"group,omitzero"`
}

// Validate implements drain.Step.
func (s *Step) Validate() error {
	errs := []error{validateArgv("run", s.Command)}
	if len(s.Undo) > 0 {
		errs = append(errs, validateArgv("restore", s.Undo))
	}
	variable := regexp.MustCompile(`^[A-Za-z_]\w*=[^\x00]*$`)
	for i, entry := range s.variables() {
		if !variable.MatchString(entry) {
			errs = append(errs, fmt.Errorf("env: entry %d is not of the form KEY=value", i+1))
		}
	}
	return errors.Join(errs...)
}

func validateArgv(key string, argv []drain.Template) error {
	program := ""
	if len(argv) > 0 {
		program = string(argv[0])
	}
	if err := proc.CheckProgram(program); err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	return nil
}

// Permissions implements drain.Step.
func (*Step) Permissions() []cloud.Permission { return nil }

// ActsOnHost implements drain.HostActor.
func (*Step) ActsOnHost() bool { return true }

// Check implements drain.Step.
func (s *Step) Check(_ context.Context, env *drain.Env) []finding.Finding {
	drill := *env
	drill.Reason = drain.Manual
	findings := []finding.Finding{s.check(&drill, s.Command)}
	if len(s.Undo) > 0 {
		findings = append(findings, s.check(&drill, s.Undo))
	}
	return findings
}

func (s *Step) check(env *drain.Env, argv []drain.Template) finding.Finding {
	cmd, err := s.prepare(env, argv, time.Time{})
	if err == nil {
		_, err = exec.LookPath(cmd.Path)
	}
	if err != nil {
		return finding.Fail("%v", err)
	}
	return finding.Pass("%s is executable", cmd.Path)
}

// Run implements drain.Step.
func (s *Step) Run(ctx context.Context, env *drain.Env) error {
	if err := endOrphans(ctx, env); err != nil {
		return err
	}
	cmd, err := s.prepare(env, s.Command, env.Host.Deadline())
	if err != nil {
		return err
	}
	changed := env.Saved != nil
	defer func() {
		if !changed || len(s.Undo) == 0 {
			drain.Forget(env)
		}
	}()
	if len(s.Undo) > 0 {
		if err := drain.Save(env, record{}); err != nil {
			return err
		}
	}
	return execute(ctx, env.Kill, cmd, newOutput(env.Log, s.secrets(os.Environ())), func(group proc.Group) {
		changed = true
		_ = drain.Save(env, record{group}) // if the daemon is stopping, the group is ended next
		env.Say("ran %s", filepath.Base(cmd.Path))
	})
}

// Restore implements drain.Restorer. It follows a command that failed or was cut
// off too, as that may have done part of its work.
func (s *Step) Restore(ctx context.Context, env *drain.Env) error {
	if err := endOrphans(ctx, env); err != nil || len(s.Undo) == 0 {
		return err
	}
	kill := ctx
	deadline, limited := ctx.Deadline()
	if limited {
		var cancel context.CancelFunc
		deadline = deadline.Add(-grace)
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	cmd, err := s.prepare(env, s.Undo, deadline)
	if err != nil {
		return err
	}
	return execute(ctx, kill, cmd, newOutput(env.Log, s.secrets(os.Environ())), func(proc.Group) {})
}

// endOrphans ends what is left of a run whose daemon was killed.
func endOrphans(ctx context.Context, env *drain.Env) error {
	last, err := drain.Load[record](env)
	if err != nil {
		env.Log.Warn("cannot look for an earlier run's processes", zap.Error(err))
	}
	patience, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	orphans := last.Group.Tree()
	orphans.End(patience)
	if err := orphans.Wait(ctx); err != nil {
		return fmt.Errorf("the processes of an earlier run have not exited: %w", err)
	}
	return nil
}
