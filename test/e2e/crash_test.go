package e2e

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/rig"
)

func crash(r *rig.Rig) {
	r.KillDaemon()
	r.StartDaemon()
}

// crashInCall crashes the daemon while it waits for a call that cause leads to.
func crashInCall(r *rig.Rig, operation string, kind fake.FaultKind, cause func()) {
	before, mend := r.Count(operation), r.Cloud.Inject(fake.Fault{On: operation, Kind: kind})
	cause()
	r.Eventually(operation+" is called", func() bool { return r.Count(operation) > before })
	r.KillDaemon()
	mend()
	r.StartDaemon()
}

// waitProblem returns the message of the problem with this code, once it shows or is gone.
func waitProblem(r *rig.Rig, code string, shown bool) (message string) {
	r.WaitStatus(fmt.Sprintf("the problem %s shows (%t)", code, shown), func(status api.Status) bool {
		message = ""
		for _, problem := range status.Problems {
			if problem.Code == code {
				message = problem.Message
			}
		}
		return shown == (message != "")
	})
	return message
}

func countReleases(r *rig.Rig) *atomic.Int32 {
	releases := new(atomic.Int32)
	r.Cloud.Observe(func(event fake.Event) {
		if event.Kind == fake.ProtectionChanged && !event.State.Protected {
			releases.Add(1)
		}
	})
	return releases
}

func TestSIGKILLAtEveryStageOfAJob(t *testing.T) {
	for name, kind := range map[string]fake.FaultKind{"before calls take effect": fake.Hang, "after": fake.HangAnswer} {
		t.Run(name, func(t *testing.T) {
			r := runRig(t)
			var run *rig.Process
			crashInCall(r, setProtection, kind, func() { run = r.Start("run", "--", "sh", "-c", untilTold) })
			r.WaitFile("ready")
			releases := countReleases(r)
			r.MustRun("job", "start", "timed", "--ttl", "1h")
			crash(r)
			r.WaitCalls(spotPath, 10)

			r.KillDaemon()
			r.WriteFile("finish", "") // the command ends while the daemon is away
			r.StartDaemon()
			if code := run.Wait().Code; code != 0 || !r.Protected() || releases.Load() != 0 {
				t.Fatalf("run exited with %d, and protection was dropped %d times", code, releases.Load())
			}
			r.WaitStatus("only the timed job is left", func(s api.Status) bool { return len(s.Jobs) == 1 && s.Jobs[0].ID == "timed" })

			crashInCall(r, setProtection, kind, func() { r.MustRun("job", "end", "timed") })
			r.WaitProtected(false)
		})
	}
}

func TestSIGKILLAtEveryStageOfADrain(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	bucket := r.Cloud.AddBucket(fake.BucketOptions{})
	// A step notes each run, fails beside an orphan of an earlier one, and ends when told.
	r.WriteFile("step", `cd "$(dirname "$0")"; exec 9>"$1.lock"; flock -n 9 || exit 1
echo "$1" >>logs/runs; until [ -e "$1.go" ] || [ ! -e step ]; do sleep 0.02; done`)
	r.WriteFile("logs/runs", "")
	r.Configure(`
steps:
  - {type: command, name: cordon, phase: cordon, run: [sh, $DIR/step, cordon]}
  - {type: command, name: stop, run: [sh, $DIR/step, stop]}` + logsStep)
	waitRuns := func(want string) {
		r.Eventually("the runs are "+want, func() bool { return strings.Join(strings.Fields(r.ReadFile("logs/runs")), " ") == want })
	}
	r.StartDaemon()
	run := r.Start("run", "--", "sh", "-c", untilTold)
	r.WaitFile("ready")

	crashInCall(r, "RecordLifecycleActionHeartbeat", fake.Hang, func() {
		r.ForceTerminate()
		waitRuns("cordon")
	})
	waitRuns("cordon cordon")
	r.WriteFile("cordon.go", "")
	r.WaitStatus("only the job is left", func(s api.Status) bool { return s.WaitingFor == "1 job" })
	r.Interrupt(fake.SpotTerminate, fake.SpotWarning)
	deadline := r.WaitStatus("the Spot notice", func(s api.Status) bool { return s.Reason == "spot" }).Deadline
	crash(r)
	if status := r.Status(); !status.Deadline.Equal(deadline) || status.Phase != "cordon" {
		t.Errorf("the deadline was %s, and the status is %+v", deadline, status)
	}

	r.WriteFile("finish", "")
	waitRuns("cordon cordon stop")
	crash(r)
	waitRuns("cordon cordon stop stop")
	crashInCall(r, completeHook, fake.Hang, func() {
		crashInCall(r, "PutObject", fake.HangAnswer, func() {
			r.WriteFile("stop.go", "")
			r.WaitStatus("the flush", func(s api.Status) bool { return s.Phase == "flush" })
		})
	})
	waitHookCompleted(r)
	crash(r)

	r.WaitState(api.Drained)
	waitRuns("cordon cordon stop stop")
	expectShipped(t, r, bucket, "logs/runs")
	for _, name := range []string{"cordon", "stop", "logs"} {
		if step := stepReport(t, r, name); step.Status != "done" {
			t.Errorf("%+v", step)
		}
	}
	if code := run.Wait().Code; code != 0 {
		t.Errorf("run exited with %d", code)
	}
}

func TestSIGKILLInARestoreStillBringsAllBack(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	zone := r.Cloud.AddZone(fake.ZoneOptions{})
	zone.Put(fake.Record{Name: "workers.example.com", Values: []string{r.State().PrivateIP, "10.9.9.9"}})
	r.Configure("steps: [{type: route53, zone_id: " + zone.ID() + ", record: workers.example.com}]")
	r.StartDaemon()
	crashInCall(r, "ChangeResourceRecordSets", fake.HangAnswer, func() { r.Start("drain") })
	r.Eventually("our value is gone", func() bool { return len(zone.Values("workers.example.com")) == 1 })
	crashInCall(r, "ChangeResourceRecordSets", fake.Hang, func() { r.Start("resume") })
	r.Eventually("our value is back", func() bool { return len(zone.Values("workers.example.com")) == 2 })
}

func TestACorruptStateFileIsKeptAsideAndCostsNoProtection(t *testing.T) {
	r := runRig(t)
	r.Configure("protection: {mode: always, linger: 0s}")
	r.MustRun("job", "start", "forgotten", "--ttl", "1h")
	r.KillDaemon()
	r.WriteFile("state/state.jsonl", "\x00\x00garbage")
	r.StartDaemon()
	message := waitProblem(r, "state_lost", true)
	r.WaitCalls(spotPath, 10)
	if !r.Protected() || !strings.Contains(message, "state.jsonl.damaged") || r.ReadFile("state/state.jsonl.damaged") != "\x00\x00garbage" {
		t.Errorf("protected: %t; the problem: %s", r.Protected(), message)
	}
}

// limitFileSize fills the daemon's disk, or gives it room again, and needs no root.
// The daemon's log is a file too.
func limitFileSize(t *testing.T, daemon *rig.Process, full bool) {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_FSIZE, &limit)
	if full {
		limit.Cur = 0
	}
	if err := unix.Prlimit(daemon.PID(), unix.RLIMIT_FSIZE, &limit, nil); err != nil {
		t.Fatal(err)
	}
}

func TestAFullDiskIsAProblemUntilItHasRoomAndThenNothingIsMissing(t *testing.T) {
	r := runRig(t)
	limitFileSize(t, r.Daemon, true)
	r.MustRun("job", "start", "unsaved", "--ttl", "1h")
	waitProblem(r, "state", true)
	limitFileSize(t, r.Daemon, false)
	waitProblem(r, "state", false)
	crash(r)
	if status := r.Status(); len(status.Jobs) != 1 || len(status.Problems) != 0 {
		t.Errorf("%+v", status)
	}
}

func TestADiskThatTakesNothingStopsNoDrainAndACrashThenCutsOffNoJob(t *testing.T) {
	for _, disk := range []string{"full", "unwritable"} {
		t.Run(disk, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			bucket := r.Cloud.AddBucket(fake.BucketOptions{})
			r.WriteFile("logs/app.log", "last words\n")
			r.Configure("steps:\n  - {type: command, run: [mkdir, $DIR/stopped]}" + logsStep)
			prelude := "ulimit -f 0"
			if disk == "unwritable" {
				prelude = ""
				if err := os.WriteFile(r.StateDir, nil, 0o400); err != nil { // not even root can write under a file
					t.Fatal(err)
				}
			}
			r.StartDaemonAs(r.DaemonCommand(prelude))
			run := r.Start("run", "--", "sh", "-c", untilTold)
			r.WaitFile("ready")
			r.KillDaemon()
			r.ForceTerminate()
			r.StartDaemonAs(r.DaemonCommand(prelude))
			waitProblem(r, "state", true)
			r.WaitStatus("the drain waits for the job", func(s api.Status) bool { return s.WaitingFor == "1 job" })

			r.WriteFile("finish", "")
			waitHookCompleted(r)
			expectShipped(t, r, bucket, "logs/app.log")
			if run.Wait().Code != 0 || !r.Exists("stopped") {
				t.Errorf("run ended with %+v, and the step ran: %t", run.Wait(), r.Exists("stopped"))
			}
		})
	}
}

func TestASecondDaemonIsTurnedAwayAndDisturbsNothing(t *testing.T) {
	r := runRig(t)
	r.MustRun("job", "start", "a", "--ttl", "1h")
	for variable, phrase := range map[string]string{
		"LASTCALL_STATE_DIR=" + r.Path("other"):   "another lastcall daemon is serving",
		"LASTCALL_SOCKET=" + r.Path("other.sock"): "running on the state",
	} {
		second := r.DaemonCommand("")
		second.Env = []string{variable}
		if result := r.StartCommand(second).Wait(); result.Code == 0 || !strings.Contains(result.Stderr, phrase) {
			t.Errorf("with %s: %+v", variable, result)
		}
	}
	r.MustRun("job", "start", "b", "--ttl", "1h")
	crash(r)
	if jobs := r.Status().Jobs; len(jobs) != 2 {
		t.Errorf("the jobs are %+v", jobs)
	}
}
