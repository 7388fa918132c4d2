// Package probe asks yes-or-no questions about programs that know nothing of
// lastcall: whether they are busy, and whether they are ready. It only looks. When to
// look, and what follows from an answer, is for the daemon to decide.
package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"time"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/command"
	"github.com/lastcalld/lastcall/systemd"
)

// defaultTimeout is how long a probe may take to answer, unless it says otherwise.
const defaultTimeout = 10 * time.Second

// A Look asks once. Its answer is never older than the call. With an error there is no answer.
type Look func(ctx context.Context) (bool, error)

// errNobodyThere is a false that "not" leaves alone: a program that is not running
// has no field to invert, and is neither busy nor ready.
var errNobodyThere = errors.New("nothing is listening")

// New returns the Look of a probe that the config's loader has accepted.
func New(p config.Probe) Look {
	look := withTimeout(plainLook(p), cmp.Or(p.Timeout, defaultTimeout))
	return func(ctx context.Context) (bool, error) {
		answer, err := look(ctx)
		if errors.Is(err, errNobodyThere) {
			return false, nil
		}
		return err == nil && answer != p.Not, err
	}
}

func plainLook(p config.Probe) Look {
	switch {
	case p.Process != "":
		pattern := regexp.MustCompile(p.Process)
		return func(ctx context.Context) (bool, error) { return processes.anyMatches(ctx, pattern) }
	case p.ChildrenOf != "":
		units, _ := systemd.ParsePattern(p.ChildrenOf)
		return units.HasChildren
	case p.Unit != "":
		units, _ := systemd.ParsePattern(p.Unit)
		return units.Active
	case p.HTTP != "":
		return func(ctx context.Context) (bool, error) { return get(ctx, string(p.HTTP), p.Field) }
	default:
		return func(ctx context.Context) (bool, error) { return run(ctx, p.Command) }
	}
}

func run(ctx context.Context, argv []string) (bool, error) {
	err := command.Exec(ctx, argv)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 1 {
		return false, nil
	}
	return err == nil, err
}

// withTimeout gives up even on a look that is stuck in the kernel, as on a dead
// network mount, and starts no other until that one has returned.
func withTimeout(look Look, timeout time.Duration) Look {
	type result struct {
		answer bool
		err    error
	}
	running := make(chan struct{}, 1)
	return func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer in %s", config.Short(timeout)))
		defer cancel()
		select {
		case running <- struct{}{}:
		case <-ctx.Done():
			return false, context.Cause(ctx)
		}
		done := make(chan result, 1)
		go func() {
			defer func() { <-running }()
			answer, err := look(ctx)
			done <- result{answer, err}
		}()
		select {
		case r := <-done:
			if ctx.Err() == nil {
				return r.answer, r.err
			}
		case <-ctx.Done():
			select {
			case <-done: // so that a command is not left behind by a program that exits next
			case <-time.After(time.Second):
			}
		}
		return false, context.Cause(ctx)
	}
}

// Booted is true once the boot has finished, user data included.
func Booted() Look { return systemd.Booted }

// Started is true once the units of all service steps have finished starting.
func Started(steps []drain.Spec) Look {
	type starter interface {
		Started(context.Context) (bool, error)
	}
	return func(ctx context.Context) (bool, error) {
		for _, spec := range steps {
			if step, ok := spec.Step.(starter); ok {
				if started, err := step.Started(ctx); err != nil {
					return false, fmt.Errorf("step %s: %w", spec.Name, err)
				} else if !started {
					return false, nil
				}
			}
		}
		return true, nil
	}
}
