//go:build bench

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/rig"
)

func measureRun(t *testing.T) {
	r := serve(rig.New(t))
	startJob(t, r, "protects")
	var runs samples
	for range 300 {
		runs.add(timed(func() { r.MustRun("run", "--", "true") }))
	}
	result := row{measure: "`lastcall run -- true` while protected, median", unit: milliseconds, ours: runs.median(), atMost: new(0.020)}

	if installed(t, "aws") {
		r := withKeys(rig.New(t))
		protect := fmt.Sprintf(`"$@" autoscaling set-instance-protection --auto-scaling-group-name %s --instance-ids %s`, r.Group().Name(), r.ID())
		wrapper := script(protect+" --protected-from-scale-in; env true; "+protect+" --no-protected-from-scale-in", client(t, "aws", r.Endpoint))
		var runs samples
		for range 5 {
			runs.add(timed(func() { execute(t, r, wrapper...) }))
		}
		if calls := r.Count("SetInstanceProtection"); calls != 2*len(runs) {
			t.Fatalf("%d runs made %d calls", len(runs), calls)
		}
		result.peers = []figure{{"two `aws` calls", runs.median()}}
	}
	record(result)
}

func measureJobStart(t *testing.T) {
	for _, held := range []int{1, 1000} {
		r := serve(rig.New(t))
		release := holdJobs(t, r, held)
		record(row{
			measure: fmt.Sprintf("Job start over the socket, %d held, p99", held), unit: milliseconds,
			ours: startJobs(t, r, 5000).quantile(0.99), atMost: new(0.002),
		})
		release()
		r.StopDaemon()
	}
}

// startJobs starts and ends one job after another, each on a new connection, and times the starts.
func startJobs(t *testing.T, r *rig.Rig, n int) (starts samples) {
	for i := range n {
		id := fmt.Sprint("short-", i)
		starts.add(timed(func() { startJob(t, r, id) }))
		must(t, r.API.EndJob(t.Context(), id))
	}
	return starts
}

// shellConsumers is what consume replaces, short of protection and of keeping messages hidden.
const shellConsumers = `
for _ in 1 2 3 4 5 6 7 8; do
	while read -r handle body < <("$@" sqs receive-message --queue-url "$QUEUE" --query 'Messages[0].[ReceiptHandle,Body]' --output text); [ "$handle" != None ]; do
		env true <<<"$body" && "$@" sqs delete-message --queue-url "$QUEUE" --receipt-handle "$handle"
	done &
done
wait`

func measureConsume(t *testing.T) {
	result := row{measure: "`consume`, 8 at a time, messages a second", unit: throughput, lead: lead{"8 `aws` loops", 20}}
	r := serve(rig.New(t))
	result.ours = messageRate(t, r, 3000, func(queue string) *rig.Process {
		return r.Start("consume", "--queue", queue, "--concurrency", "8", "--", "true")
	})
	if installed(t, "aws") {
		r := withKeys(rig.New(t))
		result.peers = []figure{{result.lead.over, messageRate(t, r, 48, func(queue string) *rig.Process {
			r.Env = append(r.Env, "QUEUE="+queue)
			return r.StartCommand(command(script(shellConsumers, client(t, "aws", r.Endpoint))))
		})}}
	}
	record(result)
}

// messageRate counts from a consumer's start until it has deleted n messages.
func messageRate(t *testing.T, r *rig.Rig, n int, consume func(queueURL string) *rig.Process) float64 {
	queue := r.Cloud.AddQueue(fake.QueueOptions{})
	for i := range n {
		queue.Send(fmt.Sprint("message-", i))
	}
	return float64(n) / timed(func() {
		consumer := consume(queue.URL())
		await(t, "the queue is empty", 20*time.Millisecond, func() bool { return queue.Counts().Deleted == n || consumer.Exited() })
		if deleted := queue.Counts().Deleted; deleted != n {
			t.Fatalf("%d of %d messages were deleted", deleted, n)
		}
	}).Seconds()
}
