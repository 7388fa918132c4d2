//go:build bench

package bench

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/rig"
)

const (
	sqsDelay    = 10 * time.Millisecond
	sqsConsumer = "sqs-consumer"
)

// A consumer posts a queue's messages to a worker, 50 at once.
type consumer struct {
	name  string
	start func(r *rig.Rig, queueURL, workerURL string) *rig.Process
}

func (c consumer) String() string { return c.name }

// consumers returns lastcall, and then its peer if Node can find it through NODE_PATH.
func consumers(t *testing.T) []consumer {
	all := []consumer{{"lastcall", func(r *rig.Rig, queueURL, workerURL string) *rig.Process {
		return serve(r).Start("consume", "--queue", queueURL, "--concurrency", "50", "--http", workerURL)
	}}}
	if err := exec.Command("node", "-e", "require.resolve('sqs-consumer')").Run(); err != nil {
		t.Logf("node does not find %s, which is left out", sqsConsumer)
		return all
	}
	program, err := filepath.Abs("testdata/sqs-consumer.cjs")
	must(t, err)
	return append(all, consumer{sqsConsumer, func(r *rig.Rig, queueURL, workerURL string) *rig.Process {
		r.Env = append(r.Env, "NODE_PATH="+os.Getenv("NODE_PATH"))
		return withKeys(r).StartCommand(exec.Command(locate(t, "node"), program, r.Endpoint, queueURL, workerURL))
	}})
}

// A consumption is what it took to empty a queue.
type consumption struct{ perSecond, callsEach, cpuEach, peakRSS float64 }

func measureConsume(t *testing.T) {
	tools := consumers(t)
	trials := func(n, size int) (median func(figure func(consumption) float64) func(tool int) float64) {
		results := make([][]consumption, len(tools))
		for range unlessShort(3, 1) {
			for i, tool := range tools {
				results[i] = append(results[i], consumeWarm(t, tool, n, size))
			}
		}
		return func(figure func(consumption) float64) func(int) float64 {
			return func(tool int) float64 {
				var all samples
				for _, result := range results[tool] {
					all = append(all, figure(result))
				}
				return all.median()
			}
		}
	}
	rate, rss := func(c consumption) float64 { return c.perSecond }, func(c consumption) float64 { return c.peakRSS }
	small, large := trials(unlessShort(20_000, 10_000), 200), trials(300, 1<<20)
	record(
		compare(row{measure: "`consume --http`, 50 at once, messages a second", unit: throughput, lead: lead{sqsConsumer, 2}}, tools, small(rate)),
		compare(row{measure: "The same, peak RSS", unit: mebibytes, lead: lead{sqsConsumer, 3}}, tools, small(rss)),
		compare(row{measure: "The same, CPU a message", unit: milliseconds}, tools, small(func(c consumption) float64 { return c.cpuEach })),
		compare(row{measure: "The same, SQS calls a message", unit: count, atMost: new(0.25)}, tools, small(func(c consumption) float64 { return c.callsEach })),
		compare(row{measure: "The same with bodies of 1 MiB, messages a second", unit: throughput}, tools, large(rate)),
		compare(row{measure: "The same, peak RSS", unit: mebibytes}, tools, large(rss)),
	)

	r := serve(rig.New(t))
	commands := emptyQueue(t, r, 3000, 200, func(queueURL string) *rig.Process {
		return r.Start("consume", "--queue", queueURL, "--concurrency", "50", "--", "true")
	})
	record(
		row{measure: "`consume -- true`, 50 at once, messages a second", unit: throughput, ours: commands.perSecond},
		row{measure: "The same, SQS calls a message", unit: count, ours: commands.callsEach},
	)
}

// consumeWarm has a consumer post n messages to a worker that answers at once.
func consumeWarm(t *testing.T, tool consumer, n, size int) consumption {
	var arrived atomic.Int64
	worker := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		read, _ := io.Copy(io.Discard, req.Body)
		arrived.Add(read)
	}))
	defer worker.Close()
	r := rig.New(t)
	result := emptyQueue(t, r, n, size, func(queueURL string) *rig.Process { return tool.start(r, queueURL, worker.URL) })
	if arrived.Load() != int64(n*size) {
		t.Fatalf("%s posted %d bytes of %d", tool, arrived.Load(), n*size)
	}
	return result
}

// emptyQueue times n messages from the first receive to the last delete. The CPU time is
// that of the consumer's own process and the daemon.
func emptyQueue(t *testing.T, r *rig.Rig, n, size int, start func(queueURL string) *rig.Process) consumption {
	queue, body := r.Cloud.AddQueue(fake.QueueOptions{}), strings.Repeat("x", size)
	for range n {
		queue.Send(body)
	}
	r.Cloud.Inject(fake.Fault{On: "sqs", Kind: fake.DelayAnswer, Delay: sqsDelay})
	running := []*rig.Process{start(queue.URL())}
	if r.Daemon != nil {
		running = append(running, r.Daemon)
	}
	cpu := func() (sum time.Duration) {
		for _, p := range running {
			sum += cpuTime(t, p)
		}
		return sum
	}
	await(t, "the first receive", time.Millisecond, func() bool { return r.Count("ReceiveMessage") > 0 || running[0].Exited() })
	cpuBefore := cpu()
	took := timed(func() {
		await(t, "the queue is empty", 10*time.Millisecond, func() bool { return queue.Counts().Deleted == n || running[0].Exited() })
	})
	result := consumption{
		perSecond: float64(n) / took.Seconds(), callsEach: float64(r.Count("sqs")) / float64(n),
		cpuEach: (cpu() - cpuBefore).Seconds() / float64(n), peakRSS: memory(t, running[0], "VmHWM"),
	}
	for _, p := range running {
		p.Kill()
	}
	return result
}

// measureStop drains 1,000 commands, each of which notes that it was told and exits.
func measureStop(t *testing.T) {
	const n = 1000
	r := serve(rig.New(t))
	queue := r.Cloud.AddQueue(fake.QueueOptions{})
	for range n {
		queue.Send("work")
	}
	r.Cloud.Inject(fake.Fault{On: "sqs", Kind: fake.DelayAnswer, Delay: sqsDelay})
	must(t, unix.Mkfifo(r.Path("never"), 0o600))
	before := tasks(t)
	r.Start("consume", "--queue", queue.URL(), "--concurrency", fmt.Sprint(n), "--",
		"sh", "-c", `trap 'echo >>told; exit 0' TERM; echo >>started; read -r _ <>never`)
	await(t, "all commands run", 50*time.Millisecond, func() bool { return len(r.ReadFile("started")) == n })
	tasksEach := float64(tasks(t)-before-n) / n

	_, err := r.API.Drain(t.Context(), api.DrainRequest{Within: api.Duration(time.Minute)})
	must(t, err)
	// A job of our own hears the stop when the others do.
	_, witness, err := r.API.Hold(t.Context(), "witness", api.JobRequest{Assigned: true})
	for event := (api.Event{}); event.Type != api.EventStop; event, err = witness.Next() {
		must(t, err)
	}
	told := timed(func() {
		await(t, "all commands are told", 5*time.Millisecond, func() bool { return len(r.ReadFile("told")) == n })
	})
	back := timed(func() {
		await(t, "all messages are back", 5*time.Millisecond, func() bool { return queue.Counts().Visible == n })
	})
	record(
		row{measure: "`consume`, 1,000 commands: from the stop until all are told", unit: seconds, ours: told.Seconds(), atMost: new(2.0)},
		row{measure: "From then until all messages are back", unit: seconds, ours: back.Seconds(), atMost: new(5.0)},
		row{measure: "Tasks that a job costs besides its own", unit: count, ours: tasksEach, atMost: new(4.0)},
	)
}

// tasks counts the processes and threads of the whole machine.
func tasks(t *testing.T) int {
	var info unix.Sysinfo_t
	must(t, unix.Sysinfo(&info))
	return int(info.Procs)
}
