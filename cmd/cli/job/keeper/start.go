package keeper

import (
	"errors"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/lastcalld/lastcall/internal/proc"
)

// start starts a command, or reports why it cannot.
func (k *keeper) start(o order) {
	defer func() {
		for _, fd := range o.files {
			syscall.Close(fd)
		}
	}()
	c := &command{
		keeper: k, id: o.ID, spec: *o.Start, tree: proc.NewTree(), roots: map[int]proc.ID{},
		writers: newWriters(string(o.Start.WatchDir)),
	}
	if err := c.start(o.files); err != nil {
		c.witness.dismiss()
		errno, _ := errors.AsType[syscall.Errno](err)
		k.report(report{ID: o.ID, Errno: errno})
		return
	}
	k.commands[c.id], k.children[c.pid] = c, c
	if c.witness.pid != 0 {
		k.children[c.witness.pid] = c
	}
}

func (c *command) start(files []int) (err error) {
	if len(files) != 3 {
		return syscall.EMFILE // the kernel drops those that do not fit
	}
	// No thread of the keeper ends before it does, so Pdeathsig watches the process.
	attributes := &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if c.keeper.background {
		mark(c.id)
		// Without a shell the command leads its group, and the keeper still sees a unit's signals.
		if c.witness, err = startWitness(); err != nil && !errors.Is(err, syscall.ENOENT) {
			return err
		}
		attributes.Setpgid, attributes.Pgid = true, c.witness.pid
	}
	c.pid, err = syscall.ForkExec(string(c.spec.Path), texts(c.spec.Args), &syscall.ProcAttr{
		Env: environment(texts(c.spec.Env)), Files: []uintptr{uintptr(files[0]), uintptr(files[1]), uintptr(files[2])}, Sys: attributes,
	})
	if err == nil {
		c.addRoot(c.pid)
	}
	return err
}

// environment is the keeper's own, which is its holder's, with these variables set.
func environment(set []string) []string {
	return (&exec.Cmd{Env: append(os.Environ(), set...)}).Environ()
}

// mark labels the processes that the keeper starts next, so that it can tell whose
// an orphan is. The label is the soft limit on file locks, which Linux has not
// enforced since 2.4. Unlike a group, a session or a variable, no daemon sheds it.
func mark(id int) {
	_ = unix.Setrlimit(unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: uint64(os.Getpid())<<markBits | uint64(id), Max: unix.RLIM_INFINITY})
}

// markBits hold a command's id. The keeper's pid is above them, as a command may run another keeper.
const markBits = 40

func readMark(pid int) (id int, marked bool) {
	var limit unix.Rlimit
	err := unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit)
	return int(limit.Cur % (1 << markBits)), err == nil && limit.Cur>>markBits == uint64(os.Getpid())
}

// A witness is an idle shell that leads a background command's process group. It
// dies of a signal to that group, which the command may catch and answer with exit 0.
type witness struct {
	pid   int // zero once it has been reaped
	input *os.File
}

func startWitness() (witness, error) {
	var pipe [2]int
	if err := syscall.Pipe2(pipe[:], syscall.O_CLOEXEC); err != nil {
		return witness{}, err
	}
	defer syscall.Close(pipe[0])
	pid, err := syscall.ForkExec("/bin/sh", []string{"sh", "-c", `trap "" USR1 USR2 ALRM; read line`, "job-witness"}, &syscall.ProcAttr{
		Files: []uintptr{uintptr(pipe[0]), uintptr(pipe[0]), uintptr(pipe[0])}, Sys: &syscall.SysProcAttr{Setpgid: true},
	})
	return witness{pid, os.NewFile(uintptr(pipe[1]), "witness")}, err
}

// dismiss has the witness exit by itself, so that a signal that it has yet to take still shows.
func (w *witness) dismiss() {
	if w.input == nil {
		return
	}
	w.input.Close()
	if w.input = nil; w.pid != 0 {
		_ = syscall.Kill(w.pid, syscall.SIGCONT)
	}
}
