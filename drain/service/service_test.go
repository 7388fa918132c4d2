package service_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/draintest"
	"github.com/lastcalld/lastcall/drain/finding"
	"github.com/lastcalld/lastcall/drain/service"
	"github.com/lastcalld/lastcall/internal/proc"
	"github.com/lastcalld/lastcall/test/proctest"
)

// Units need a real systemd, and are tested in test/system.

// stubborn says which signals it gets, and works on.
const stubborn = "trap 'say TERM' TERM; trap 'say QUIT' QUIT; work; say finished"

func newEnv(t *testing.T) (*drain.Env, *draintest.Host) {
	return draintest.NewEnv(t, cloud.Instance{}, aws.Config{})
}

func startWorker(t *testing.T, body string) (worker *proctest.Script, id proc.ID, pidFile string) {
	worker = proctest.New(t, body)
	id = worker.Start().Leader
	return worker, id, worker.PIDFile(id)
}

func wantSaid(t *testing.T, worker *proctest.Script, want ...string) {
	t.Helper()
	if got := worker.Said(); !slices.Equal(got, want) {
		t.Errorf("the worker said %q, want %q", got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheStepEndsOnlyWithTheProcess(t *testing.T) {
	t.Parallel()
	worker, id, pidFile := startWorker(t, stubborn)
	env, host := newEnv(t)

	run := proctest.RunStep(t, &service.Step{PIDFile: pidFile}, env)
	worker.Await("TERM")
	worker.Finish()

	must(t, run.Wait())
	wantSaid(t, worker, "working", "TERM", "finished")
	if id.Alive() || host.Detail() != "stopped process "+strconv.Itoa(id.PID) || !slices.Contains(host.Told().StoppedPIDs, id.PID) {
		t.Errorf("alive: %t, detail: %q, told: %+v", id.Alive(), host.Detail(), host.Told())
	}
}

func TestAProcessGetsItsSignalThenSIGTERMThenSIGKILL(t *testing.T) {
	t.Parallel()
	worker, id, pidFile := startWorker(t, stubborn)
	env, _ := newEnv(t)

	run := proctest.RunStep(t, &service.Step{PIDFile: pidFile, Signal: proc.Signal(syscall.SIGQUIT)}, env)
	worker.Await("QUIT")
	run.TimeUp()
	worker.Await("TERM")
	run.Kill()

	if err := run.Wait(); !errors.Is(err, drain.ErrCutOff) || !strings.Contains(err.Error(), "was killed") {
		t.Errorf("Run returned %v", err)
	}
	must(t, id.Wait(t.Context()))
	wantSaid(t, worker, "working", "QUIT", "TERM")
}

func TestARestoreIsNotDoneUntilSomebodyHasStartedTheProcess(t *testing.T) {
	t.Parallel()
	worker, id, pidFile := startWorker(t, stubborn)
	step := &service.Step{PIDFile: pidFile}
	env, _ := newEnv(t)
	wantFailure := func(text string) {
		t.Helper()
		if err := step.Restore(t.Context(), env); !errors.Is(err, service.ErrNotRestarted) || !strings.Contains(err.Error(), text) {
			t.Errorf("Restore returned %v, want %q in it", err, text)
		}
	}
	run := proctest.RunStep(t, step, env)
	worker.Await("TERM")
	run.CallOff()
	if err := run.Wait(); !errors.Is(err, drain.ErrCalledOff) {
		t.Fatalf("Run returned %v", err)
	}
	wantFailure("was told to finish")

	worker.Finish()
	must(t, id.Wait(t.Context()))
	wantFailure("names no running process")

	_, successor, _ := startWorker(t, "work")
	worker.PIDFile(successor)
	must(t, step.Restore(t.Context(), env))
}

func TestAPIDFileIsTrustedNoFurtherThanItsOwner(t *testing.T) {
	t.Parallel()
	const stranger = 54321
	write := func(text string) func(string) error {
		return func(path string) error { return os.WriteFile(path, []byte(text), 0o644) }
	}
	link := func(path string) error {
		return errors.Join(os.Rename(path, path+".real"), os.Symlink("pid.real", path))
	}
	for name, c := range map[string]struct {
		change    func(path string) error
		level     finding.Level
		text      string
		needsRoot bool
	}{
		"a link of one's own": {change: link, level: finding.OK, text: "process"},
		"missing":             {change: os.Remove, level: finding.Warning, text: "there is no"},
		"empty":               {change: write("\n"), level: finding.Warning, text: "is empty"},
		"exited":              {change: write("4194305"), level: finding.Warning, text: "has exited"},
		"older than its process": {level: finding.Warning, text: "has exited", change: func(path string) error {
			return os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour))
		}},
		"words":       {change: write("hunter2"), level: finding.Failure, text: "does not start with a process id"},
		"zero":        {change: write("0"), level: finding.Failure, text: "does not start with a process id"},
		"the daemon":  {change: write(strconv.Itoa(os.Getpid())), level: finding.Failure, text: "lastcall itself"},
		"open to all": {change: func(path string) error { return os.Chmod(path, 0o666) }, level: finding.Failure, text: "chmod go-w"},
		"a hard link": {change: func(path string) error { return os.Link(path, path+".2") }, level: finding.Failure, text: "hard link"},
		"a FIFO": {level: finding.Failure, text: "not a regular file", change: func(path string) error {
			return errors.Join(os.Remove(path), syscall.Mkfifo(path, 0o644))
		}},
		"a loop of links": {level: finding.Failure, text: "too many levels", change: func(path string) error {
			return errors.Join(os.Remove(path), os.Symlink(path, path))
		}},
		"another user's": {needsRoot: true, level: finding.Failure, text: "may not signal", change: func(path string) error {
			return os.Chown(path, stranger, stranger)
		}},
		"another user's link": {needsRoot: true, level: finding.Failure, text: "may not signal", change: func(path string) error {
			return errors.Join(link(path), os.Lchown(path, stranger, stranger))
		}},
		"another user's link to its folder": {needsRoot: true, level: finding.Failure, text: "may not signal", change: func(path string) error {
			folder := filepath.Join(filepath.Dir(path), "folder")
			return errors.Join(os.Rename(path, path+".real"), os.Symlink(".", folder),
				os.Lchown(folder, stranger, stranger), os.Symlink("folder/pid.real", path))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if c.needsRoot && os.Getuid() != 0 {
				t.Skip("only root can give a file away")
			}
			worker, _, pidFile := startWorker(t, "work; say finished")
			must(t, c.change(pidFile))
			step := &service.Step{PIDFile: pidFile}
			env, _ := newEnv(t)

			if got := step.Check(t.Context(), env)[0]; got.Level != c.level || !strings.Contains(got.Message, c.text) {
				t.Fatalf("Check found %+v", got)
			}
			if err := step.Run(t.Context(), env); (err != nil) != (c.level == finding.Failure) {
				t.Errorf("Run returned %v", err)
			}
			if c.level != finding.OK {
				worker.Finish()
				worker.Await("finished")
			}
		})
	}
}

func TestInitIsNeverTheWorkload(t *testing.T) {
	step := &service.Step{PIDFile: proctest.New(t, "").Write("pid", "1\n")}
	if got := step.Check(t.Context(), nil)[0]; got.Level != finding.Failure || !strings.Contains(got.Message, "inside a container") {
		t.Errorf("Check found %+v", got)
	}
}

func TestBadOptionsNameTheirKey(t *testing.T) {
	for want, step := range map[string]service.Step{
		"unit: name the":                       {},
		"pid_file: give unit or":               {Units: []string{"worker"}, PIDFile: "/run/worker.pid"},
		`pid_file: "worker.pid" is`:            {PIDFile: "worker.pid"},
		"unit: lastcall.service runs":          {Units: []string{"lastcall"}},
		"unit: lastcall-shutdown.service runs": {Units: []string{"worker", "*-shutdown"}},
		"unit: worker@.service is a":           {Units: []string{"worker@"}},
		"signal: there is no signal 99":        {PIDFile: "/pid", Signal: 99},
		"quiet_signal: no program can":         {PIDFile: "/pid", QuietSignal: proc.Kill},
		"quiet_signal: it is the same":         {PIDFile: "/pid", Signal: tstp, QuietSignal: tstp},
	} {
		if err := step.Validate(); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%+v gave %v, want %q", step, err, want)
		}
	}
}
