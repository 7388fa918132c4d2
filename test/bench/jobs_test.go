//go:build bench

package bench

import (
	"fmt"
	"testing"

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
