package proc

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"
)

// lookEvery is how often a wait looks for new descendants, which Linux does not announce.
const lookEvery = 250 * time.Millisecond

// A Tree is some processes and their descendants. A descendant that it has seen
// once stays a member when its parent exits. The calling process is never a member.
// A Tree is for one goroutine.
type Tree struct {
	known []ID
	group Group
}

// NewTree returns the tree of these processes.
func NewTree(roots ...ID) *Tree { return &Tree{known: slices.Clone(roots)} }

// Add makes a process and its descendants members.
func (t *Tree) Add(id ID) { t.known = append(t.known, id) }

// Saw reports whether a process was a member at the last look.
func (t *Tree) Saw(id ID) bool { return slices.Contains(t.known, id) }

// Members looks again, and returns the members that run, parents first.
func (t *Tree) Members() (members []Process) {
	seen := map[int]bool{}
	add := func(p Process) {
		if !seen[p.PID] {
			seen[p.PID], members = true, append(members, p)
		}
	}
	for _, id := range append(t.known, t.group.members()...) {
		if p, err := Read(id.PID); err == nil && p.ID == id {
			add(p)
		}
	}
	for i := 0; i < len(members); i++ { //nolint:intrange // members grows
		for _, pid := range Children(members[i].PID) {
			if seen[pid] {
				continue
			}
			if p, err := Read(pid); err == nil && p.Parent == members[i].PID {
				add(p)
			}
		}
	}
	t.known = t.known[:0]
	for _, p := range members {
		t.known = append(t.known, p.ID)
	}
	return slices.DeleteFunc(members, func(p Process) bool { return p.PID == os.Getpid() })
}

// IDs looks again, and returns what to save so that [NewTree] can go on with this tree.
func (t *Tree) IDs() (ids []ID) {
	for _, p := range t.Members() {
		ids = append(ids, p.ID)
	}
	return ids
}

// Handlers returns the topmost members that have a handler for sig.
func (t *Tree) Handlers(sig Signal) (topmost []Process) {
	covered := map[int]bool{}
	for _, p := range t.Members() {
		if covered[p.PID] = covered[p.Parent]; !covered[p.PID] && Handles(p.PID, sig) {
			covered[p.PID], topmost = true, append(topmost, p)
		}
	}
	return topmost
}

// Feeds reports whether the standard input of a process is a pipe that another member can write to.
func (t *Tree) Feeds(pid int) bool {
	input, _ := os.Readlink(path(pid, "fd/0"))
	return strings.HasPrefix(input, "pipe:") && slices.ContainsFunc(t.Members(), func(p Process) bool {
		return p.PID != pid && openForWriting(p.PID, func(file string) bool { return file == input }) != ""
	})
}

// Signal sends sig to every member. Parents go first, so that a shell cannot answer
// its child's death by starting its next line.
func (t *Tree) Signal(sig Signal) { t.signal(t.Members(), sig) }

func (t *Tree) signal(members []Process, sig Signal) {
	groupSignalled := false
	for _, p := range members {
		switch {
		case !t.group.has(p):
			_ = p.Signal(sig) // another user's process is beyond reach
		case !groupSignalled: // this also reaches a child that is being forked
			groupSignalled = true
			_ = syscall.Kill(-p.Group, syscall.Signal(sig))
		}
	}
}

// Kill sends SIGKILL to every member, and does not wait. It stops them first, so
// that none can start a child between being found and being killed.
func (t *Tree) Kill() {
	var members []Process
	// A process that we may not stop could go on forking for ever.
	for range 8 {
		stopped := members
		if members = t.Members(); slices.EqualFunc(members, stopped, func(a, b Process) bool { return a.ID == b.ID }) {
			break
		}
		t.signal(members, Stop)
	}
	t.signal(members, Kill)
}

// Wait returns nil once every member has exited, or the cause with which ctx ended.
func (t *Tree) Wait(ctx context.Context) error {
	for members := t.Members(); len(members) > 0; members = t.Members() {
		look, cancel := context.WithTimeout(ctx, lookEvery)
		err := members[0].Wait(look)
		cancel()
		if err != nil && (ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded)) {
			return err
		}
	}
	return nil
}

// End sends every member SIGTERM, and kills those that outlast patience.
func (t *Tree) End(patience context.Context) {
	if t.Signal(Term); t.Wait(patience) != nil {
		t.Kill()
	}
}

// A Group names a process group, also once its leader has exited, so it can be
// saved. The zero Group is empty.
type Group struct {
	Leader  ID  `json:"leader"`
	Session int `json:"session"`
}

// GroupOf returns the group of a child that was started with Setpgid and has
// not been reaped.
func GroupOf(pid int) (Group, error) {
	p, err := readStat(pid)
	return Group{Leader: p.ID, Session: p.Session}, err
}

// Tree returns the tree of whichever processes are in the group.
func (g Group) Tree() *Tree { return &Tree{group: g} }

// has goes by the session too, which tells ours from a later group that lost its leader.
func (g Group) has(p Process) bool {
	return g.Leader.PID > 1 && p.Group == g.Leader.PID && p.Session == g.Session
}

func (g Group) members() (members []ID) {
	if g.Leader.PID <= 1 || g.Leader.Boot != bootID() {
		return nil
	}
	if leader, err := readStat(g.Leader.PID); err == nil && leader.ID != g.Leader {
		return nil // Linux hands out a group's number only once it is empty
	}
	for _, pid := range PIDs() {
		// A host can have thousands of processes, and this costs far less than their stat files.
		if group, _ := syscall.Getpgid(pid); group != g.Leader.PID {
			continue
		}
		if p, err := Read(pid); err == nil && g.has(p) {
			members = append(members, p.ID)
		}
	}
	return members
}
