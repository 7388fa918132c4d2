package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/rig"
)

// A consumeRig is an instance with a daemon and a queue.
type consumeRig struct {
	*rig.Rig
	queue *fake.Queue
}

func newConsumeRig(t *testing.T, queue fake.QueueOptions) consumeRig {
	t.Parallel()
	r := rig.New(t)
	r.Configure("protection: {linger: 50ms}")
	r.StartDaemon()
	return consumeRig{r, r.Cloud.AddQueue(queue)}
}

func (r consumeRig) consume(script string, flags ...string) *rig.Process {
	return r.Start(slices.Concat([]string{"consume", "--queue", r.queue.URL(), "--poll", "1s"}, flags, []string{"--", "sh", "-c", script})...)
}

func (r consumeRig) waitCounts(want fake.QueueCounts) {
	r.Eventually(fmt.Sprintf("the queue has %+v", want), func() bool {
		got := r.queue.Counts()
		if want.Polls == 0 {
			got.Polls = 0
		}
		return got == want
	})
}

// atHookCompletion returns the queue as it was when the hook was completed.
func (r consumeRig) atHookCompletion() func() fake.QueueCounts {
	var counts atomic.Pointer[fake.QueueCounts]
	r.Cloud.Observe(func(e fake.Event) {
		if e.Kind == fake.HookCompleted {
			counts.Store(new(r.queue.Counts()))
		}
	})
	return func() fake.QueueCounts {
		r.Eventually("the hook is completed", func() bool { return counts.Load() != nil })
		return *counts.Load()
	}
}

func TestConsumeHandsAMessageOverAsTextAndDeletesItAfterSuccess(t *testing.T) {
	r := newConsumeRig(t, fake.QueueOptions{})
	body := "$(touch ran) 'größe'\n" + strings.Repeat("x", 200<<10)
	id := r.queue.SendMessage(fake.Message{Body: body, Attributes: map[string]fake.Attribute{
		"trace-id": {DataType: "String", StringValue: "`a` $b"},
		"trace.id": {DataType: "Number", StringValue: "7"},
		"key":      {DataType: "Binary", BinaryValue: []byte{0, 1, 2}},
	}})
	consumer := r.consume("cat >body; env >env; lastcall status >status" + untilTold)
	r.WaitFile("ready")
	handle := r.queue.Messages()[0].Handle
	r.WriteFile("finish", "")
	r.waitCounts(fake.QueueCounts{Deleted: 1})

	if r.ReadFile("body") != body || r.Exists("ran") {
		t.Error("the body did not arrive as it was sent")
	}
	for _, want := range []string{
		"MESSAGE_ID=" + id, "RECEIVE_COUNT=1", "QUEUE_URL=" + r.queue.URL(),
		"ATTRIBUTE_TRACE_ID=`a` $b", "ATTRIBUTE_TRACE_ID_=7", "ATTRIBUTE_KEY=AAEC",
	} {
		if !strings.Contains(r.ReadFile("env"), "LASTCALL_"+want+"\n") {
			t.Errorf("no LASTCALL_%s in:\n%s", want, r.ReadFile("env"))
		}
	}
	if status := r.ReadFile("status"); !strings.Contains(status, id) || !strings.Contains(status, "Protected    yes") {
		t.Errorf("the message was no protected job:\n%s", status)
	}
	if strings.Contains(r.ReadFile("env")+r.ReadFile("status")+consumer.Stderr(), handle) {
		t.Error("the receipt handle got out")
	}
	r.WaitProtected(false) // though a poll is open
}

func TestConsumeReceivesOnlyForFreeSlotsAndOnSIGTERMLetsThemFinish(t *testing.T) {
	r := newConsumeRig(t, fake.QueueOptions{})
	for range 5 {
		r.queue.Send("work")
	}
	consumer := r.consume("echo >>started"+untilTold, "--concurrency", "3")
	r.Eventually("three commands run", func() bool { return len(r.ReadFile("started")) == 3 })
	_ = syscall.Kill(-consumer.PID(), syscall.SIGTERM)
	consumer.WaitOutput("finishing")
	consumer.Signal(syscall.SIGTERM)
	r.WriteFile("finish", "")
	if code, counts := consumer.Wait().Code, r.queue.Counts(); code != 0 || counts != (fake.QueueCounts{Visible: 2, Deleted: 3}) {
		t.Errorf("consume exited %d and left %+v", code, counts)
	}
	if n := r.Count("ReceiveMessage"); n != 1 {
		t.Errorf("%d receives, want 1", n)
	}
}

func TestAFailedMessageWaitsForTheQueuesOwnTimeoutAndTheNextIsServed(t *testing.T) {
	r := newConsumeRig(t, fake.QueueOptions{Visibility: time.Hour})
	r.queue.Send("exit 3")
	r.queue.SendMessage(fake.Message{Body: "true", Attributes: map[string]fake.Attribute{
		"huge": {DataType: "String", StringValue: strings.Repeat("x", 200<<10)},
	}})
	r.queue.Send("true")
	consumer := r.consume("sh")
	r.waitCounts(fake.QueueCounts{InFlight: 2, Deleted: 1})
	for _, m := range r.queue.Messages() {
		if left := time.Until(m.VisibleAt); left < 55*time.Minute || left > time.Hour {
			t.Errorf("%q is hidden for %s, want an hour", m.Body, left)
		}
	}
	consumer.WaitOutput("its command exited 3")
	consumer.WaitOutput("attributes do not fit")
}

func TestAFIFOGroupStaysInOrderAfterAFailure(t *testing.T) {
	r := newConsumeRig(t, fake.QueueOptions{Name: "jobs.fifo", Visibility: time.Second})
	for _, body := range []string{"1", "2", "3", "4"} {
		r.queue.SendMessage(fake.Message{Body: body, Group: "a"})
		r.queue.SendMessage(fake.Message{Body: body, Group: "b"})
	}
	r.consume(`try=$LASTCALL_MESSAGE_GROUP_ID$(cat).$LASTCALL_RECEIVE_COUNT; printf '%s ' $try >>$LASTCALL_MESSAGE_GROUP_ID; [ $try != a2.1 ]`,
		"--concurrency", "4")
	r.waitCounts(fake.QueueCounts{Deleted: 8})
	if got := r.ReadFile("a") + r.ReadFile("b"); got != "a1.1 a2.1 a2.2 a3.1 a4.1 b1.1 b2.1 b3.1 b4.1 " {
		t.Errorf("the order was %s", got)
	}
}

func TestAStoppedCommandsMessageGoesBackEvenAfterExit0AndConsumingResumes(t *testing.T) {
	r := newConsumeRig(t, fake.QueueOptions{})
	r.queue.Send("work")
	consumer := r.consume("trap 'echo checkpoint' USR1; trap 'exit 0' TERM"+untilTold, "--notice-signal", "USR1")
	r.WaitFile("ready")
	r.MustRun("drain", "--within", "2s", "--wait")
	r.waitCounts(fake.QueueCounts{Visible: 1})
	consumer.WaitOutput("checkpoint")
	consumer.WaitOutput("not receiving")
	if n := r.Count("ReceiveMessage"); n != 1 {
		t.Errorf("%d receives, want 1", n)
	}

	r.WriteFile("finish", "")
	r.MustRun("resume")
	r.waitCounts(fake.QueueCounts{Deleted: 1})
}

func TestTheHookWaitsForAnOpenPollAndForTheReturnOfWhatItBrings(t *testing.T) {
	r := newConsumeRig(t, fake.QueueOptions{})
	queueThen := r.atHookCompletion()
	r.consume("touch ran", "--poll", "20s")
	r.waitCounts(fake.QueueCounts{Polls: 1})
	r.Cloud.Inject(fake.Fault{On: "ChangeMessageVisibility", Kind: fake.Delay, Delay: 300 * time.Millisecond})
	r.ScaleIn()
	r.WaitState(api.Draining)
	r.queue.Send("late")
	if counts := queueThen(); counts != (fake.QueueCounts{Visible: 1}) || r.Exists("ran") {
		t.Errorf("the hook was completed with %+v; the command ran: %t", counts, r.Exists("ran"))
	}
}

func TestTheHookWaitsForTheDeleteOfAFinishedMessage(t *testing.T) {
	r := newConsumeRig(t, fake.QueueOptions{})
	queueThen := r.atHookCompletion()
	r.Cloud.Inject(fake.Fault{On: "DeleteMessage", Kind: fake.ServerError, Times: 3})
	r.queue.Send("work")
	r.consume(untilTold)
	r.WaitFile("ready")
	r.ForceTerminate()
	r.WaitState(api.Draining)
	r.WriteFile("finish", "")
	if counts := queueThen(); counts != (fake.QueueCounts{Deleted: 1}) {
		t.Errorf("the hook was completed with %+v", counts)
	}
}

func TestACrashOfTheDaemonCostsNoMessageATry(t *testing.T) {
	r := newConsumeRig(t, fake.QueueOptions{})
	r.consume("printf $LASTCALL_RECEIVE_COUNT >>tries", "--poll", "20s")
	r.waitCounts(fake.QueueCounts{Polls: 1})
	r.KillDaemon()
	r.queue.Send("to the open poll")
	r.waitCounts(fake.QueueCounts{InFlight: 1})
	r.queue.Send("to a later one")
	r.StartDaemon()
	r.waitCounts(fake.QueueCounts{Deleted: 2})
	if tries := r.ReadFile("tries"); tries != "11" {
		t.Errorf("the tries were %q", tries)
	}
}

func TestConsumeStopsReceivingWhileProtectionFailsAndThenGoesOn(t *testing.T) {
	t.Parallel()
	base := rig.New(t)
	base.Configure("protection: {timeout: 300ms}")
	base.StartDaemon()
	r := consumeRig{base, base.Cloud.AddQueue(fake.QueueOptions{})}
	mend := r.Cloud.Inject(fake.Fault{On: "SetInstanceProtection", Kind: fake.ServerError})
	r.queue.Send("work")
	consumer := r.consume("echo $LASTCALL_RECEIVE_COUNT >try")
	consumer.WaitOutput("not receiving")
	if m := r.queue.Messages()[0]; m.InFlight || m.Receives != 1 || r.Exists("try") {
		t.Errorf("the refused message is %+v", m)
	}
	mend()
	r.waitCounts(fake.QueueCounts{Deleted: 1})
}

func TestKillingConsumeKillsItsCommandsAndHidesNoMessageForLong(t *testing.T) {
	r := newConsumeRig(t, fake.QueueOptions{Visibility: 12 * time.Hour})
	r.queue.Send("work")
	consumer := r.consume(family)
	alive := familyOf(t, r.Rig)
	consumer.Kill()
	r.Eventually("no process is left", func() bool { return alive() == 0 })
	if left := time.Until(r.queue.Messages()[0].VisibleAt); left > time.Minute {
		t.Errorf("the message is hidden for %s", left)
	}
}

func TestConsumeEndsWithItsMessageReturnedWhenItsCommandVanishes(t *testing.T) {
	r := newConsumeRig(t, fake.QueueOptions{})
	if err := syscall.Symlink("/bin/true", r.Path("work")); err != nil {
		t.Fatal(err)
	}
	consumer := r.Start("consume", "--queue", r.queue.URL(), "--", "./work")
	r.waitCounts(fake.QueueCounts{Polls: 1})
	_ = syscall.Unlink(r.Path("work"))
	r.queue.Send("work")
	if code, m := consumer.Wait().Code, r.queue.Messages()[0]; code != 127 || m.InFlight || m.Receives != 1 {
		t.Errorf("consume exited %d and left %+v", code, m)
	}
}

func TestConsumeRidesOutFaultsOfSQSAndLogsThemOnce(t *testing.T) {
	r := newConsumeRig(t, fake.QueueOptions{})
	r.Cloud.Inject(fake.Fault{On: "ReceiveMessage", Kind: fake.Throttle, Times: 3})
	r.queue.Send("work")
	consumer := r.consume("true")
	r.waitCounts(fake.QueueCounts{Deleted: 1})
	if log := consumer.Stderr(); strings.Count(log, "SQS is failing") != 1 || strings.Count(log, "SQS answers again") != 1 {
		t.Errorf("the log is:\n%s", log)
	}
}

func TestConsumeNamesAFaultInItsSetUp(t *testing.T) {
	r := newConsumeRig(t, fake.QueueOptions{})
	r.Cloud.Inject(fake.Fault{On: "ReceiveMessage", Kind: fake.Deny})
	for url, want := range map[string]string{r.queue.URL() + "-typo": "there is no queue", r.queue.URL(): "allow sqs:ReceiveMessage"} {
		if result := r.Run("consume", "--queue", url, "--", "true"); result.Code != 1 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%s: got %+v, want %q", url, result, want)
		}
	}
}

// By default, systemd stops a unit by signalling each of its processes, one after the other.
func TestStoppingConsumesWholeUnitDeletesNoUnfinishedMessage(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		for _, order := range []string{
			"consume keeper command", "consume command keeper", "keeper consume command",
			"keeper command consume", "command consume keeper", "command keeper consume",
		} {
			t.Run(fmt.Sprint(sig, ": ", order), func(t *testing.T) {
				r := newConsumeRig(t, fake.QueueOptions{})
				r.queue.Send("work")
				c := r.consume(`[ -e ready ] && exit 1; trap 'kill -9 $!; exit 0' TERM INT; echo $PPID >keeper; echo $$ >command; sleep 30 & touch ready; wait`)
				r.WaitFile("ready")
				pids := map[string]int{"consume": c.PID()}
				for _, name := range []string{"keeper", "command"} {
					pids[name], _ = strconv.Atoi(strings.TrimSpace(r.ReadFile(name)))
				}
				for name := range strings.FieldsSeq(order) {
					_ = syscall.Kill(pids[name], sig)
					time.Sleep(5 * time.Millisecond) // as in a unit with many processes
				}
				if c.Wait(); r.queue.Counts().Deleted != 0 {
					t.Errorf("the queue has %+v, want the message kept", r.queue.Counts())
				}
				c.WaitOutput("its command was told to end")
			})
		}
	}
}
