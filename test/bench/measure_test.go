//go:build bench

package bench

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/test/rig"
)

// Samples are the results of repeated trials.
type samples []float64

func (s *samples) add(took time.Duration) { *s = append(*s, took.Seconds()) }

// quantile uses the nearest rank.
func (s samples) quantile(q float64) float64 {
	return slices.Sorted(slices.Values(s))[int(math.Ceil(q*float64(len(s))))-1]
}

func (s samples) median() float64 { return s.quantile(0.5) }

func unlessShort[T any](full, short T) T {
	if testing.Short() {
		return short
	}
	return full
}

func timed(work func()) time.Duration {
	began := time.Now()
	work()
	return time.Since(began)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// await is rig.Eventually for what can take minutes.
func await(t *testing.T, what string, every time.Duration, holds func() bool) {
	t.Helper()
	for began := time.Now(); !holds(); time.Sleep(every) {
		if time.Since(began) > 5*time.Minute {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

func command(argv []string) *exec.Cmd { return exec.Command(argv[0], argv[1:]...) }

// execute runs a command that has to succeed, and returns the CPU time of all its processes.
func execute(t *testing.T, r *rig.Rig, argv ...string) (cpu time.Duration) {
	t.Helper()
	cmd := command(argv)
	p := r.StartCommand(cmd)
	await(t, "it ends", 2*time.Millisecond, p.Exited)
	if result := p.Wait(); result.Code != 0 {
		t.Fatalf("%s exited with %d", cmd, result.Code)
	}
	return cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
}

// cpuTime reads a running process's CPU clock, whose id is that of clock_getcpuclockid(3).
func cpuTime(t *testing.T, p *rig.Process) time.Duration {
	t.Helper()
	var now unix.Timespec
	must(t, unix.ClockGettime(int32(^p.PID()<<3|2), &now))
	return time.Duration(now.Nano())
}

// memory returns a field of a running process's status, such as VmRSS, in bytes.
func memory(t *testing.T, p *rig.Process, field string) float64 {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	must(t, err)
	_, value, _ := strings.Cut(string(status), field+":")
	var kibibytes float64
	_, err = fmt.Sscan(value, &kibibytes)
	must(t, err)
	return kibibytes * 1024
}

// serve starts the daemon with default settings and these steps, and waits until it serves.
func serve(r *rig.Rig, steps ...string) *rig.Rig {
	r.WriteFile("config.yaml", stepsConfig(steps))
	r.StartDaemon()
	r.WaitState(api.Serving)
	return r
}

func stepsConfig(steps []string) string { return "steps: [" + strings.Join(steps, ",\n  ") + "]\n" }

func startJob(t *testing.T, r *rig.Rig, id string) {
	t.Helper()
	grant, err := r.API.StartJob(t.Context(), id, api.JobRequest{TTL: api.Duration(time.Hour)})
	if err != nil || !grant.Protected {
		t.Fatalf("job %s was not granted as protected: %v", id, err)
	}
}

// holdJobs starts jobs that each keep a connection, until release is called.
func holdJobs(t *testing.T, r *rig.Rig, n int) (release func()) {
	t.Helper()
	streams := make([]*api.Stream, n)
	for i := range streams {
		var err error
		_, streams[i], err = r.API.Hold(t.Context(), fmt.Sprint("held-", i), api.JobRequest{})
		must(t, err)
	}
	return func() {
		for _, stream := range streams {
			stream.Close()
		}
	}
}

func startDrain(t *testing.T, r *rig.Rig) {
	t.Helper()
	_, err := r.API.Drain(t.Context(), api.DrainRequest{})
	must(t, err)
}

// untilDrained returns the time from trigger to the end of a drain whose steps all worked.
func untilDrained(t *testing.T, r *rig.Rig, trigger func()) time.Duration {
	t.Helper()
	began := time.Now()
	trigger()
	var report api.Report
	await(t, "the drain ends", 50*time.Millisecond, func() bool {
		report, _ = r.API.Report(t.Context())
		return !report.Ended.IsZero()
	})
	for _, step := range report.Steps {
		if step.Status != api.StepDone {
			t.Fatalf("step %s is %s: %s %s", step.Name, step.Status, step.Detail, step.Error)
		}
	}
	return report.Ended.Sub(began)
}
