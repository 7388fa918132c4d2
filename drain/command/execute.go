package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/internal/proc"
)

const (
	// grace lies between SIGTERM and SIGKILL where the drain sets no time.
	grace = time.Second
	// reapLimit is how long to wait for a killed command and its output. One
	// stuck in the kernel, as on a dead NFS mount, must not hold the drain.
	reapLimit = 250 * time.Millisecond
)

// Exec runs a command outside a drain, as a step would but with nothing logged. When ctx
// ends, the command and its descendants are killed. The error has its last output.
func Exec(ctx context.Context, argv []string) error {
	return execute(ctx, ctx, newCommand(argv), newOutput(zap.NewNop(), new(Step).secrets(os.Environ())), func(proc.Group) {})
}

// execute runs cmd in a process group of its own, and leaves nothing in that group.
// The group and its descendants get SIGTERM when ctx ends, and SIGKILL when kill does.
func execute(ctx, kill context.Context, cmd *exec.Cmd, out *output, started func(proc.Group)) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	cmd.Stdout, cmd.Stderr = out, out
	cmd.WaitDelay = grace // a child that left the group may hold the pipe open
	cmd.SysProcAttr.Setpgid = true
	// This covers a daemon that dies before it has saved the group. Linux ties it
	// to the thread that starts the command.
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return err
	}
	group, err := proc.GroupOf(cmd.Process.Pid)
	if err != nil {
		return errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	started(group)

	tree, patience := group.Tree(), kill
	finished := group.Leader.Wait(ctx) == nil
	if finished { // what it left behind gets only a moment
		if len(tree.Members()) > 0 {
			out.log.Warn("ending the processes that the command left running; start a service with systemctl start")
		}
		var cancel context.CancelFunc
		patience, cancel = context.WithTimeout(kill, grace)
		defer cancel()
	}
	tree.End(patience)

	err = reap(kill, cmd)
	if !finished && err != nil {
		err = fmt.Errorf("stopped before it had finished (%w): %w", err, context.Cause(ctx))
	}
	if tail := out.close(); err != nil && tail != "" {
		err = fmt.Errorf("%w; its last output: %s", err, tail)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", filepath.Base(cmd.Path), err)
	}
	return nil
}

func reap(kill context.Context, cmd *exec.Cmd) (err error) {
	reaped := make(chan error, 1)
	go func() { reaped <- cmd.Wait() }()
	select {
	case err = <-reaped:
	case <-kill.Done():
		select {
		case err = <-reaped:
		case <-time.After(reapLimit):
			err = errors.New("killed")
		}
	}
	if errors.Is(err, exec.ErrWaitDelay) {
		return nil
	}
	return err
}
