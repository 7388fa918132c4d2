package service

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/lastcalld/lastcall/internal/proc"
	"github.com/lastcalld/lastcall/systemd"
)

// findUnits saves the running units that the step names, and those that go with them.
func findUnits(ctx context.Context, s *stop) (workload, error) {
	u := newUnits(s)
	patterns, err := s.patterns()
	if err != nil {
		return nil, err
	}
	var named []systemd.State
	for _, pattern := range patterns {
		states, err := pattern.States(ctx)
		if err != nil {
			return nil, err
		}
		for _, state := range states {
			if !pattern.IsGlob() && state.Down() && state.Load == "not-found" && !slices.Contains(s.done.Units, state.Unit) {
				u.failed[state.Unit] = fmt.Errorf("there is no unit %s; see systemctl list-units", state.Unit)
			}
		}
		named = append(named, states...)
	}
	if err := u.addAll(ctx, named); err != nil {
		return nil, err
	}
	switch {
	case len(s.done.Members) > 0:
		return u, s.save()
	case len(u.failed) > 0:
		return nil, u.failures()
	}
	return nil, notRunning(strings.Join(s.Units, ", ") + " was not running")
}

// addAll adds the named units, their triggers and their dependents, and theirs in
// turn. It follows a unit that is down too, as its socket or timer would start it.
func (u *units) addAll(ctx context.Context, named []systemd.State) error {
	type candidate struct {
		systemd.State
		helper bool
	}
	var queue []candidate
	for _, state := range named {
		queue = append(queue, candidate{state, false})
	}
	for seen := map[systemd.Unit]bool{}; len(queue) > 0; queue = queue[1:] {
		next := queue[0]
		if seen[next.Unit] || slices.Contains(ownUnits, next.Unit) {
			continue
		}
		seen[next.Unit] = true
		p, err := programOf(next.State, 0)
		if err != nil {
			return err
		}
		if next.Down() && !next.Starting() {
			u.env.Stopped(string(next.Unit), 0)
		} else {
			u.add(next.State, p, next.helper)
		}
		related := slices.Concat(next.Triggers, next.Dependents)
		if len(related) == 0 {
			continue
		}
		states, err := systemd.States(ctx, related...)
		if err != nil {
			return err
		}
		// A unit without processes, such as a target, stands for its dependents.
		standsForThem := !next.Down() && len(p.all) == 0
		for i, state := range states {
			dependent := i >= len(next.Triggers)
			queue = append(queue, candidate{state, next.helper || dependent && !standsForThem})
		}
	}
	return nil
}

// add makes a running unit a member, unless it has been one since it last started.
func (u *units) add(state systemd.State, p program, helper bool) {
	m := u.done.member(state.Unit)
	if m == nil {
		u.done.Members = append(u.done.Members, member{Unit: state.Unit, KillSignal: syscall.SIGTERM, Helper: helper})
		m = u.done.member(state.Unit)
	} else if m.Invocation == state.Invocation {
		return
	}
	m.Invocation, m.HasMain = state.Invocation, state.MainPID != 0
	if !state.TakenOver() {
		m.KillSignal, m.StopTimeout = syscall.Signal(state.KillSignal), state.StopTimeout
	}
	if state.AwaitsExit() { // somebody else's stop has signalled it
		for _, id := range p.main {
			u.done.Told = append(u.done.Told, delivery{id, m.KillSignal})
		}
	}
	stoppedByOthers := state.Stopping() && state.Queued == "stop"
	if !stoppedByOthers && !slices.Contains(u.done.Units, state.Unit) {
		u.done.Units = append(u.done.Units, state.Unit)
	}
}

func programOf(state systemd.State, usualSignal syscall.Signal) (program, error) {
	pids, err := state.Processes()
	var all []proc.ID
	for _, pid := range pids {
		if id, err := proc.Identify(pid); err == nil {
			all = append(all, id)
		}
	}
	main, _ := proc.Identify(state.MainPID)
	return newProgram(string(state.Unit), main, all, proc.Signal(usualSignal)), err
}
