package job

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/internal/proc"
)

const usr1 = proc.Signal(syscall.SIGUSR1)

// inBothModes runs a test as for lastcall run, and as for lastcall consume.
func inBothModes(t *testing.T, test func(t *testing.T, daemon *puppet, runner *Runner)) {
	t.Parallel()
	for name, background := range map[string]bool{"foreground": false, "background": true} {
		t.Run(name, func(t *testing.T) { test(t, newPuppet(t), &Runner{Background: background}) })
	}
}

func withShell(t *testing.T, shell string) *puppet {
	if _, err := exec.LookPath(shell); err != nil {
		t.Skip(err)
	}
	daemon := newPuppet(t)
	daemon.shell = shell
	return daemon
}

func TestAProgramKeepsItsHelperWhileItSaves(t *testing.T) {
	inBothModes(t, func(t *testing.T, daemon *puppet, runner *Runner) {
		x := daemon.run(runner, `
			(trap 'say helper-stopped; exit' TERM; touch up; until [ -e asked ]; do sleep 0.02; done; say helped; touch answer; while :; do sleep 0.02; done) &
			trap 'sleep 0.2; touch asked; until [ -e answer ]; do sleep 0.02; done; say saved; exit 0' TERM
			until [ -e up ]; do sleep 0.02; done; work`)
		x.Await("working")
		x.stop(time.Hour)
		if result := x.wait("working helped saved helper-stopped"); !result.Stopped || result.Done() || result.Outcome() != api.JobCutOff {
			t.Errorf("got %+v", result)
		}
	})
}

func TestTheStopSignalGoesDownThroughWrappersThatDieOfIt(t *testing.T) {
	inBothModes(t, func(_ *testing.T, daemon *puppet, runner *Runner) {
		runner.StopSignal = usr1
		x := daemon.run(runner, `( (trap 'say saved; exit' USR1; work); say inner ); say outer`)
		x.Await("working")
		x.stop(time.Hour)
		x.wait("working saved")
	})
}

func TestAShellThatWouldSwallowTheStopSignalStillPassesItOn(t *testing.T) {
	for _, shell := range []string{"sh", "bash"} {
		for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGQUIT} {
			t.Run(shell+" "+sig.String(), func(t *testing.T) {
				x := withShell(t, shell).run(&Runner{Stopping: Stopping{StopSignal: proc.Signal(sig)}},
					`until [ -e go ]; do sleep 0.02; done; sh inner; say over`)
				x.Write("inner", `trap 'echo saved >>said; exit' INT QUIT; echo working >>said; while :; do sleep 0.02; done`)
				x.Write("go", "")
				x.Await("working")
				x.stop(time.Hour)
				x.wait("working saved")
			})
		}
	}
}

func TestAProgramKeepsTheFiltersBehindItWhileItSaves(t *testing.T) {
	x := newPuppet(t).run(new(Runner), `(trap 'sleep 0.2; echo saved; exit' TERM; echo working; while :; do sleep 0.02; done) | cat | tee -a said >/dev/null`)
	x.Await("working")
	x.stop(time.Hour)
	x.wait("working saved")
}

func TestAStopAndASIGTERMForRunAtOnceAreOneSignal(t *testing.T) {
	x := newPuppet(t).run(new(Runner), `trap 'say term' TERM; trap 'say later' USR1; work`)
	x.Await("working")
	x.stop(time.Hour)
	x.signals <- syscall.SIGTERM
	x.Await("term")
	x.signals <- syscall.SIGUSR1 // which is forwarded after a second SIGTERM would be
	x.Await("later")
	x.Finish()
	x.wait("working term later")
}

func TestHalfwayToTheKillThoseNotYetToldGetSIGTERM(t *testing.T) {
	// The outer shell runs its trap only once its child has exited.
	x := newPuppet(t).run(new(Runner), `trap 'say outer; exit 75' TERM; (trap 'say inner; exit' TERM; work)`)
	x.Await("working")
	x.stop(3 * time.Second)
	if result := x.wait("working inner outer"); !result.Left() || result.Outcome() != api.JobHandedBack {
		t.Errorf("got %+v", result)
	}
}

func TestAnEarlierDeadlineBringsTheKillForward(t *testing.T) {
	x := newPuppet(t).run(new(Runner), `trap '' TERM; work`)
	x.Await("working")
	x.stop(time.Hour)
	x.stop(0)
	if result := x.wait("working"); !result.Stopped || result.Status != 137 {
		t.Errorf("got %+v", result)
	}
}

func TestANoticeReachesTheProgramInsideAWrapperAndKillsNothing(t *testing.T) {
	const inner = `trap 'echo notice >>said' USR1; sleep 600 & echo working >>said
		until [ -e finish ]; do sleep 0.02; done; kill $! && echo helper-lived >>said`
	for name, wrapper := range map[string]struct{ shell, prelude string }{
		"sh":                     {"sh", ""},
		"bash with an EXIT trap": {"bash", "# no trap x USR1\ntrap 'rm -f x' EXIT; : 10"},
	} {
		t.Run(name, func(t *testing.T) {
			x := withShell(t, wrapper.shell).run(&Runner{Stopping: Stopping{NoticeSignal: usr1}}, wrapper.prelude+`
				say started; until [ -e go ]; do sleep 0.02; done; sh inner; say over`)
			x.Write("inner", inner)
			x.Await("started")
			x.notice(api.ReasonRebalance)
			time.Sleep(100 * time.Millisecond) // in which nobody handles it
			x.Write("go", "")
			x.Await("notice")
			x.Await("working")
			x.Finish()
			if result := <-x.result; !result.Done() || len(x.Said()) != 5 || x.Said()[3] != "helper-lived" {
				t.Errorf("got %+v, and the script said %q", result, x.Said())
			}
		})
	}
}

func TestANoticeGoesOnlyToTheTopmostHandlerAndOnceForEachReason(t *testing.T) {
	daemon := withShell(t, "bash")
	x := daemon.run(&Runner{Stopping: Stopping{NoticeSignal: usr1}}, `
		trap : EXIT
		trap 'n=$((n+1))
			say notice$n' SIGUSR1
		(trap 'say child' USR1; work) & until wait; do :; done`)
	x.Await("working")
	x.notice(api.ReasonRebalance)
	x.Await("notice1")
	x.notice(api.ReasonSpot)
	x.Await("notice2")
	x.hold.Close()
	x.hold = daemon.grant()
	x.notice(api.ReasonRebalance)
	x.notice(api.ReasonSpot)
	x.stop(time.Hour)
	x.wait("working notice1 notice2")
}

func TestAnExit0AfterANoticeSignalThatMeansEndIsNotDone(t *testing.T) {
	for sig, want := range map[proc.Signal]api.Outcome{proc.Term: api.JobHandedBack, usr1: api.JobFinished} {
		t.Run(sig.String(), func(t *testing.T) {
			x := newPuppet(t).run(&Runner{Stopping: Stopping{NoticeSignal: sig}}, `trap 'exit 0' TERM USR1; work`)
			x.Await("working")
			x.notice(api.ReasonSpot)
			if result := x.wait("working"); result.Outcome() != want || result.Done() != (want == api.JobFinished) {
				t.Errorf("got %+v, which is %s", result, result.Outcome())
			}
		})
	}
}

func TestExit75WithoutANoticeIsAFailure(t *testing.T) {
	if result := newPuppet(t).run(new(Runner), "exit 75").wait(""); result.Left() || result.Outcome() != api.JobFailed {
		t.Errorf("got %+v", result)
	}
}

func TestTheNoticeFileComesBeforeTheSignalAndKeepsItsDeadline(t *testing.T) {
	x := newPuppet(t).run(&Runner{Stopping: Stopping{NoticeSignal: usr1}}, `
		[ -e "$LASTCALL_NOTICE_FILE" ] && say early
		trap 'n=$((n+1)); cp "$LASTCALL_NOTICE_FILE" copy; say notice$n' USR1; work`)
	x.Await("working")
	deadline := time.Now().Add(time.Hour).UTC().Truncate(time.Second)
	x.hold.send(api.Event{Type: api.EventNotice, Reason: api.ReasonSpot, Deadline: deadline})
	x.Await("notice1")
	x.notice(api.ReasonRebalance)
	x.Await("notice2")
	x.Finish()
	x.wait("working notice1 notice2")
	text, _ := os.ReadFile(filepath.Join(x.Dir, "copy"))
	var got api.Event
	if err := json.Unmarshal(text, &got); err != nil || got.Reason != api.ReasonSpot || !got.Deadline.Equal(deadline) {
		t.Errorf("the file held %s: %v", text, err)
	}
}
