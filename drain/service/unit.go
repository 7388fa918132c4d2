package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/finding"
	"github.com/lastcalld/lastcall/internal/proc"
	"github.com/lastcalld/lastcall/internal/when"
	"github.com/lastcalld/lastcall/internal/words"
	"github.com/lastcalld/lastcall/systemd"
)

// A unit is a workload under systemd: the named unit and its companions.
type unit struct {
	env  *drain.Env
	name systemd.Unit
	all  []systemd.Unit // those to stop, or to see stopped
	done record
}

func findUnit(ctx context.Context, env *drain.Env, name string, done record) (workload, error) {
	state, err := lookUp(ctx, name)
	if err != nil {
		return nil, err
	}
	u := &unit{env: env, name: state.Unit, all: done.Units, done: done}
	switch {
	case len(done.Units) > 0: // a second run
		return u, nil
	case state.Down() && state.Load == "not-found":
		return nil, fmt.Errorf("there is no unit %s; see systemctl list-units", u.name)
	}

	// Companions count even if the unit is down: its socket or timer would start it.
	seen := map[systemd.Unit]bool{}
	for queue := []systemd.Unit{u.name}; len(queue) > 0; queue = queue[1:] {
		member := queue[0]
		if seen[member] {
			continue
		}
		seen[member] = true
		state, err := member.State(ctx)
		if err != nil {
			return nil, err
		}
		if queue = append(queue, state.Companions...); state.Down() {
			continue
		}
		u.all = append(u.all, member)
		if !state.Leaving {
			u.done.Units = append(u.done.Units, member)
		}
	}
	switch {
	case len(u.all) == 0:
		return nil, notRunning(string(u.name) + " was not running")
	case len(u.done.Units) == 0:
		return u, nil
	}
	return u, drain.Save(env, u.done)
}

func lookUp(ctx context.Context, name string) (systemd.State, error) {
	parsed, err := systemd.ParseUnit(name)
	if err != nil {
		return systemd.State{}, err
	}
	return parsed.State(ctx)
}

func (u *unit) String() string { return string(u.name) }

func (u *unit) ask(ctx context.Context, signal proc.Signal) (proc.ID, error) {
	if u.done.Asked.Alive() || !slices.Contains(u.done.Units, u.name) {
		return u.done.Asked, nil
	}
	// Without this the workload still finishes, and is stopped as soon as it has.
	if err := u.name.LetFinish(ctx); err != nil {
		u.env.Log.Warn("systemd may restart the unit or cut it short", zap.Error(err))
	}
	state, err := u.name.State(ctx)
	if err != nil {
		return proc.ID{}, err
	}
	main, err := proc.Identify(state.MainPID)
	if errors.Is(err, proc.ErrGone) {
		return proc.ID{}, nil
	} else if err != nil || state.Stopping() {
		return main, err
	}
	// A call cut short might deliver the signal unrecorded, for a second run to repeat.
	if err := u.name.SignalMain(context.WithoutCancel(ctx), cmp.Or(signal, state.KillSignal)); err != nil && main.Alive() {
		return main, err
	}
	u.done.Asked = main
	return main, drain.Save(u.env, u.done)
}

func (u *unit) stop(ctx context.Context) error {
	return u.eachRunning(ctx, systemd.Unit.Stop)
}

func (u *unit) kill(ctx context.Context) error {
	return u.eachRunning(ctx, systemd.Unit.Kill)
}

// eachRunning forgives a failure on a unit that is down, as systemd forgets those.
func (u *unit) eachRunning(ctx context.Context, act func(systemd.Unit, context.Context) error) error {
	var errs []error
	for _, member := range u.all {
		if err := act(member, ctx); err != nil {
			if state, _ := member.State(ctx); !state.Down() {
				errs = append(errs, err)
			}
		}
	}
	return errors.Join(errs...)
}

func (u *unit) wait(ctx context.Context) error {
	var cutShort error
	for _, member := range u.all {
		state, err := await(ctx, member, systemd.State.Down)
		if err != nil {
			return err
		}
		if state.TimedOut {
			cutShort = fmt.Errorf("systemd killed %s at its own stop timeout; raise its TimeoutStopSec=", member)
		}
	}
	if err := u.name.Revert(ctx); err != nil {
		u.env.Log.Warn("the unit's settings stay changed until restore", zap.Error(err))
	}
	return cutShort
}

// await returns the unit's state once it is as wanted. It sleeps for as long as
// a main process runs, and polls only through what little follows.
func await(ctx context.Context, name systemd.Unit, wanted func(systemd.State) bool) (systemd.State, error) {
	polling := when.Backoff{First: 5 * time.Millisecond, Limit: 250 * time.Millisecond}
	for polls := 1; ; polls++ {
		state, err := name.State(ctx)
		if err == nil && wanted(state) {
			return state, nil
		}
		if main, err := proc.Identify(state.MainPID); err == nil {
			_ = main.Wait(ctx)
		}
		if !polling.Sleep(ctx, polls) {
			return state, cmp.Or(err, context.Cause(ctx))
		}
	}
}

func restoreUnits(ctx context.Context, log *zap.Logger, done record) error {
	named := done.Units[0]
	// To systemd a consumer that is finishing is active, so a start now would be lost.
	if done.Asked != (proc.ID{}) {
		_, err := await(ctx, named, func(state systemd.State) bool {
			main, err := proc.Identify(state.MainPID)
			return state.MainPID == 0 && !state.Stopping() || err == nil && main != done.Asked
		})
		if err != nil {
			return fmt.Errorf("%s is still finishing its work, and will be started once it has exited: %w", named, err)
		}
	}
	if err := named.Revert(ctx); err != nil {
		return err
	}
	var errs []error
	for _, member := range slices.Backward(done.Units) { // a socket cannot start after its service
		if state, err := member.State(ctx); err == nil && !state.Loaded() {
			log.Warn("the unit can no longer be started", zap.String("unit", string(member)), zap.String("load_state", state.Load))
			continue
		}
		errs = append(errs, member.Start(ctx))
	}
	return errors.Join(errs...)
}

func checkUnit(ctx context.Context, name string, asks bool) finding.Finding {
	state, err := lookUp(ctx, name)
	switch {
	case err != nil:
		return finding.Fail("%v", err)
	case !state.Loaded():
		return finding.Fail("%s is %s", state.Unit, state.Load).FixWith("systemctl list-unit-files --type=service")
	case state.Down():
		return finding.Warn("%s is not running", state.Unit).FixWith("systemctl start %s", words.Quote(string(state.Unit)))
	case asks && state.MainPID == 0:
		return finding.Warn("%s has no main process to signal, so it would be stopped at once; name the unit that does the work", state.Unit).
			FixWith("systemctl status %s", words.Quote(string(state.Unit)))
	}
	return finding.Pass("%s is running", state.Unit)
}
