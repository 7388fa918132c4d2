// Package keeper is the process that stands between a holder of jobs and their
// commands: this same program, started under another name. One keeper serves all
// the commands of its holder.
//
// It adopts the commands' orphans, so every process that a command starts stays its
// descendant, whatever group or session that joins. It takes orders on a socket, and
// kills the running commands when the socket closes, which is how it learns that the
// holder has died.
package keeper

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lastcalld/lastcall/internal/proc"
	"github.com/lastcalld/lastcall/internal/when"
)

// name is the keeper's argv[0]. It leaves "lastcall" out, so that killing
// lastcall by name spares the process that cleans up after it.
const name = "job-keeper"

// recheck is how often the keeper polls for what the kernel has no event for.
const recheck = 20 * time.Millisecond

// Main runs the keeper and exits, if this process was started as one. A program
// that runs jobs calls it first.
func Main() {
	if len(os.Args) != 3 || os.Args[0] != name {
		return
	}
	fd, _ := strconv.Atoi(os.Args[1])
	signals := Forwarded()
	holder, err := newLink(fd)
	if err != nil {
		fmt.Fprintln(os.Stderr, name+":", err)
		os.Exit(1)
	}
	k := &keeper{
		holder: holder, signals: signals, background: os.Args[2] == "true",
		commands: map[int]*command{}, children: map[int]*command{}, received: map[proc.Signal]time.Time{},
	}
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // every supported kernel has it
	k.serve()
	os.Exit(0)
}

// Forwarded delivers the signals that are meant for the command. One that was
// ignored from the start, as under nohup, stays ignored.
func Forwarded() <-chan os.Signal {
	signals := make(chan os.Signal, 16)
	for _, sig := range []os.Signal{
		syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGWINCH,
	} {
		if !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	return signals
}

// A keeper's state belongs to one goroutine. Only that reaps, so the pid of a
// child cannot be used again while the keeper knows it.
type keeper struct {
	holder     link
	background bool
	signals    <-chan os.Signal
	received   map[proc.Signal]time.Time // when each signal last reached the keeper itself
	commands   map[int]*command          // by id
	children   map[int]*command          // by pid; nil for a child of no running command
	orphansDue bool                      // orphans have not been looked for in this round
}

// serve returns once the holder has gone and no command is left.
func (k *keeper) serve() {
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	orders := k.readOrders()
	k.report(report{})
	var round <-chan time.Time
	var roundAt, rested time.Time
	for orders != nil || len(k.commands) > 0 {
		wake := time.Now()
		select {
		case order, open := <-orders:
			if open {
				k.obey(order)
				break
			}
			orders = nil
			for _, c := range k.commands {
				c.stop(0)
			}
		case sig := <-k.signals:
			k.note(sig)
		case <-exits:
			k.reap()
		case <-round:
			began := time.Now()
			round, wake = nil, k.advance()
			// However many commands there are, looking at them takes a fifth of a core at most.
			rested = time.Now().Add(min(4*time.Since(began), 250*time.Millisecond))
		}
		if wake.IsZero() {
			continue
		}
		if wake = when.Latest(wake, rested); round == nil || wake.Before(roundAt) {
			round, roundAt = time.After(time.Until(wake)), wake
		}
	}
}

func (k *keeper) readOrders() <-chan order {
	orders := make(chan order, 64)
	go func() {
		defer close(orders)
		for {
			next, files, err := receive[order](k.holder)
			if err != nil {
				return
			}
			next.files = files
			orders <- next
		}
	}()
	return orders
}

// report fails only if the holder has gone, which the end of its orders says too.
func (k *keeper) report(r report) { _ = send(k.holder, r) }

func (k *keeper) obey(o order) {
	c := k.commands[o.ID]
	switch {
	case o.Start != nil:
		k.start(o)
		reserveThreads()
	case c == nil:
	case o.Kind == orderNotify:
		c.notify(proc.Signal(o.Signal))
	case o.Kind == orderForward:
		c.forward(proc.Signal(o.Signal))
	case o.Kind == orderStop:
		c.stop(o.Within)
	}
}

// reserveThreads lets the keeper go on when its commands have used up a limit on tasks.
var reserveThreads = sync.OnceFunc(func() {
	runtime.GOMAXPROCS(1) // which bounds the threads that it can need
	proc.ReserveThreads(3)
})

// note takes a signal that reached the keeper. Nobody aims at the keeper alone, so
// it was sent to a whole process group or unit, and the commands have it too.
func (k *keeper) note(received os.Signal) {
	sig := proc.Signal(received.(syscall.Signal))
	k.received[sig] = time.Now()
	for _, c := range k.commands {
		c.toldFromOutside(sig)
	}
}

// noteAll takes every signal that has arrived so far.
func (k *keeper) noteAll() {
	barrier := make(chan os.Signal, 1)
	signal.Notify(barrier, syscall.SIGWINCH)
	signal.Stop(barrier) // returns once every signal that has arrived is delivered
	for len(k.signals) > 0 {
		k.note(<-k.signals)
	}
}

func (k *keeper) reap() {
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			return
		}
		c := k.children[pid]
		delete(k.children, pid)
		if c != nil {
			c.reaped(pid, status)
		}
	}
}

// advance does what is due for every command, and returns when to do so again, or zero.
func (k *keeper) advance() time.Time {
	clock := &when.Clock{Now: time.Now()}
	k.orphansDue = true
	var finished []*command
	for _, c := range k.commands {
		if c.advance(clock) {
			finished = append(finished, c)
		}
	}
	if len(finished) > 0 {
		k.noteAll()
	}
	for _, c := range finished {
		delete(k.commands, c.id)
		k.report(report{ID: c.id, Exit: c.exit()})
	}
	return clock.Wake
}

// adoptOrphans gives each new child to the command that it came from, once in a round.
func (k *keeper) adoptOrphans() {
	if !k.orphansDue {
		return
	}
	k.orphansDue = false
	for _, pid := range proc.Children(os.Getpid()) {
		if _, known := k.children[pid]; known {
			continue
		}
		// One that has exited already is adopted too: its own children may be next.
		if k.children[pid] = k.commandOf(pid); k.children[pid] != nil {
			k.children[pid].addRoot(pid)
		}
	}
}

func (k *keeper) commandOf(pid int) *command {
	if number, marked := readMark(pid); marked {
		return k.commands[number]
	}
	// A command in the foreground is the only one. In the background, su and sudo remove the mark.
	id, _ := proc.Identify(pid)
	for _, c := range k.commands {
		if !k.background || c.tree.Saw(id) {
			return c
		}
	}
	return nil
}
