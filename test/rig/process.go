package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// A Process is a program that the rig started. It is killed when the test ends,
// and its output is shown if the test failed.
type Process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr *os.File
	done           chan struct{}
}

// A Result is how a process ended.
type Result struct {
	Code           int // as a shell gives it: 128 plus the number of a fatal signal
	Stdout, Stderr string
}

// Run runs lastcall to its end.
func (r *Rig) Run(args ...string) Result {
	r.t.Helper()
	return r.Start(args...).Wait()
}

// MustRun is Run for a command that has to succeed. It returns its output.
func (r *Rig) MustRun(args ...string) string {
	r.t.Helper()
	result := r.Run(args...)
	if result.Code != 0 {
		r.t.Fatalf("lastcall %s exited with %d", strings.Join(args, " "), result.Code)
	}
	return result.Stdout
}

// Start runs lastcall in the background.
func (r *Rig) Start(args ...string) *Process {
	r.t.Helper()
	return r.StartCommand(exec.Command(Binary(r.t), args...))
}

// StartCommand runs any command in the background, in a process group of its
// own and with lastcall on its PATH. The command's Env adds to the rig's.
func (r *Rig) StartCommand(cmd *exec.Cmd) *Process {
	r.t.Helper()
	p, err := r.prepare(cmd)
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		r.t.Fatalf("cannot start %s: %v", cmd, err)
	}
	go func() {
		_ = cmd.Wait() // the Result says how it ended
		close(p.done)
	}()
	r.t.Cleanup(p.cleanUp)
	return p
}

// prepare sets cmd up, or refuses it. It starts nothing.
func (r *Rig) prepare(cmd *exec.Cmd) (_ *Process, err error) {
	cmd.Env = slices.Concat(r.Env, cmd.Env)
	if err := checkEnvironment(cmd.Env); err != nil {
		return nil, err
	}
	p := &Process{t: r.t, cmd: cmd, done: make(chan struct{})}
	// With files, and not pipes, no orphan can hold up the wait for its parent.
	if p.stdout, err = os.CreateTemp(r.Dir, ".stdout"); err != nil {
		return nil, err
	}
	if p.stderr, err = os.CreateTemp(r.Dir, ".stderr"); err != nil {
		return nil, err
	}
	if cmd.Stdout == nil {
		cmd.Stdout = p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = p.stderr
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.Dir, cmd.SysProcAttr.Setpgid = r.Dir, !cmd.SysProcAttr.Setsid
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL // a test that times out runs no clean-up
	return p, nil
}

func (p *Process) cleanUp() {
	// Once the process has exited, its id may be someone else's.
	if !p.Exited() {
		_ = syscall.Kill(-p.PID(), syscall.SIGKILL)
		<-p.done
	}
	// A process that is killed cannot say so in its exit code.
	if _, race, found := strings.Cut(p.Stderr(), "WARNING: DATA RACE"); found {
		p.t.Errorf("%s has a data race:%.8000s", p, race)
	}
	if p.t.Failed() {
		p.t.Logf("--- %s (%s)\n%s%s", p, p.cmd.ProcessState, tail(p.Stdout()), tail(p.Stderr()))
	}
	_, _ = p.stdout.Close(), p.stderr.Close()
}

func tail(output string) string { return output[max(len(output)-16<<10, 0):] }

func (p *Process) String() string {
	return fmt.Sprint(filepath.Base(p.cmd.Path), " ", strings.Join(p.cmd.Args[1:], " "))
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Stdout returns what the process has written there so far.
func (p *Process) Stdout() string { return contents(p.stdout) }

// Stderr returns what the process has written there so far: the daemon's log.
func (p *Process) Stderr() string { return contents(p.stderr) }

func contents(f *os.File) string {
	content, _ := os.ReadFile(f.Name())
	return string(content)
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Signal signals the process alone, if it is still there.
func (p *Process) Signal(signal os.Signal) { _ = p.cmd.Process.Signal(signal) }

// Stop sends SIGTERM and waits.
func (p *Process) Stop() Result {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Kill sends SIGKILL and waits.
func (p *Process) Kill() Result {
	p.t.Helper()
	p.Signal(syscall.SIGKILL)
	return p.Wait()
}

// Wait waits for the process to end, and fails the test after [Patience].
func (p *Process) Wait() Result {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(Patience):
		p.t.Fatalf("%s did not end within %s", p, Patience)
	}
	code := p.cmd.ProcessState.ExitCode()
	if status := p.cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		code = 128 + int(status.Signal())
	}
	return Result{code, p.Stdout(), p.Stderr()}
}

// WaitOutput waits until the process has written text, to either stream.
func (p *Process) WaitOutput(text string) {
	p.t.Helper()
	if !poll(func() bool { return strings.Contains(p.Stdout(), text) || strings.Contains(p.Stderr(), text) }) {
		p.t.Fatalf("%s did not write %q within %s", p, text, Patience)
	}
}
