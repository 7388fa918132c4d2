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
		saved.Signal(proc.Kill)
		err := errors.Join(saved.Leader.Signal(proc.Kill), saved.Leader.Wait(t.Context()), saved.Wait(t.Context()))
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
	namesake.Signal(proc.Kill)

	group.Signal(proc.Term)
	if err := group.Wait(t.Context()); err != nil || !slices.Contains(script.Said(), "stopped") {
		t.Errorf("Wait returned %v when the child had said %q", err, script.Said())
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
