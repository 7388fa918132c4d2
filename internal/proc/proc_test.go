package proc_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/internal/proc"
	"github.com/lastcalld/lastcall/test/proctest"
)

func TestSignalsAreReadAsPeopleWriteThem(t *testing.T) {
	for _, text := range []string{"TERM", "SIGTERM", "sigterm", "Term", "15", " TERM "} {
		var signal proc.Signal
		if err := signal.Set(text); err != nil || signal.String() != "SIGTERM" {
			t.Errorf("%q gave %v, %v", text, signal, err)
		}
	}
	for _, text := range []string{"", "SIG", "TERMINATE", "0", "-9", "65"} {
		if err := new(proc.Signal).Set(text); err == nil || !strings.Contains(err.Error(), "such as TERM") {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

func TestWaitReturnsAtTheExitOrWhenGivenUp(t *testing.T) {
	t.Parallel()
	script := proctest.New(t, "work")
	id := script.Start().Leader

	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if err := id.Wait(ctx); !errors.Is(err, context.DeadlineExceeded) || !id.Alive() {
		t.Fatalf("Wait on a running process: %v", err)
	}

	script.Finish()
	if err := id.Wait(t.Context()); err != nil {
		t.Fatal(err)
	}
	if _, err := proc.Identify(id.PID); !errors.Is(err, proc.ErrGone) {
		t.Errorf("a process that nobody has reaped yet: %v, want ErrGone", err)
	}
}

func TestALaterProcessWithTheSamePIDIsLeftAlone(t *testing.T) {
	t.Parallel()
	script := proctest.New(t, "work; say finished")
	group := script.Start()
	earlier, lastBoot := group, group
	earlier.Leader.Start--
	lastBoot.Leader.Boot = "another"

	for _, saved := range []proc.Group{earlier, lastBoot, {}} {
		saved.Tree().Kill()
		err := errors.Join(saved.Leader.Signal(proc.Kill), saved.Leader.Wait(t.Context()), saved.Tree().Wait(t.Context()))
		if err != nil || saved.Leader.Alive() {
			t.Errorf("%+v does not count as gone: %v", saved, err)
		}
	}
	script.Finish()
	script.Await("finished")
}

func TestAGroupOutlivesItsLeader(t *testing.T) {
	t.Parallel()
	script := proctest.New(t, "(trap 'say stopped; exit' TERM; work) &")
	group := script.Start()
	if err := group.Leader.Wait(t.Context()); err != nil {
		t.Fatal(err)
	}
	namesake := group
	namesake.Session++
	namesake.Tree().Kill()

	group.Tree().End(t.Context())
	if !slices.Contains(script.Said(), "stopped") {
		t.Errorf("End returned when the child had said %q", script.Said())
	}
}

func TestATreeKeepsTheDescendantsThatItHasSeen(t *testing.T) {
	t.Parallel()
	script := proctest.New(t, `setsid sh -c 'trap "" TERM; echo $$ >child; exec sleep 600' & until [ -s child ]; do sleep 0.01; done; work`)
	parent := script.Start().Leader
	child, tree := script.Process("child"), proc.NewTree(parent)
	if ancestors := proc.Ancestors(child.PID); len(ancestors) < 2 || ancestors[0] != parent || ancestors[1].PID != os.Getpid() {
		t.Errorf("the ancestors are %v, want %v and then this test", ancestors, parent)
	}
	tree.Signal(proc.Term)
	if err := parent.Wait(t.Context()); err != nil || !slices.Contains(tree.IDs(), child) {
		t.Fatalf("the orphan %v is not among %v: %v", child, tree.IDs(), err)
	}
	tree.Kill()
	if err := tree.Wait(t.Context()); err != nil || child.Alive() {
		t.Errorf("the orphan survived: %v", err)
	}
}

func TestACommandLineReadsAsPgrepShowsIt(t *testing.T) {
	t.Parallel()
	script := proctest.New(t, "work #"+strings.Repeat("long ", 3000))
	pid := script.Start().Leader.PID
	if got := proc.CommandLine(pid); got != strings.Join(script.Argv, " ") || !slices.Contains(proc.PIDs(), pid) {
		t.Errorf("got %.100q, of %d bytes", got, len(got))
	}
	if got := proc.Cgroup(pid); got == "" || got != proc.Cgroup(os.Getpid()) {
		t.Errorf("the child's cgroup is %q", got)
	}
}

func TestAProcessIsOpenToItsUserAndRoot(t *testing.T) {
	self, err := proc.Identify(os.Getpid())
	if err != nil {
		t.Fatal(err)
	}
	uid := uint32(os.Getuid())
	if !self.OpenTo(uid) || !self.OpenTo(0) || self.OpenTo(uid+1) {
		t.Errorf("own user %t, root %t, another %t", self.OpenTo(uid), self.OpenTo(0), self.OpenTo(uid+1))
	}
}
