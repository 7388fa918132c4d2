package service_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/draintest"
	"github.com/lastcalld/lastcall/drain/finding"
	"github.com/lastcalld/lastcall/drain/service"
	"github.com/lastcalld/lastcall/internal/proc"
	"github.com/lastcalld/lastcall/test/proctest"
)

const tstp = proc.Signal(syscall.SIGTSTP)

func eventually(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for limit := time.Now().Add(time.Minute); !happened(); time.Sleep(time.Millisecond) {
		if time.Now().After(limit) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// startAgain runs a step as a restarted daemon does, and returns once it waits for the workload.
func startAgain(t *testing.T, step *service.Step, env *drain.Env, host *draintest.Host) *proctest.Run {
	t.Helper()
	service.ForgetDeliveries(env)
	host.Describe("")
	run := proctest.RunStep(t, step, env)
	eventually(t, "the step waits", func() bool { return strings.HasPrefix(host.Detail(), "waiting") })
	return run
}

func callOff(t *testing.T, run *proctest.Run) {
	t.Helper()
	run.CallOff()
	if err := run.Wait(); !errors.Is(err, drain.ErrCalledOff) {
		t.Fatalf("Run returned %v", err)
	}
}

// outlastCordon calls Quiet in a cordon whose time is up.
func outlastCordon(t *testing.T, step *service.Step, env *drain.Env) {
	t.Helper()
	ctx, endCordon := context.WithCancel(t.Context())
	endCordon()
	if exited, err := step.Quiet(ctx, env); exited || err != nil {
		t.Fatalf("Quiet returned %t, %v", exited, err)
	}
}

func TestARestartOfTheDaemonNeitherHarmsNorSignalsTwice(t *testing.T) {
	t.Parallel()
	worker, id, pidFile := startWorker(t, stubborn)
	step := &service.Step{PIDFile: pidFile}
	env, host := newEnv(t)
	run := proctest.RunStep(t, step, env)
	worker.Await("TERM")
	callOff(t, run)
	must(t, os.Remove(pidFile)) // as many do once they are on their way out

	run = startAgain(t, step, env, host)
	time.Sleep(100 * time.Millisecond) // for a second signal to arrive in
	worker.Finish()

	must(t, run.Wait())
	wantSaid(t, worker, "working", "TERM", "finished")
	if id.Alive() {
		t.Error("the second run did not wait")
	}
}

func TestARecordOfTheFirstReleaseIsCarriedOnAndRestored(t *testing.T) {
	t.Parallel()
	for _, field := range []string{"asked", "stopped"} {
		t.Run(field, func(t *testing.T) {
			t.Parallel()
			worker, id, pidFile := startWorker(t, stubborn)
			step := &service.Step{PIDFile: pidFile}
			env, host := newEnv(t)
			env.Saved = json.RawMessage(fmt.Sprintf(`{%q:{"pid":%d,"start":%d,"boot":%q}}`, field, id.PID, id.Start, id.Boot))
			if err := step.Restore(t.Context(), env); !errors.Is(err, service.ErrNotRestarted) {
				t.Errorf("Restore returned %v", err)
			}
			must(t, os.Remove(pidFile))

			run := startAgain(t, step, env, host)
			time.Sleep(100 * time.Millisecond) // for a second signal to arrive in
			worker.Finish()

			must(t, run.Wait())
			wantSaid(t, worker, "working", "finished")
		})
	}
}

func TestTwoStepsForOneProcessSignalItOnce(t *testing.T) {
	t.Parallel()
	worker, _, pidFile := startWorker(t, stubborn)
	env, _ := newEnv(t)
	first := proctest.RunStep(t, &service.Step{PIDFile: pidFile}, env)
	worker.Await("TERM")

	env, host := newEnv(t)
	second := proctest.RunStep(t, &service.Step{PIDFile: pidFile}, env)
	eventually(t, "the second step waits", func() bool { return host.Detail() != "" })
	time.Sleep(100 * time.Millisecond) // for a second signal to arrive in
	worker.Finish()

	must(t, errors.Join(first.Wait(), second.Wait()))
	wantSaid(t, worker, "working", "TERM", "finished")
}

func TestAMasterThatDiesOfItsSignalLeavesItsDescendantsToFinish(t *testing.T) {
	t.Parallel()
	for name, body := range map[string]string{
		"a child":                 "(work; say finished) & wait",
		"a grandchild":            "( (work; say finished) & wait) & wait",
		"in a session of its own": `setsid sh -c 'echo working >>said; until [ -e finish ]; do sleep 0.02; done; echo finished >>said' & wait`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			worker, master, pidFile := startWorker(t, body)
			t.Cleanup(worker.Finish)
			step := &service.Step{PIDFile: pidFile}
			env, host := newEnv(t)
			run := proctest.RunStep(t, step, env)
			must(t, master.Wait(t.Context()))
			callOff(t, run)

			run = startAgain(t, step, env, host)
			worker.Finish()

			must(t, run.Wait())
			wantSaid(t, worker, "working", "finished")
		})
	}
}

func TestAForcedStopIsCutOffEvenIfEveryProcessThenExitsCleanly(t *testing.T) {
	t.Parallel()
	worker, _, pidFile := startWorker(t, `trap 'say asked' TERM; (trap 'say dropped; exit' TERM; work) & until wait; do :; done`)
	step := &service.Step{PIDFile: pidFile}
	env, _ := newEnv(t)
	run := proctest.RunStep(t, step, env)
	worker.Await("asked")

	run.TimeUp()

	if err := run.Wait(); !errors.Is(err, drain.ErrCutOff) {
		t.Errorf("Run returned %v", err)
	}
	wantSaid(t, worker, "working", "asked", "dropped")
	if err := step.Run(t.Context(), env); !errors.Is(err, drain.ErrCutOff) {
		t.Errorf("at the next notice Run returned %v", err)
	}
}

func TestAWorkerThatOutlastsCordonHasTheStopPhaseToFinishIn(t *testing.T) {
	t.Parallel()
	worker, _, pidFile := startWorker(t, stubborn)
	step := &service.Step{PIDFile: pidFile, Signal: proc.Term}
	env, host := newEnv(t)
	outlastCordon(t, step, env)
	worker.Await("TERM")

	run := startAgain(t, step, env, host)
	time.Sleep(100 * time.Millisecond) // for a second signal to arrive in
	worker.Finish()

	must(t, run.Wait())
	wantSaid(t, worker, "working", "TERM", "finished")
}

func TestASignalThatCordonWaitedOnInVainIsFollowedByTheUsualOne(t *testing.T) {
	t.Parallel()
	worker, _, pidFile := startWorker(t, "trap 'say TERM; exit' TERM; trap 'say QUIT' QUIT; work")
	step := &service.Step{PIDFile: pidFile, Signal: proc.Signal(syscall.SIGQUIT)}
	env, _ := newEnv(t)
	outlastCordon(t, step, env)
	worker.Await("QUIT")

	if err := step.Run(t.Context(), env); !errors.Is(err, drain.ErrCutOff) {
		t.Errorf("Run returned %v", err)
	}
	wantSaid(t, worker, "working", "QUIT", "TERM")
}

func TestTheQuietSignalGoesOnlyToAProcessThatHandlesIt(t *testing.T) {
	t.Parallel()
	const usr1 = proc.Signal(syscall.SIGUSR1)
	for name, body := range map[string]string{
		"itself":              "trap 'say quiet' USR1; work",
		"behind a wrapper":    "(trap 'say quiet' USR1; work); say over",
		"once it has started": "say working; sleep 0.3; trap 'say quiet' USR1; work",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			worker, id, pidFile := startWorker(t, body)
			step := &service.Step{PIDFile: pidFile, QuietSignal: usr1}
			env, _ := newEnv(t)

			if exited, err := step.Quiet(t.Context(), env); exited || err != nil {
				t.Fatalf("Quiet returned %t, %v", exited, err)
			}

			worker.Await("quiet")
			if !id.Alive() {
				t.Error("the pid file's process has died")
			}
			if err := step.Restore(t.Context(), env); !errors.Is(err, service.ErrNotRestarted) {
				t.Errorf("the restore of a quiet worker returned %v", err)
			}
		})
	}
}

func TestDoctorFindsAQuietSignalThatNobodyHandles(t *testing.T) {
	t.Parallel()
	_, _, pidFile := startWorker(t, "work")
	step := &service.Step{PIDFile: pidFile, QuietSignal: tstp}
	if got := step.Check(t.Context(), nil)[0]; got.Level != finding.Warning || !strings.Contains(got.Message, "SIGTSTP") {
		t.Errorf("Check found %+v", got)
	}
}

func TestALongWaitForAnExitIsAProblemThatPointsToQuietSignal(t *testing.T) {
	service.SetSlowExit(t, 10*time.Millisecond)
	worker, _, pidFile := startWorker(t, "trap '' TSTP; work")
	step := &service.Step{PIDFile: pidFile, Signal: tstp}
	env, host := newEnv(t)

	run := proctest.RunStep(t, step, env)

	eventually(t, "there is a problem", func() bool { return host.Told().Problem != nil })
	if problem, warnings := host.Told().Problem, step.Warnings(); !strings.Contains(problem.Error(), "quiet_signal") || len(warnings) != 1 {
		t.Errorf("the problem is %q, and the warnings %q", problem, warnings)
	}
	worker.Finish()
	must(t, run.Wait())
}
