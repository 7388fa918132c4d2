package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/finding"
	"github.com/lastcalld/lastcall/internal/proc"
)

// A process is a workload known by its pid file.
type process struct {
	env  *drain.Env
	id   proc.ID
	done record
}

func findProcess(env *drain.Env, pidFile string, done record) (workload, error) {
	// Many programs remove their pid file as soon as they are signalled.
	if id := cmp.Or(done.Stopped, done.Asked); id.Alive() {
		return &process{env, id, done}, nil
	}
	id, err := readPIDFile(pidFile)
	return &process{env: env, id: id}, err
}

func (p *process) String() string { return fmt.Sprintf("process %d", p.id.PID) }

func (p *process) ask(_ context.Context, signal proc.Signal) (proc.ID, error) {
	return p.id, p.signalOnce(cmp.Or(signal, proc.Term), &p.done.Asked)
}

func (p *process) stop(context.Context) error { return p.signalOnce(proc.Term, &p.done.Stopped) }

func (p *process) wait(ctx context.Context) error { return p.id.Wait(ctx) }

func (p *process) kill(context.Context) error { return p.id.Signal(proc.Kill) }

// signalOnce notes the signal in sent. Many programs take a second one as an
// order to drop their work.
func (p *process) signalOnce(signal proc.Signal, sent *proc.ID) error {
	if *sent == p.id {
		return nil
	}
	if err := p.id.Signal(signal); err != nil {
		return err
	}
	*sent = p.id
	return drain.Save(p.env, p.done)
}

// ErrNotRestarted is in the error of a restore that needs somebody to start a
// process, which a pid file does not say how to do.
var ErrNotRestarted = errors.New("start the process again yourself")

// checkRestarted fails until the pid file names a live process that was not told
// to exit, so that no work is sent to a workload that is gone.
func checkRestarted(pidFile string, done record) error {
	id, err := readPIDFile(pidFile)
	if _, gone := errors.AsType[notRunning](err); gone {
		return fmt.Errorf("%s names no running process; %w", pidFile, ErrNotRestarted)
	} else if err != nil {
		return err
	}
	if id == done.Asked || id == done.Stopped {
		return fmt.Errorf("process %d in %s was told to finish; once it has exited, %w", id.PID, pidFile, ErrNotRestarted)
	}
	return nil
}

func checkPIDFile(path string) finding.Finding {
	id, err := readPIDFile(path)
	if why, ok := errors.AsType[notRunning](err); ok {
		return finding.Warn("%s", why)
	} else if err != nil {
		return finding.Fail("%v", err)
	}
	return finding.Pass("%s names the running process %d, which restore cannot start again", path, id.PID)
}
