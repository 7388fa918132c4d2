package keeper

import (
	"fmt"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/lastcalld/lastcall/internal/proc"
	"github.com/lastcalld/lastcall/internal/when"
)

// writers finds out whether a signal ended a process that had a file in a folder
// open for writing. A dead process has no files, so it looks before each signal that
// the keeper sends. For anyone else's, it knows only whether the folder was at rest.
// A nil one watches nothing.
type writers struct {
	folder  string
	open    map[proc.ID]*writer
	sent    map[proc.ID][]proc.Signal // the signals that each process was looked at for
	rest    rest
	outside map[proc.Signal]bool // for each signal from outside, whether the folder was at rest
	cut     string
}

type writer struct {
	name, file string
	exit       proc.ExitWatch
	fatal      bool // it was sent a signal that it neither handles nor ignores
}

func newWriters(folder string) *writers {
	if folder == "" {
		return nil
	}
	if absolute, err := filepath.Abs(folder); err == nil {
		folder = absolute
	}
	if resolved, err := filepath.EvalSymlinks(folder); err == nil {
		folder = resolved
	}
	return &writers{
		folder: folder, rest: newRest(folder), outside: map[proc.Signal]bool{},
		open: map[proc.ID]*writer{}, sent: map[proc.ID][]proc.Signal{},
	}
}

// look notes who is writing as a signal sets out, since a wrapper may pass it on to them.
func (w *writers) look(tree *proc.Tree) {
	if w != nil {
		for _, p := range tree.Members() {
			w.lookAt(p.ID)
		}
	}
}

func (w *writers) lookAt(id proc.ID) *writer {
	file := proc.Writing(id.PID, w.folder)
	p, err := proc.Read(id.PID)
	if earlier := w.open[id]; err != nil || earlier != nil && earlier.fatal {
		return earlier // its files may be closed only because it is dying
	}
	w.forget(id)
	if file != "" {
		w.open[id] = &writer{name: p.Name, file: file[len(w.folder)+1:], exit: id.WatchExit()}
	}
	return w.open[id]
}

func (w *writers) forget(id proc.ID) {
	if known := w.open[id]; known != nil {
		known.exit.Close()
		delete(w.open, id)
	}
}

// beforeSignal leaves the process stopped, so that what it has found still holds at the signal.
func (w *writers) beforeSignal(id proc.ID, sig proc.Signal) {
	if w == nil {
		return
	}
	id.Freeze()
	w.sent[id] = append(w.sent[id], sig)
	if found := w.lookAt(id); found != nil && !proc.Handles(id.PID, sig) && !proc.Ignores(id.PID, sig) {
		found.fatal = true
	}
}

// reaped takes the exit of a child of the keeper. A signal that nobody looked ahead
// of counts only if it matters, since a program may kill a helper in its ordinary work.
func (w *writers) reaped(id proc.ID, status syscall.WaitStatus, matters bool) {
	if w == nil {
		return
	}
	defer w.forget(id)
	switch sig := proc.Signal(status.Signal()); {
	case !status.Signaled():
	case w.open[id] != nil:
		w.cut = w.open[id].String()
	case matters && !slices.Contains(w.sent[id], sig) && sig != proc.Signal(syscall.SIGPIPE):
		if _, seen := w.outside[sig]; !seen {
			w.signalledFromOutside(sig)
		}
		w.diedOf(sig)
	}
}

// watch keeps track of when the folder was last at rest.
func (w *writers) watch(c *command, clock *when.Clock) {
	if w != nil && clock.Reached(w.rest.next) {
		c.keeper.adoptOrphans()
		w.rest.sample(c.tree)
		clock.Reached(w.rest.next)
	}
}

func (w *writers) signalledFromOutside(sig proc.Signal) {
	if w != nil {
		w.outside[sig] = w.rest.holds()
	}
}

// diedOf takes a death that may have been of a signal from outside.
func (w *writers) diedOf(sig proc.Signal) {
	if atRest, seen := w.outside[sig]; seen && !atRest && w.cut == "" {
		w.cut = fmt.Sprintf("%s from outside lastcall ended a process while the folder was being written", sig)
	}
}

// verdict returns a clause about a write that was cut short, or "". It takes the
// command's status, in which a wrapper shows that its child died of a signal.
func (w *writers) verdict(status int) string {
	if w == nil {
		return ""
	}
	diedOfSignal := status > 128
	for id, unreaped := range w.open {
		if exit, known := unreaped.exit.Status(); unreaped.fatal || known && exit.Signaled() || !known && diedOfSignal {
			w.cut = unreaped.String()
		}
		w.forget(id)
	}
	w.diedOf(proc.Signal(status - 128))
	return w.cut
}

func (w *writer) String() string {
	return fmt.Sprintf("a signal ended %s while it had %s open for writing", w.name, w.file)
}
