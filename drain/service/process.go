package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lastcalld/lastcall/internal/proc"
)

// A process is a workload known by its pid file. Its descendants are waited for and
// not signalled: a master that dies at its signal leaves them to finish their work.
type process struct {
	*stop
	tree *proc.Tree
}

func findProcess(s *stop) (workload, error) {
	// Many programs remove their pid file as soon as they are signalled.
	p := &process{s, proc.NewTree(append([]proc.ID{s.done.Main}, s.done.Tree...)...)}
	if len(p.tree.Members()) == 0 {
		id, err := readPIDFile(s.PIDFile)
		if _, gone := errors.AsType[notRunning](err); gone && s.done.Main.PID != 0 {
			s.env.Stopped("", s.done.Main.PID)
		}
		if err != nil {
			return nil, err
		}
		s.done.Main, p.tree = id, proc.NewTree(id)
	}
	return p, p.look()
}

func (p *process) String() string { return fmt.Sprintf("process %d", p.done.Main.PID) }

// look brings the saved tree up to date. Once their parent has exited, nothing else
// tells which processes belong to the workload.
func (p *process) look() error {
	saved := p.done.Tree
	p.done.Tree = p.tree.IDs()
	if slices.ContainsFunc(p.done.Tree, func(id proc.ID) bool { return !slices.Contains(saved, id) }) {
		return p.save()
	}
	return nil
}

func (p *process) programs(context.Context, bool) ([]program, error) {
	if err := p.look(); err != nil || len(p.done.Tree) == 0 {
		return nil, err
	}
	return []program{newProgram(p.String(), p.done.Main, p.done.Tree, proc.Term)}, nil
}

func (*process) keepDown(context.Context) {}

func (p *process) advance(context.Context) (ended bool, next proc.ID, err error) {
	if err := p.look(); err != nil {
		return false, next, err
	}
	if len(p.done.Tree) == 0 {
		p.env.Stopped("", p.done.Main.PID)
		return true, next, nil
	}
	return false, p.done.Tree[0], p.tell(cmp.Or(p.Signal, proc.Term), p.done.Main)
}

func (p *process) kill(context.Context) error {
	p.tree.Kill()
	p.env.Stopped("", p.done.Main.PID)
	return nil
}

// ErrNotRestarted is in the error of a restore that needs somebody to start a
// process, which a pid file does not say how to do.
var ErrNotRestarted = errors.New("start the process again yourself")

// checkRestarted fails until the pid file names a live process that the step has
// not signalled, so that no work is sent to a workload that will not do it.
func checkRestarted(pidFile string, done record) error {
	id, err := readPIDFile(pidFile)
	switch _, gone := errors.AsType[notRunning](err); {
	case gone:
		return fmt.Errorf("%s names no running process; %w", pidFile, ErrNotRestarted)
	case err != nil:
		return err
	case done.told(id):
		return fmt.Errorf("process %d in %s was told to finish; once it has exited, %w", id.PID, pidFile, ErrNotRestarted)
	case id == done.Main && len(done.Quieted) > 0:
		return fmt.Errorf("process %d in %s was told to take no more work; stop it, and %w", id.PID, pidFile, ErrNotRestarted)
	}
	return nil
}
