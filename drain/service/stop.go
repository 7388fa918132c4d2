package service

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/proc"
	"github.com/lastcalld/lastcall/internal/when"
)

const (
	// startUp is how long a new process may take to set up its signal handlers.
	startUp = 2 * time.Minute
	// killTimeout is all that a step which must return at once can give systemd.
	killTimeout = time.Second
)

// problemAfter is how long a wait lasts before it shows as a problem.
var problemAfter = 10 * time.Minute

// pace spaces out the looks at a workload, and more so for many units, each of which
// costs systemd work. The exit of a main process ends a pause early.
func (s *stop) pace() when.Backoff {
	return when.Backoff{First: 5 * time.Millisecond, Limit: time.Duration(5+len(s.done.Members)) * 100 * time.Millisecond}
}

// A workload is some units, or a pid file's process.
type workload interface {
	fmt.Stringer
	// programs returns the workload's running parts, helper units left out unless asked for.
	programs(ctx context.Context, helpers bool) ([]program, error)
	// keepDown keeps the workload from being restarted behind the step's back.
	keepDown(ctx context.Context)
	// advance sends what signals are due, none of them twice. Unless the workload has
	// ended, it may name a process whose exit is worth waiting for.
	advance(ctx context.Context) (ended bool, next proc.ID, err error)
	kill(ctx context.Context) error
}

// A program is the processes of one unit or pid file.
type program struct {
	name        string
	main, all   []proc.ID   // without a main process, the topmost ones stand in for it
	usualSignal proc.Signal // what stops it when the step has no signal of its own
}

// notRunning says why there is nothing to stop, which is no failure.
type notRunning string

func (n notRunning) Error() string { return string(n) }

// A stop is one call's work on a workload.
type stop struct {
	*Step
	env  *drain.Env
	done record
	work workload
}

func (s *Step) newStop(env *drain.Env) *stop {
	done, err := loadRecord(env)
	if err != nil {
		env.Log.Warn("the step starts afresh", zap.Error(err))
	}
	return &stop{Step: s, env: env, done: done}
}

func (s *stop) save() error { return drain.Save(s.env, s.done) }

// find looks for the workload, and reports whether any of it runs.
func (s *stop) find() (found bool, err error) {
	if s.PIDFile != "" {
		s.work, err = findProcess(s)
	} else {
		s.work, err = findUnits(s.env.Kill, s)
	}
	if why, ok := errors.AsType[notRunning](err); ok {
		s.env.Say("%s", why)
		return false, nil
	}
	return err == nil, err
}

// delivered holds every delivery of this daemon, since two steps can share a process.
var delivered sync.Map

// signalOnce reports whether it sent the signal. Many programs take a second one as
// an order to drop their work.
func signalOnce(id proc.ID, signal proc.Signal) (sent bool, err error) {
	key := delivery{id, syscall.Signal(signal)}
	if _, before := delivered.LoadOrStore(key, nil); before {
		return false, nil
	}
	if err := id.Signal(signal); err != nil {
		delivered.Delete(key)
		return false, err
	}
	return true, nil
}

// tell asks those of the processes to exit that nobody has asked yet. With a zero
// signal it only notes that somebody has.
func (s *stop) tell(signal proc.Signal, ids ...proc.ID) error {
	ids = slices.DeleteFunc(slices.Clone(ids), s.done.told)
	if len(ids) == 0 {
		return nil
	}
	for _, id := range ids {
		s.done.Told = append(s.done.Told, delivery{id, syscall.Signal(signal)})
	}
	// Saved first: after a crash, a signal too few costs time, and one too many costs work.
	if err := s.save(); err != nil || signal == 0 {
		return err
	}
	var errs []error
	for _, id := range ids {
		_, err := signalOnce(id, signal)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// quiet gives the quiet signal to the topmost processes of each program that handle
// it. Any other would die of it or be suspended, so a young program is waited for.
func (s *stop) quiet(ctx context.Context) error {
	s.work.keepDown(s.env.Kill)
	for looks := 1; ; looks++ {
		programs, err := s.work.programs(s.env.Kill, false)
		errs, starting := []error{err}, false
		for _, p := range programs {
			if len(p.main) == 0 || slices.ContainsFunc(p.all, func(id proc.ID) bool { return slices.Contains(s.done.Quieted, id) }) {
				continue
			}
			handlers := proc.NewTree(p.main...).Handlers(s.QuietSignal)
			for _, handler := range handlers {
				_, err := signalOnce(handler.ID, s.QuietSignal)
				s.done.Quieted = append(s.done.Quieted, handler.ID)
				errs = append(errs, err, s.save())
			}
			if len(handlers) == 0 {
				starting = starting || time.Since(p.main[0].Started()) < startUp
				errs = append(errs, fmt.Errorf("no process of %s handles %s, so it was not sent", p.name, s.QuietSignal))
			}
		}
		if err = errors.Join(errs...); err == nil {
			s.env.Say("told %s to take no more work", s.work)
		}
		if !starting {
			return err
		}
		if !s.pace().Sleep(ctx, looks) {
			return errors.Join(err, context.Cause(ctx))
		}
	}
}

// finish asks the workload to exit, and returns nil once all of it has. It harms
// nothing when ctx ends.
func (s *stop) finish(ctx context.Context) error {
	for _, m := range s.done.Members {
		s.env.Extend(m.StopTimeout)
	}
	s.env.Say("waiting for %s to finish", s.work)
	slow := fmt.Errorf("has waited 10 minutes for %s to exit; if it only goes idle at the signal, give that as quiet_signal", s.work)
	defer time.AfterFunc(problemAfter, func() { s.env.Problem(slow) }).Stop()
	err := s.await(ctx, s.env.Kill)
	if err == nil {
		s.env.Say("stopped %s", s.work)
	}
	return err
}

// await advances the stop until the workload or ctx has ended. Calls to systemd
// last until calls ends, so that there is one look even if ctx has ended already.
func (s *stop) await(ctx, calls context.Context) error {
	for looks := 1; ; looks++ {
		ended, next, err := s.work.advance(calls)
		switch {
		case ended || err != nil:
			return err
		case ctx.Err() != nil:
			return context.Cause(ctx)
		}
		pause, cancel := context.WithTimeout(ctx, s.pace().Wait(looks, 1))
		if next.Alive() && next.Wait(pause) == nil {
			looks = 0
		} else {
			<-pause.Done()
		}
		cancel()
	}
}

// A reach says which of a workload's processes are meant.
type reach bool

const (
	mainOnly     reach = false
	everyProcess reach = true
)

// sendUsualSignal sends the usual stop signal to the processes that have not had it, without
// regard to the work they are doing.
func (s *stop) sendUsualSignal(all reach) error {
	programs, err := s.work.programs(s.env.Kill, bool(all))
	errs := []error{err}
	for _, p := range programs {
		targets := p.main
		if all {
			targets = p.all
		}
		for _, id := range targets {
			next := delivery{id, syscall.Signal(p.usualSignal)}
			if slices.Contains(s.done.Told, next) {
				continue
			}
			sent, err := signalOnce(id, p.usualSignal)
			s.done.Told, errs = append(s.done.Told, next), append(errs, err)
			if sent && s.done.Forced == "" {
				s.done.Forced = fmt.Sprintf("%s had not finished in time, and was stopped with %s", p.name, p.usualSignal)
			}
		}
	}
	return errors.Join(append(errs, s.save())...)
}

// force ends a workload whose time is up: by the usual signal, and last by SIGKILL.
func (s *stop) force() error {
	if err := s.sendUsualSignal(everyProcess); err != nil {
		s.env.Log.Warn("not every process could be signalled", zap.Error(err))
	}
	if err := s.finish(s.env.Kill); err == nil || s.env.Kill.Err() == nil || drain.CalledOff(s.env.Kill) {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.env.Kill), killTimeout)
	defer cancel()
	s.done.Forced = fmt.Sprintf("%s did not exit in time and was killed", s.work)
	s.env.Say("killed %s", s.work)
	return errors.Join(s.work.kill(ctx), s.save())
}

func newProgram(name string, main proc.ID, all []proc.ID, usualSignal proc.Signal) program {
	p := program{name: name, main: []proc.ID{main}, all: all, usualSignal: usualSignal}
	if !main.Alive() {
		p.main = topmost(all)
	}
	return p
}

// topmost returns those of the processes that still run, and whose parent is not among them.
func topmost(ids []proc.ID) (tops []proc.ID) {
	among := make(map[int]bool, len(ids))
	for _, id := range ids {
		among[id.PID] = true
	}
	for _, id := range ids {
		if p, err := proc.Read(id.PID); err == nil && p.ID == id && !among[p.Parent] {
			tops = append(tops, id)
		}
	}
	return tops
}
