package keeper

import (
	"syscall"
	"time"

	"github.com/lastcalld/lastcall/internal/proc"
	"github.com/lastcalld/lastcall/internal/when"
)

const (
	// Grace is the least time between the stop signal and SIGKILL where no deadline sets it.
	Grace = 10 * time.Second
	// filterFlush is how long a filter has to pass on the last lines of a program that has exited.
	filterFlush = 500 * time.Millisecond
	// killLimit ends the wait for processes that SIGKILL does not reach: another
	// user's, or one stuck in the kernel.
	killLimit = 2 * time.Second
)

// A stopping goes down the tree: a process gets the stop signal when it is the main
// one or its parent has exited. So a wrapper passes the signal on by dying, and a
// program keeps its helpers while it saves.
type stopping struct {
	halfway time.Time // when those not yet told get SIGTERM; zero afterwards
	kill    time.Time
	killed  time.Time             // when SIGKILL was first sent
	offered map[proc.ID]bool      // who has had the stop signal
	told    map[proc.ID]bool      // who has had a signal that it does not ignore
	fed     map[proc.ID]time.Time // when a filter last had a program to read from
	begun   bool
}

// stop stops a command that is not over, and kills it after within. Of several stops,
// the earliest kill wins.
func (c *command) stop(within time.Duration) {
	if c.over.IsZero() {
		c.told = c.told || c.pid != 0
		c.beginStop(within)
	}
}

func (c *command) beginStop(within time.Duration) {
	halfway, kill := time.Now().Add(within/2), time.Now().Add(within)
	if s := c.stopping; s == nil {
		c.stopping = &stopping{halfway: halfway, kill: kill, offered: map[proc.ID]bool{}, told: map[proc.ID]bool{}, fed: map[proc.ID]time.Time{}}
	} else if s.kill = when.Earliest(s.kill, kill); !s.halfway.IsZero() {
		s.halfway = when.Earliest(s.halfway, halfway)
	}
}

// advanceStop sends the signals that are due, and reports whether the command is over.
func (c *command) advanceStop(clock *when.Clock) (over bool) {
	s := c.stopping
	c.keeper.adoptOrphans()
	if len(c.roots) == 0 {
		return true
	}
	// Linux does not say when the keeper inherits a child.
	clock.Reached(clock.Now.Add(recheck))
	if clock.Reached(s.kill) {
		return c.kill(clock)
	}
	if !s.begun {
		s.begun = true
		c.tree.Members() // so that they are known as orphans, marked or not
		c.writers.look(c.tree)
	}
	c.tell(c.roots[c.pid])
	for _, id := range c.roots {
		c.tell(id)
	}
	if clock.Reached(s.halfway) {
		s.halfway = time.Time{}
		for _, p := range c.tree.Members() {
			if !s.told[p.ID] {
				s.offered[p.ID] = true
				c.signal(p.ID, proc.Term)
			}
		}
	}
	return false
}

// tell gives a process the stop signal, once.
func (c *command) tell(id proc.ID) {
	s, sig := c.stopping, proc.Signal(c.spec.StopSignal)
	if s.offered[id] || id.PID == 0 {
		return
	}
	// A filter such as tee would die first, and break the pipe of a program that is saving.
	if id.PID != c.pid && !proc.Handles(id.PID, sig) && c.tree.Feeds(id.PID) {
		s.fed[id] = time.Now()
	}
	if time.Since(s.fed[id]) < filterFlush {
		return
	}
	// A shell without a trap would neither die of these two nor pass them on.
	swallowed := sig == proc.Signal(syscall.SIGINT) || sig == proc.Signal(syscall.SIGQUIT)
	if swallowed && proc.IsShell(id.PID) && !proc.Handles(id.PID, sig) {
		sig = proc.Term
	}
	s.offered[id], s.told[id] = true, sig == proc.Term || !proc.Ignores(id.PID, sig)
	if id.PID != c.pid || !c.repeats(sig, true) {
		c.signal(id, sig)
	}
}

// kill reports whether it has given up on what is left.
func (c *command) kill(clock *when.Clock) (over bool) {
	if c.writers != nil {
		for _, p := range c.tree.Members() {
			c.writers.beforeSignal(p.ID, proc.Kill)
		}
	}
	c.tree.Kill()
	for pid := range c.roots {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	if c.stopping.killed.IsZero() {
		c.stopping.killed = clock.Now
	}
	if !clock.Reached(c.stopping.killed.Add(killLimit)) {
		return false
	}
	if c.pid != 0 {
		c.pid, c.status = 0, syscall.WaitStatus(syscall.SIGKILL)
	}
	return true
}
