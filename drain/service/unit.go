package service

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/internal/proc"
	"github.com/lastcalld/lastcall/systemd"
)

// units is a workload under systemd. systemd runs each unit's stop, ExecStop= included,
// but the step sends the signals: systemd would signal all processes at once, and so
// kill the job that a worker's child is doing.
type units struct {
	*stop
	takenOver bool
	// failed has the units that do not exist or cannot be stopped. They fail the step,
	// but only once the others have ended.
	failed map[systemd.Unit]error
}

func newUnits(s *stop) *units { return &units{stop: s, failed: map[systemd.Unit]error{}} }

func (u *units) failures() error {
	var errs []error
	for _, unit := range slices.Sorted(maps.Keys(u.failed)) {
		errs = append(errs, u.failed[unit])
	}
	return errors.Join(errs...)
}

func (u *units) names(helpers bool) (names []systemd.Unit) {
	for _, m := range u.done.Members {
		if helpers || !m.Helper {
			names = append(names, m.Unit)
		}
	}
	return names
}

func (u *units) String() string {
	if named := u.names(false); len(named) > 0 {
		return systemd.List(named)
	}
	return systemd.List(u.names(true))
}

func (u *units) programs(ctx context.Context, helpers bool) (programs []program, err error) {
	names := u.names(helpers)
	states, err := systemd.States(ctx, names...)
	errs := []error{err}
	for i, state := range states {
		p, err := programOf(state, u.done.member(names[i]).KillSignal)
		programs, errs = append(programs, p), append(errs, err)
	}
	return programs, errors.Join(errs...)
}

func (u *units) keepDown(ctx context.Context) {
	if err := systemd.KeepDown(ctx, u.names(false)); err != nil {
		u.env.Log.Warn("systemd may restart the unit, which would then take work again", zap.Error(err))
	}
}

func (u *units) advance(ctx context.Context) (ended bool, next proc.ID, err error) {
	names := u.names(true)
	states, err := systemd.States(ctx, names...)
	if err != nil { // it answered when the units were found, so it is only restarting
		u.env.Log.Debug("systemd does not answer", zap.Error(err))
		return false, next, nil
	}
	var workers, helpers []int
	for i, state := range states {
		switch {
		case state.Down() && !state.Starting():
			u.env.Stopped(string(names[i]), 0)
			if state.TimedOut && state.Invocation == u.done.Members[i].Invocation {
				u.done.Forced = fmt.Sprintf("systemd killed %s at a timeout of its own", state.Unit)
			}
		case u.failed[names[i]] != nil:
		case u.done.Members[i].Helper:
			helpers = append(helpers, i)
		default:
			workers = append(workers, i)
		}
	}
	if len(workers) == 0 {
		workers = helpers
	}
	switch {
	case len(workers) == 0:
		u.revert(ctx)
		return true, next, u.failures()
	case !u.takenOver:
		u.takenOver = true
		if err := systemd.TakeOverStop(ctx, names); err != nil {
			u.env.Log.Warn("systemd may restart the unit, or cut its stop short", zap.Error(err))
		}
		return u.advance(ctx)
	}
	var errs []error
	for _, i := range slices.Backward(workers) { // triggers come after their units, and must stop first
		errs = append(errs, u.advanceUnit(ctx, u.done.Members[i], states[i]))
		if main, err := proc.Identify(states[i].MainPID); err == nil {
			next = main
		}
	}
	return false, next, errors.Join(errs...)
}

func (u *units) advanceUnit(ctx context.Context, m member, state systemd.State) error {
	p, err := programOf(state, m.KillSignal)
	if err != nil {
		return err
	}
	// The step's own signal is for the main process. Those that outlive it get the usual one.
	signal, ownSignal := p.usualSignal, u.Signal != 0 && !m.Helper
	if ownSignal && (!m.HasMain || len(p.main) > 0 && p.main[0].PID == state.MainPID) {
		signal = u.Signal
	}
	untold := slices.DeleteFunc(slices.Clone(p.main), u.done.told)

	if state.Stopping() {
		if len(untold) == 0 || !state.AwaitsExit() || !state.TakenOver() {
			return nil
		}
		// ExecStopPost= may have begun since the state was read, and must be spared.
		if now, _ := m.Unit.State(ctx); !now.AwaitsExit() || now.MainPID != state.MainPID {
			return nil
		}
		return u.tell(signal, untold...)
	}

	// A stop would hurry a program that is to finish on a signal: by its ExecStop=, or
	// by systemd's own signals if the takeover failed. It waits for the program's exit.
	execStop := len(state.ExecStop) > 0 && state.Active != "activating"
	finishesOnSignal := ownSignal || len(untold) < len(p.main)
	if len(p.main) > 0 && (!state.TakenOver() || execStop && finishesOnSignal) {
		return u.tell(signal, untold...)
	}

	// A call cut short might start the stop unrecorded.
	if err := m.Unit.Stop(context.WithoutCancel(ctx)); err != nil {
		// systemd forgets some units once they are down, and answers nobody while it restarts.
		if now, noAnswer := m.Unit.State(ctx); noAnswer == nil && !now.Down() {
			u.failed[m.Unit] = err
		}
		return nil
	}
	if execStop && slices.ContainsFunc(state.ExecStop, asksToExit) {
		return u.tell(0, untold...)
	}
	return nil
}

var (
	sendsSignal = regexp.MustCompile(`\b(p?kill|killall|start-stop-daemon)\b`)
	onlyQuiets  = regexp.MustCompile(`\b(SIG)?(TSTP|STOP|TTOU|USR[12])\b`)
)

// asksToExit reports whether an ExecStop= line itself signals the program to exit.
// After any other line the main process still needs its signal, as systemd would send
// it. After this kind a second signal would tell it to drop its work.
func asksToExit(line string) bool {
	return sendsSignal.MatchString(line) && !onlyQuiets.MatchString(line)
}

func (u *units) kill(ctx context.Context) error {
	states, err := systemd.States(ctx, u.names(true)...)
	errs := []error{err}
	for _, state := range slices.DeleteFunc(states, systemd.State.Down) {
		err := state.Unit.Stop(ctx)
		if pids, _ := state.Processes(); len(pids) > 0 {
			err = state.Unit.Kill(ctx)
		}
		if now, _ := state.Unit.State(ctx); !now.Down() {
			errs = append(errs, err)
		}
		u.env.Stopped(string(state.Unit), 0)
	}
	u.revert(ctx)
	return errors.Join(errs...)
}

func (u *units) revert(ctx context.Context) {
	if err := systemd.Revert(ctx, u.names(true)); err != nil {
		u.env.Log.Warn("the unit's settings stay changed until it is restored", zap.Error(err))
	}
}

// restoreUnits starts the units that the step stopped. One that it has only quieted,
// or that is still finishing, must end first: it would never take work again.
func restoreUnits(ctx context.Context, s *stop) error {
	u := newUnits(s)
	all := append(u.names(true), s.done.Units...)
	slices.Sort(all)
	all = slices.Compact(all)
	states, err := systemd.States(ctx, all...)
	if err != nil {
		return err
	}
	members := s.done.Members
	s.done.Members = nil
	for _, state := range slices.DeleteFunc(states, systemd.State.Down) {
		p, err := programOf(state, 0)
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(members, func(m member) bool { return m.Unit == state.Unit && m.Invocation == state.Invocation }); i >= 0 {
			s.done.Members = append(s.done.Members, members[i])
		} else if slices.ContainsFunc(p.main, s.done.told) {
			u.add(state, p, false)
		}
	}
	if s.work = u; len(s.done.Members) > 0 {
		// A unit that cannot be stopped is still running, which is all that a restore wants.
		if err := s.await(ctx, ctx); err != nil && (len(u.failed) == 0 || ctx.Err() != nil) {
			return fmt.Errorf("%s is still finishing its work, and will be started once it has exited: %w", u, err)
		}
	}
	if err := systemd.Revert(ctx, all); err != nil {
		return err
	}

	if states, err = systemd.States(ctx, s.done.Units...); err != nil {
		return err
	}
	slices.Reverse(states) // a socket cannot start after its service
	return systemd.Start(ctx, slices.DeleteFunc(states, func(state systemd.State) bool {
		if !state.Loaded() {
			s.env.Log.Warn("the unit can no longer be started", zap.String("unit", string(state.Unit)), zap.String("load_state", state.Load))
		}
		return !state.Loaded()
	}))
}
