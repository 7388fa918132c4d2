package keeper

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/lastcalld/lastcall/internal/proc"
)

const (
	// Grace is the time between SIGTERM and SIGKILL where no deadline sets it.
	Grace = 10 * time.Second
	// A signal sent to the whole process group or unit reaches the keeper too, and
	// is then not forwarded. These say how much later, or earlier, than the order
	// to forward it that copy may come.
	copyLate  = 100 * time.Millisecond
	copyEarly = time.Second
	// startUp is how long a new command is given to install its handler for a
	// signal that is only news, and would otherwise kill it.
	startUp = 10 * time.Second
	// recheck is the pace of waits that the kernel has no event for.
	recheck = 20 * time.Millisecond
	// killLimit ends the wait for processes that SIGKILL does not reach: another
	// user's, or one stuck in the kernel.
	killLimit = 2 * time.Second
)

// keep is the keeper's whole life. It returns the command's exit status.
func keep(socket *os.File, watchAfterExit time.Duration, path string, argv []string) int {
	copies := Forwarded()
	const setChildSubreaper = 36
	_, _, _ = syscall.RawSyscall(syscall.SYS_PRCTL, setChildSubreaper, 1, 0)
	runtime.LockOSThread() // Pdeathsig watches the thread that starts the command
	pid, err := syscall.ForkExec(path, argv, &syscall.ProcAttr{
		Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL},
	})
	if err != nil {
		errno, _ := errors.AsType[syscall.Errno](err)
		_, _ = socket.Write([]byte{byte(errno)})
		return 1
	}
	self, _ := proc.Identify(os.Getpid())
	k := keeper{tree: proc.NewTree(self), pid: pid, started: time.Now(), copied: map[os.Signal]time.Time{}, later: make(chan func())}
	k.serve(readOrders(socket), copies, reap(pid))
	_, _ = socket.Write([]byte{Exited})
	if k.status == 0 {
		time.Sleep(watchAfterExit)
	}
	if k.toldToEnd(copies) {
		_, _ = socket.Write([]byte{Interrupted})
	}
	return ShellStatus(k.status)
}

type keeper struct {
	tree    *proc.Tree
	pid     int // zero once the command has exited
	started time.Time
	status  syscall.WaitStatus
	copied  map[os.Signal]time.Time // when each signal last reached the keeper itself
	later   chan func()             // see after
	asked   bool                    // the command was sent SIGTERM
	ending  bool                    // so were all its processes
	kill    <-chan time.Time
}

// serve returns once the command has exited by itself, or has no process left.
func (k *keeper) serve(orders <-chan [2]byte, copies <-chan os.Signal, exits <-chan syscall.WaitStatus) {
	var giveUp <-chan time.Time
	for {
		select {
		case order, open := <-orders:
			if !open {
				orders, k.ending, k.kill = nil, true, time.After(0)
			} else {
				k.obey(Order(order[0]), syscall.Signal(order[1]))
			}
		case sig := <-copies:
			k.copied[sig] = time.Now()
		case act := <-k.later:
			act()
		case status, more := <-exits:
			if !more || !k.exited(status) {
				return
			}
		case <-k.kill:
			k.tree.Kill()
			k.kill = time.After(recheck)
			if giveUp == nil {
				giveUp = time.After(killLimit)
			}
		case <-giveUp:
			if k.pid != 0 {
				k.status = syscall.WaitStatus(syscall.SIGKILL)
			}
			return
		}
	}
}

// toldToEnd reports whether the keeper got a signal that asks a program to end. Such a
// signal was sent to the whole process group or unit, and so to the command too.
func (k *keeper) toldToEnd(copies <-chan os.Signal) bool {
	barrier := make(chan os.Signal, 1)
	signal.Notify(barrier, syscall.SIGWINCH)
	signal.Stop(barrier) // returns once every signal that has arrived is delivered
	for len(copies) > 0 {
		k.copied[<-copies] = time.Now()
	}
	for _, sig := range []os.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT} {
		if !k.copied[sig].IsZero() {
			return true
		}
	}
	return false
}

func (k *keeper) obey(kind Order, sig syscall.Signal) {
	switch kind {
	case Notify:
		k.notify(sig)
	case Forward:
		k.asked = k.asked || sig == syscall.SIGTERM
		k.after(copyLate, func() { k.forward(sig) })
	case Terminate:
		k.terminate()
	}
}

// after has serve call act later.
func (k *keeper) after(delay time.Duration, act func()) {
	time.AfterFunc(delay, func() { k.later <- act })
}

func (k *keeper) notify(sig syscall.Signal) {
	stops := sig == syscall.SIGTERM || sig == syscall.SIGKILL
	if !stops && time.Since(k.started) < startUp && !proc.Handles(k.pid, proc.Signal(sig)) {
		k.after(recheck, func() { k.notify(sig) })
		return
	}
	k.signal(sig)
}

func (k *keeper) forward(sig syscall.Signal) {
	group, _ := syscall.Getpgid(k.pid)
	if time.Since(k.copied[sig]) > copyEarly+copyLate || group != syscall.Getpgrp() {
		k.signal(sig)
	}
}

// exited notes the command's exit, and reports whether to wait for the rest of
// its processes. A command that ended by itself may leave a daemon behind on
// purpose. What an interrupted one leaves is unfinished work without protection.
func (k *keeper) exited(status syscall.WaitStatus) bool {
	k.pid, k.status = 0, status
	if !k.ending && (k.asked || status.Signaled()) {
		k.terminate()
		k.kill = time.After(Grace)
	}
	return k.ending
}

func (k *keeper) signal(sig syscall.Signal) {
	if k.pid != 0 {
		_ = syscall.Kill(k.pid, sig)
	}
}

func (k *keeper) terminate() {
	if !k.ending {
		k.ending = true
		k.tree.Signal(proc.Term)
		k.tree.Signal(proc.Continue)
	}
}

// readOrders closes its channel when the socket closes.
func readOrders(socket io.Reader) <-chan [2]byte {
	orders := make(chan [2]byte)
	go func() {
		defer close(orders)
		var order [2]byte
		for {
			if _, err := io.ReadFull(socket, order[:]); err != nil {
				return
			}
			orders <- order
		}
	}()
	return orders
}

// reap collects every child that exits, delivers the status of pid, and closes
// its channel when no descendant is left.
func reap(pid int) <-chan syscall.WaitStatus {
	exits := make(chan syscall.WaitStatus)
	go func() {
		defer close(exits)
		for {
			var status syscall.WaitStatus
			switch child, err := syscall.Wait4(-1, &status, 0, nil); {
			case errors.Is(err, syscall.ECHILD):
				return
			case child == pid:
				exits <- status
			}
		}
	}()
	return exits
}
