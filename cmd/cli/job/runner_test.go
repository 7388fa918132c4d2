package job

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/internal/proc"
)

// daemonize leaves an orphan that has shed its session and its variables, and its pid in the file "orphan".
const daemonize = `(env -i setsid sleep 600 & echo $! >orphan); `

func TestAStopReachesItsOwnJobsOrphansAndNoOthers(t *testing.T) {
	daemon, runner := newPuppet(t), &Runner{Background: true}
	finished := daemon.run(runner, daemonize)
	finished.wait("")
	leftOnPurpose := finished.Process("orphan")
	t.Cleanup(func() { _ = leftOnPurpose.Signal(proc.Kill) })
	stopped, other := daemon.run(runner, daemonize+"work"), daemon.run(runner, daemonize+"work")
	stopped.Await("working")
	other.Await("working")
	stoppedOrphan, otherOrphan := stopped.Process("orphan"), other.Process("orphan")

	stopped.stop(time.Hour)
	if stopped.wait("working"); stoppedOrphan.Alive() || !otherOrphan.Alive() {
		t.Errorf("the stopped job's orphan lives: %t; the other's: %t", stoppedOrphan.Alive(), otherOrphan.Alive())
	}
	runner.Close()
	if result := other.wait("working"); !result.Told || otherOrphan.Alive() || !leftOnPurpose.Alive() {
		t.Errorf("after Close: %+v; its orphan lives: %t; the finished job's: %t", result, otherOrphan.Alive(), leftOnPurpose.Alive())
	}
}

func TestASignalToOneCommandsProcessGroupIsSeenAndLeavesTheOthersDone(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP} {
		t.Run(sig.String(), func(t *testing.T) {
			daemon, runner := newPuppet(t), &Runner{Background: true}
			const script = `trap 'exit 0' TERM INT HUP; echo $$ >pid; work`
			told, other := daemon.run(runner, script), daemon.run(runner, script)
			told.Await("working")
			other.Await("working")
			group, err := syscall.Getpgid(told.Process("pid").PID)
			if err != nil || group == syscall.Getpgrp() {
				t.Fatalf("the command is in group %d: %v", group, err)
			}
			_ = syscall.Kill(-group, sig)
			if result := told.wait("working"); result.Status != 0 || result.Done() {
				t.Errorf("the signalled command: %+v", result)
			}
			if other.Finish(); !other.wait("working").Done() {
				t.Error("the other command is not done")
			}
		})
	}
}

func TestAKilledKeeperFinishesNothingAndIsReplaced(t *testing.T) {
	daemon, runner := newPuppet(t), &Runner{Background: true}
	x := daemon.run(runner, "echo $PPID >keeper; work")
	x.Await("working")
	_ = x.Process("keeper").Signal(proc.Kill)
	if result := x.wait("working"); !result.Told || result.Status != 137 || result.CutWriter == "" {
		t.Errorf("got %+v", result)
	}
	if !daemon.run(runner, "say again").wait("again").Done() {
		t.Error("the next command is not done")
	}
}

func TestArgumentsVariablesAndInputArriveByteForByte(t *testing.T) {
	j, _ := newPuppet(t).start()
	output, err := os.Create(t.TempDir() + "/output")
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	const odd = "\xff\xfe \"é\n"
	runner := &Runner{Program: Program{"/bin/sh", []string{"sh", "-c", `printf %s "$1$2$HOME"; cat`, "sh", odd, ""}}, Background: true}
	defer runner.Close()

	_, err = runner.Run(j, Command{Env: []string{"BIG=" + strings.Repeat("x", 1<<20)}})
	if !errors.Is(err, syscall.E2BIG) || errors.Is(err, ErrNoRoom) {
		t.Errorf("a variable of 1 MiB: %v", err)
	}
	body, exits := strings.Repeat(odd, 100_000), 0
	result, err := runner.Run(j, Command{Env: []string{"HOME=" + odd}, Stdin: strings.NewReader(body), Output: output, Exited: func() { exits++ }})
	if got, _ := os.ReadFile(output.Name()); err != nil || !result.Done() || exits != 1 || string(got) != odd+odd+body {
		t.Errorf("got %+v, %v, %d exits and %.30q", result, err, exits, got)
	}
}

func TestAWriteThatASignalCutShortIsReported(t *testing.T) {
	const cut, writing = "while it had state open for writing", "exec 3>watched/state; "
	for name, tc := range map[string]struct {
		script string
		within time.Duration
		want   string
	}{
		"a writer without a handler":          {writing + "work", time.Hour, cut},
		"a writer inside a wrapper":           {"(" + writing + "work); :", time.Hour, cut},
		"a writer that its wrapper signals":   {"trap 'kill $!; wait $!; exit $?' TERM; (" + writing + "work) & wait", time.Hour, cut},
		"a writer that is killed":             {"trap '' TERM; " + writing + "work", 0, cut},
		"a program that has closed its file":  {"echo 1 >watched/state; work", time.Hour, ""},
		"a reader":                            {"echo 1 >watched/state; exec 3<watched/state; work", time.Hour, ""},
		"a writer of another folder":          {"mkdir watched2; exec 3>watched2/state; work", time.Hour, ""},
		"a writer that finishes at the stop":  {"trap 'exit 0' TERM; " + writing + "work", time.Hour, ""},
		"a child that its parent lets finish": {"trap 'touch finish; wait; exit 75' TERM; (" + writing + "work) & wait", time.Hour, ""},
	} {
		t.Run(name, func(t *testing.T) {
			x := newPuppet(t).run(new(Runner), tc.script)
			x.Await("working")
			x.stop(tc.within)
			if got := x.wait("working").CutWriter; !strings.HasSuffix(got, tc.want) || (got == "") != (tc.want == "") {
				t.Errorf("got %q, want %q", got, tc.want)
			}
		})
	}
}

func TestACommandThatLeavesUnfinishedLeavesNoWriterBehind(t *testing.T) {
	x := newPuppet(t).run(new(Runner), `(exec 3>watched/state; work) & until [ -s said ]; do sleep 0.02; done; exit 75`)
	if result := x.wait("working"); result.Status != 75 || !strings.Contains(result.CutWriter, "state open for writing") {
		t.Errorf("got %+v", result)
	}
}

func TestAForwardedSignalIsLookedAheadOf(t *testing.T) {
	x := newPuppet(t).run(new(Runner), "echo 1 >watched/state; work")
	x.Await("working")
	x.signals <- syscall.SIGTERM
	if result := x.wait("working"); !result.Told || result.Stopped || result.CutWriter != "" {
		t.Errorf("got %+v", result)
	}
}

func TestSomeoneElsesSignalLeavesDoubtOnlyIfTheFolderWasInUse(t *testing.T) {
	const old = "echo 1 >state; touch -t 200001010000 state; mv state watched/; "
	for name, tc := range map[string]struct {
		script string
		doubt  bool
	}{
		"at rest":                   {old + "work", false},
		"just written":              {"exec 3>watched/state; work", true},
		"open, and silent for long": {old + "exec 3>>watched/state; sleep 1.2; work", true},
	} {
		t.Run(name, func(t *testing.T) {
			x := newPuppet(t).run(&Runner{Background: true}, "echo $$ >pid; "+tc.script)
			x.Await("working")
			group, err := syscall.Getpgid(x.Process("pid").PID)
			if err != nil || group == syscall.Getpgrp() {
				t.Fatalf("the command is in group %d: %v", group, err)
			}
			_ = syscall.Kill(-group, syscall.SIGTERM)
			if result := x.wait("working"); !result.Told || (result.CutWriter != "") != tc.doubt {
				t.Errorf("got %+v", result)
			}
		})
	}
}
