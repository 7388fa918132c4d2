package keeper

import (
	"syscall"
	"time"

	"github.com/lastcalld/lastcall/internal/proc"
	"github.com/lastcalld/lastcall/internal/when"
)

// StatusUnfinished is the exit status of a command that leaves its work to another run.
const StatusUnfinished = 75

const (
	// A signal sent to the whole process group or unit reaches the keeper too, and
	// is then not forwarded. These say how much later, or earlier, than the order
	// to forward it that copy may come.
	copyLate  = 100 * time.Millisecond
	copyEarly = time.Second
	// signalSpread is how long whoever stops a unit may take to signal all its processes.
	// A command can be the first to hear, and exit 0 before anything else has.
	signalSpread = 100 * time.Millisecond
)

// A command is one job's processes, as the keeper sees them.
type command struct {
	keeper  *keeper
	id      int
	spec    startOrder
	pid     int             // of the main process; zero once that has exited
	roots   map[int]proc.ID // its processes that are the keeper's children
	tree    *proc.Tree
	witness witness
	writers *writers

	status     syscall.WaitStatus
	told       bool // to end, by anyone
	terminated bool // by a SIGTERM other than a notice or a stop
	forwards   []forward
	last       sentSignal
	notice     *notice
	stopping   *stopping
	over       time.Time // when the last process that counts had exited
}

// A forward is a signal for the main process that waits to see if the keeper gets it too.
type forward struct {
	signal proc.Signal
	due    time.Time
}

// A notice is offered to the command's processes for as long as they run.
type notice struct {
	signal      proc.Signal
	given, next time.Time
	told        map[proc.ID]bool
}

// addRoot keeps the pid also of a child that has exited already, or that /proc hides.
func (c *command) addRoot(pid int) {
	id, _ := proc.Identify(pid)
	id.PID = pid
	c.roots[pid] = id
	c.tree.Add(id)
}

func (c *command) notify(sig proc.Signal) {
	c.notice = &notice{signal: sig, given: time.Now(), next: time.Now(), told: map[proc.ID]bool{}}
}

func (c *command) forward(sig proc.Signal) {
	c.noteSignal(sig)
	c.forwards = append(c.forwards, forward{sig, time.Now().Add(copyLate)})
}

func (c *command) toldFromOutside(sig proc.Signal) {
	c.noteSignal(sig)
	if sig.MeansEnd() {
		c.writers.signalledFromOutside(sig)
	}
}

func (c *command) noteSignal(sig proc.Signal) {
	c.told = c.told || sig.MeansEnd()
	c.terminated = c.terminated || sig == proc.Term
}

func (c *command) reaped(pid int, status syscall.WaitStatus) {
	if pid == c.witness.pid {
		if c.witness.pid = 0; status.Signaled() {
			c.toldFromOutside(proc.Signal(status.Signal()))
		}
		return
	}
	c.writers.reaped(c.roots[pid], status, pid == c.pid || c.told)
	delete(c.roots, pid)
	if pid != c.pid {
		return
	}
	c.pid, c.status = 0, status
	// A command that ended by itself may leave a daemon behind on purpose. What an
	// interrupted one leaves is unfinished work without protection.
	switch {
	case c.stopping != nil:
	case c.terminated, status.Signaled(), c.resultMatters() && (c.told || status.ExitStatus() == StatusUnfinished):
		c.beginStop(max(Grace, c.spec.Grace))
	default:
		c.end()
	}
}

// resultMatters reports whether the holder will delete or hand on a message or a
// checkpoint by the result, which must then be certain and leave nothing at work.
func (c *command) resultMatters() bool { return c.keeper.background || len(c.spec.WatchDir) > 0 }

// end reports at once that a successful command is over, so that the holder can start
// another. After a failure the holder must see the result before it takes more work.
func (c *command) end() {
	if c.over = time.Now(); c.status == 0 {
		c.keeper.report(report{ID: c.id, Over: true})
	}
}

// advance does what is due, and reports whether the result is known.
func (c *command) advance(clock *when.Clock) (finished bool) {
	if c.over.IsZero() {
		c.writers.watch(c, clock)
		c.sendForwards(clock)
		c.offerNotice(clock)
		if c.stopping == nil || !c.advanceStop(clock) {
			return false
		}
		c.end()
	}
	status := shellStatus(c.status)
	plainFailure := status > 0 && status <= 128 && len(c.spec.WatchDir) == 0
	if c.resultMatters() && !plainFailure && !clock.Reached(c.over.Add(signalSpread)) {
		return false
	}
	c.witness.dismiss()
	return c.witness.pid == 0
}

func (c *command) sendForwards(clock *when.Clock) {
	for len(c.forwards) > 0 && c.pid != 0 && clock.Reached(c.forwards[0].due) {
		sig := c.forwards[0].signal
		c.forwards = c.forwards[1:]
		group, _ := syscall.Getpgid(c.pid)
		switch {
		case sig.MeansEnd() && c.repeats(sig, false):
		case time.Since(c.keeper.received[sig]) <= copyEarly+copyLate && group == syscall.Getpgrp():
		case sig.MeansEnd():
			c.writers.look(c.tree)
			c.signal(c.roots[c.pid], sig)
		default:
			_ = syscall.Kill(c.pid, syscall.Signal(sig))
		}
	}
}

// A sentSignal is a request to end that the main process has had.
type sentSignal struct {
	signal proc.Signal
	at     time.Time
	byStop bool // and not forwarded
}

// repeats notes a signal for the main process, and reports whether it has just had the
// same one by the other way, as when a drain stops both the job and its unit. Many
// programs take a second signal as an order to drop their work.
func (c *command) repeats(sig proc.Signal, byStop bool) bool {
	last := c.last
	c.last = sentSignal{sig, time.Now(), byStop}
	return last.signal == sig && last.byStop != byStop && time.Since(last.at) <= copyEarly
}

// offerNotice signals the topmost processes that handle the notice, each once. It
// looks again, less and less often, until the main process has had it.
func (c *command) offerNotice(clock *when.Clock) {
	n := c.notice
	if n == nil || !clock.Reached(n.next) {
		return
	}
	c.keeper.adoptOrphans()
	for _, p := range c.tree.Handlers(n.signal) {
		if !n.told[p.ID] {
			n.told[p.ID], c.told = true, c.told || n.signal.MeansEnd()
			_ = p.Signal(n.signal)
		}
	}
	if c.stopping != nil || n.told[c.roots[c.pid]] {
		c.notice = nil
		return
	}
	n.next = clock.Now.Add(min(max(clock.Now.Sub(n.given)/10, recheck), time.Second))
	clock.Reached(n.next)
}

// signal sends a signal that may end the process, and wakes a stopped one to act on it.
// Another user's process is beyond reach.
func (c *command) signal(id proc.ID, sig proc.Signal) {
	c.writers.beforeSignal(id, sig)
	for _, sig := range []proc.Signal{sig, proc.Continue} {
		if c.roots[id.PID] == id {
			_ = syscall.Kill(id.PID, syscall.Signal(sig))
		} else {
			_ = id.Signal(sig)
		}
	}
}

func (c *command) exit() *Exit {
	status := shellStatus(c.status)
	return &Exit{Status: status, Told: c.told, CutWriter: c.writers.verdict(status)}
}

// shellStatus is the exit status as a shell gives it: 128 plus the number of a fatal signal.
func shellStatus(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}
