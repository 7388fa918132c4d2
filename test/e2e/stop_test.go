package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
)

func TestAHintReachesATrainerInsideAShellAndTheJobGoesOn(t *testing.T) {
	r := runRig(t)
	r.WriteFile("trainer", `trap 'cat "$LASTCALL_NOTICE_FILE"; echo "$LASTCALL_NOTICE_FILE" >path; touch finish' USR1`+untilTold)
	run := r.Start("run", "--notice-signal", "USR1", "--", "sh", "-c", "sh trainer; echo over")
	r.WaitFile("ready")
	r.Rebalance()
	if result := run.Wait(); result.Code != 0 || result.Stdout != `{"reason":"rebalance","deadline":null}`+"\nover\n" {
		t.Errorf("run ended with %+v", result)
	}
	if _, err := os.Stat(strings.TrimSpace(r.ReadFile("path"))); !os.IsNotExist(err) {
		t.Errorf("the notice file outlived its job: %v", err)
	}
}

func TestTheDaemonLearnsHowEachCommandEnded(t *testing.T) {
	r := runRig(t)
	events := r.Start("events")
	events.WaitOutput("serving")
	ends := func(id string, outcome api.Outcome) {
		t.Helper()
		events.WaitOutput(fmt.Sprintf(`"job":%q,"outcome":%q`, id, outcome))
	}
	r.Run("run", "--id", "good", "--", "true")
	ends("good", api.JobFinished)
	r.Run("run", "--id", "bad", "--", "sh", "-c", "exit 75")
	ends("bad", api.JobFailed)

	told := r.Start("run", "--id", "told", "--", "sh", "-c", "trap 'exit 0' TERM"+untilTold)
	r.WaitFile("ready")
	if code := told.Stop().Code; code != 0 {
		t.Errorf("run exited %d", code)
	}
	ends("told", api.JobCutOff)

	r.Env = append(r.Env, "TMPDIR="+r.Path("missing")) // the notice file must be there all the same
	left := r.Start("run", "--id", "left", "--", "sh", "-c", `touch up; until [ -e "$LASTCALL_NOTICE_FILE" ]; do sleep 0.02; done; exit 75`)
	r.WaitFile("up")
	r.Interrupt(fake.SpotTerminate, fake.SpotWarning)
	ends("left", api.JobHandedBack)
	if result := left.Wait(); result.Code != 75 || result.Stderr != "" {
		t.Errorf("run ended with %+v", result)
	}
}

func TestAJobWithATTLEndsWithTheProcessThatItIsTiedTo(t *testing.T) {
	r := runRig(t)
	runner := r.StartCommand(exec.Command("sh", "-c", "lastcall job start build --ttl 6h --pid $$"+untilTold))
	r.WaitFile("ready")
	r.RestartDaemon()
	if jobs := r.Status().Jobs; len(jobs) != 1 {
		t.Fatalf("while the process runs, the jobs are %v", jobs)
	}
	runner.Kill()
	r.WaitStatus("the job has ended", func(s api.Status) bool { return len(s.Jobs) == 0 })
	r.WaitProtected(false)
}

func TestAJobThatNeedsMoreGraceThanIsLeftIsStoppedAtOnceAndAlone(t *testing.T) {
	r := runRig(t)
	other := r.Start("run", "--", "sh", "-c", untilTold)
	slow := r.Start("run", "--stop-signal", "USR2", "--grace", "2h", "--", "sh", "-c",
		"trap 'echo saved; exit' USR2; touch up; while :; do sleep 0.02; done")
	r.WaitFile("ready")
	r.WaitFile("up")
	r.MustRun("drain", "--within", "1h")
	if result := slow.Wait(); result.Code != 76 || result.Stdout != "saved\n" {
		t.Errorf("run ended with %+v", result)
	}
	if r.WriteFile("finish", ""); other.Wait().Code != 0 {
		t.Error("the other job was stopped too")
	}
}
