package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/rig"
)

func (r consumeRig) send(n int, body string) {
	for range n {
		r.queue.Send(body)
	}
}

// drainedJobs waits for the drain's end, and returns what its report says of jobs.
func (r consumeRig) drainedJobs(t *testing.T) api.JobsReport {
	t.Helper()
	r.WaitState(api.Drained)
	report, err := r.API.Report(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return report.Jobs
}

// consumerProblem returns the message of the problem "consumer", if there is one.
func consumerProblem(s api.Status) string {
	if n := slices.IndexFunc(s.Problems, func(p api.Problem) bool { return p.Code == "consumer" }); n >= 0 {
		return s.Problems[n].Message
	}
	return ""
}

func TestExit75AfterANoticeHandsTheMessageBackAtOnce(t *testing.T) {
	r := newConsumeRig(t, fake.QueueOptions{Visibility: time.Hour})
	r.queue.Send("work")
	r.consume(`touch ready; until [ -e "$LASTCALL_NOTICE_FILE" ]; do sleep 0.02; done; exit 75`,
		"--concurrency", "2", "--poll", "20s") // the free slot's poll takes it again, and gives it back again
	r.WaitFile("ready")
	r.Interrupt(fake.SpotTerminate, fake.SpotWarning)
	jobs := r.drainedJobs(t)
	if counts := r.queue.Counts(); counts != (fake.QueueCounts{Visible: 1}) || jobs.HandedBack != 1 || jobs.MessagesReturned != 1 || jobs.Finished != 0 {
		t.Errorf("the queue has %+v, and the report says %#v", counts, jobs)
	}
}

func TestExit75WithoutANoticeIsAFailure(t *testing.T) {
	r := newConsumeRig(t, fake.QueueOptions{Visibility: time.Hour})
	r.queue.Send("work")
	r.consume("exit 75")
	r.Eventually("the message waits for the queue's timeout", func() bool { return time.Until(r.queue.Messages()[0].VisibleAt) > 55*time.Minute })
}

func TestExit0AfterANoticeSignalDeletesOnlyIfTheSignalDoesNotMeanEnd(t *testing.T) {
	for sig, want := range map[string]fake.QueueCounts{"TERM": {Visible: 1}, "INT": {Visible: 1}, "QUIT": {Visible: 1}, "USR1": {Deleted: 1}} {
		t.Run(sig, func(t *testing.T) {
			r := newConsumeRig(t, fake.QueueOptions{})
			r.queue.Send("work")
			r.consume("trap 'exit 0' "+sig+untilTold, "--notice-signal", sig)
			r.WaitFile("ready")
			r.MustRun("drain", "--wait")
			if counts := r.queue.Counts(); counts != want {
				t.Errorf("the queue has %+v, want %+v", counts, want)
			}
		})
	}
}

func TestSIGHUPAndSIGQUITLetConsumesJobFinish(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGHUP, syscall.SIGQUIT} {
		t.Run(sig.String(), func(t *testing.T) {
			r := newConsumeRig(t, fake.QueueOptions{})
			r.send(2, "work")
			consumer := r.consume(untilTold)
			r.WaitFile("ready")
			consumer.Signal(sig)
			consumer.WaitOutput("finishing")
			consumer.Signal(sig)
			r.WriteFile("finish", "")
			if code, counts := consumer.Wait().Code, r.queue.Counts(); code != 0 || counts != (fake.QueueCounts{Visible: 1, Deleted: 1}) {
				t.Errorf("consume exited %d and left %+v", code, counts)
			}
		})
	}
}

func TestABrokenHostDoesNotDeadLetterItsQueue(t *testing.T) {
	for name, c := range map[string]struct {
		script      string
		concurrency int
	}{"exit 1": {"exit 1", 1}, "a crash": {"kill -SEGV $$", 1}, "many at once": {"no-such-program", 8}} {
		t.Run(name, func(t *testing.T) {
			r := newConsumeRig(t, fake.QueueOptions{Name: "dead"})
			dead := r.queue
			r.queue = r.Cloud.AddQueue(fake.QueueOptions{Visibility: time.Second, MaxReceives: 3, DeadLetter: dead})
			r.send(1000, "work")
			r.consume(c.script, "--concurrency", fmt.Sprint(c.concurrency))
			r.WaitStatus("there is a problem", func(s api.Status) bool { return strings.Contains(consumerProblem(s), "its command exited") })
			r.waitCounts(fake.QueueCounts{Visible: 1000})
			tries := 0
			for _, m := range r.queue.Messages() {
				tries += m.Receives
			}
			if tries > 5+2*c.concurrency {
				t.Errorf("%d tries were used up", tries)
			}
		})
	}
}

func TestOneSuccessEndsTheSlowDownAndItsProblem(t *testing.T) {
	r := newConsumeRig(t, fake.QueueOptions{Visibility: time.Hour})
	r.queue.Send(untilTold)
	r.send(5, "exit 1")
	r.consume("sh", "--concurrency", "2")
	r.WaitStatus("there is a problem", func(s api.Status) bool { return consumerProblem(s) != "" })
	r.send(3, "true")
	r.WriteFile("finish", "")
	r.waitCounts(fake.QueueCounts{InFlight: 5, Deleted: 4})
	r.WaitStatus("the problem is over", func(s api.Status) bool { return consumerProblem(s) == "" })
}

func TestTheReportCountsAMessageThatWentBackUnstarted(t *testing.T) {
	r := newConsumeRig(t, fake.QueueOptions{})
	r.consume("true", "--poll", "20s")
	r.waitCounts(fake.QueueCounts{Polls: 1})
	r.MustRun("drain")
	r.queue.Send("late")
	if jobs := r.drainedJobs(t); jobs.MessagesReturned != 1 || jobs.Finished != 0 {
		t.Errorf("the report says %#v", jobs)
	}
}

func TestStoppedCommandsMessagesGoBackInBatches(t *testing.T) {
	const n = 40
	r := newConsumeRig(t, fake.QueueOptions{})
	r.send(n, "work")
	r.consume("echo >>started; exec sleep 60", "--concurrency", fmt.Sprint(n))
	r.Eventually("all run", func() bool { return len(r.ReadFile("started")) == n })
	r.MustRun("drain", "--within", "3s", "--wait")
	r.waitCounts(fake.QueueCounts{Visible: n})
	if calls := r.Count("ChangeMessageVisibility"); calls >= n {
		t.Errorf("%d calls for %d messages", calls, n)
	}
}

// consumeUnderLimit runs consume with 1,000 slots after a shell command that leaves room
// for far fewer, and wants every message done at its first try.
func (r consumeRig) consumeUnderLimit(t *testing.T, limit string, worker ...string) {
	t.Helper()
	const n = 100
	r.send(n, "work")
	r.StartCommand(exec.Command("sh", slices.Concat([]string{
		"-ec", limit + `; exec "$0" "$@"`, rig.Binary(t), "consume", "--queue", r.queue.URL(), "--concurrency", "1000",
	}, worker)...))
	r.waitCounts(fake.QueueCounts{Deleted: n})
	if returns := r.Count("ChangeMessageVisibility"); returns != 0 {
		t.Errorf("messages were returned in %d calls", returns)
	}
}

func TestAtALimitOnFilesConsumeTakesLessAndLosesNothing(t *testing.T) {
	newConsumeRig(t, fake.QueueOptions{}).consumeUnderLimit(t, "ulimit -n 150", "--", "sleep", "0.3")
}

// limitTasks makes a cgroup with this limit, as systemd does for TasksMax.
func limitTasks(t *testing.T, limit int) (cgroup string) {
	t.Helper()
	for _, root := range []string{"/sys/fs/cgroup/pids", "/sys/fs/cgroup"} {
		dir, err := os.MkdirTemp(root, "lastcall-test")
		if err != nil {
			continue
		}
		t.Cleanup(func() {
			for began := time.Now(); os.Remove(dir) != nil && time.Since(began) < rig.Patience; {
				time.Sleep(10 * time.Millisecond)
			}
		})
		if file, err := os.OpenFile(dir+"/pids.max", os.O_WRONLY, 0); err == nil {
			_, err = fmt.Fprint(file, limit)
			if errors.Join(err, file.Close()) == nil {
				return dir
			}
		}
	}
	t.Skip("a limit on tasks needs root and the pids controller")
	return ""
}

func TestAtALimitOnTasksConsumeTakesLessAndLosesNothing(t *testing.T) {
	r := newConsumeRig(t, fake.QueueOptions{})
	r.consumeUnderLimit(t, "echo $$ >"+limitTasks(t, 250)+"/cgroup.procs", "--", "sh", "-ec", "sleep 0.3 | cat | cat")
}

func TestAtTheDaemonsLimitOnFilesConsumeLosesNothing(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.StartDaemonAs(r.DaemonCommand("ulimit -n 128"))
	consumeRig{r, r.Cloud.AddQueue(fake.QueueOptions{})}.consumeUnderLimit(t, "true", "--", "sleep", "1")
}
