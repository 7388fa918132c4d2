//go:build bench

package bench

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/rig"
)

// measureGrowth times each piece of work on an input of size n, and on a tenth of that.
func measureGrowth(t *testing.T) {
	for _, work := range []struct {
		name, about string
		n           int
		measure     func(t *testing.T, n int) time.Duration
	}{
		{"start", "Starting n jobs", api.MaxJobs, startMany},
		{"status", "`status --json` with n jobs", api.MaxJobs, statusOfMany},
		{"restart", "Restart of the daemon with n jobs", api.MaxJobs, restartWithMany},
		{"end", "A drain in which n jobs end", api.MaxJobs, endMany},
		{"check", "`check` with n steps", 250, withManySteps("check")},
		{"iam-policy", "`iam-policy` with n steps", 250, withManySteps("iam-policy")},
		{"command", "A drain with n `command` steps", 250, runManySteps},
		{"route53", "`route53` step, n records in the zone", 10_000, leaveZone},
		{"elb", "`elb` step, n targets in the group", 1000, leaveTargetGroup},
		{"ecs", "`ecs` step, n tasks on the instance", 500, stopTasks},
		{"s3", "`s3` step, n files of 1 KiB, no early pass", 50_000, shipMany},
		{"flush", "Flush after the early pass, n files", 50_000, flushMany},
	} {
		t.Run(work.name, func(t *testing.T) {
			result := growth{work: work.about, sizes: [2]int{work.n / 10, work.n}}
			for i, n := range result.sizes {
				t.Run(fmt.Sprint(n), func(t *testing.T) { result.took[i] = work.measure(t, n) })
			}
			growths = append(growths, result)
		})
	}
}

func fastest(work func()) time.Duration {
	return min(timed(work), timed(work), timed(work))
}

func withJobs(t *testing.T, n int) (r *rig.Rig, took time.Duration) {
	r = serve(rig.New(t))
	return r, timed(func() {
		for i := range n {
			startJob(t, r, fmt.Sprint(i))
		}
	})
}

func startMany(t *testing.T, n int) time.Duration {
	_, took := withJobs(t, n)
	return took
}

func statusOfMany(t *testing.T, n int) time.Duration {
	r, _ := withJobs(t, n)
	var output string
	took := fastest(func() { output = r.MustRun("status", "--json") })
	var status api.Status
	if must(t, json.Unmarshal([]byte(output), &status)); len(status.Jobs) != n {
		t.Fatalf("status lists %d of %d jobs", len(status.Jobs), n)
	}
	return took
}

func restartWithMany(t *testing.T, n int) time.Duration {
	r, _ := withJobs(t, n)
	took := fastest(r.RestartDaemon)
	if kept := r.Status().JobCount; kept != n {
		t.Fatalf("%d of %d jobs were kept", kept, n)
	}
	return took
}

func endMany(t *testing.T, n int) time.Duration {
	r, _ := withJobs(t, n)
	return untilDrained(t, r, func() {
		startDrain(t, r)
		for i := range n {
			must(t, r.API.EndJob(t.Context(), fmt.Sprint(i)))
		}
	})
}

func withManySteps(subcommand string) func(*testing.T, int) time.Duration {
	return func(t *testing.T, n int) time.Duration {
		steps := make([]string, n)
		for i := range steps {
			steps[i] = fmt.Sprintf("{type: route53, name: step-%d, zone_id: Z%[1]d, record: host-%[1]d.example.com}", i)
			if i > 0 {
				steps[i] = strings.Replace(steps[i], "}", fmt.Sprintf(", after: [step-%d]}", i-1), 1)
			}
		}
		r := rig.New(t)
		r.WriteFile("config.yaml", stepsConfig(steps))
		return fastest(func() { r.MustRun(subcommand, "--config", r.ConfigFile) })
	}
}

func drainWith(t *testing.T, r *rig.Rig, steps ...string) time.Duration {
	return untilDrained(t, serve(r, steps...), func() { startDrain(t, r) })
}

func runManySteps(t *testing.T, n int) time.Duration {
	steps := make([]string, n)
	for i := range steps {
		steps[i] = fmt.Sprintf("{type: command, name: step-%d, run: [/bin/true]}", i)
	}
	return drainWith(t, rig.New(t), steps...)
}

func leaveZone(t *testing.T, n int) time.Duration {
	const name, other = "workers.example.com", "192.0.2.1"
	r := rig.New(t)
	records := []fake.Record{{Name: name, Values: []string{r.State().PrivateIP, other}}}
	for i := range n - 1 {
		records = append(records, fake.Record{Name: fmt.Sprintf("host-%d.example.com", i), Values: []string{other}})
	}
	zone := r.Cloud.AddZone(fake.ZoneOptions{})
	zone.Put(records...)
	took := drainWith(t, r, fmt.Sprintf("{type: route53, zone_id: %s, record: %s}", zone.ID(), name))
	if left := zone.Values(name); !slices.Equal(left, []string{other}) {
		t.Fatalf("the record has %v", left)
	}
	return took
}

func leaveTargetGroup(t *testing.T, n int) time.Duration {
	r := rig.New(t)
	group := r.Cloud.AddTargetGroup(fake.TargetGroupOptions{Delay: -1})
	group.Register(r.ID())
	for range n - 1 {
		group.Register(r.Cloud.AddInstance(fake.InstanceOptions{}).ID())
	}
	took := drainWith(t, r, fmt.Sprintf("{type: elb, target_group_arns: [%q]}", group.ARN()))
	if left := len(group.Targets()); left != n-1 {
		t.Fatalf("%d of %d targets are left", left, n)
	}
	return took
}

func stopTasks(t *testing.T, n int) time.Duration {
	r := rig.New(t)
	member := r.JoinCluster("workers")
	for range n {
		member.RunTask(fake.TaskOptions{Service: "web"})
	}
	took := drainWith(t, r, "{type: ecs, agent_url: "+r.Endpoint+"}")
	if slices.ContainsFunc(member.Tasks(), func(task fake.Task) bool { return task.Last != "STOPPED" }) {
		t.Fatal("a task still runs")
	}
	return took
}

// withFiles starts a daemon that ships n files to the fake. Call check after the drain.
func withFiles(t *testing.T, n int) (r *rig.Rig, check func()) {
	logs := newFolder(t)
	for i := range n {
		logs.append(fmt.Sprint(i, ".log"), 1<<10)
	}
	r = rig.New(t)
	bucket := r.Cloud.AddBucket(fake.BucketOptions{Name: bucketName})
	return serve(r, logs.step("many")), func() {
		got := contents{}
		for _, object := range bucket.Objects("") {
			must(t, got.unpack(object.Key, bytes.NewReader(object.Body)))
		}
		must(t, got.match(logs.want))
		t.Logf("%d files: %s of CPU, peak RSS %s", n, seconds.format(cpuTime(t, r.Daemon).Seconds()), mebibytes.format(memory(t, r.Daemon, "VmHWM")))
	}
}

func shipMany(t *testing.T, n int) time.Duration {
	r, check := withFiles(t, n)
	defer check()
	return untilDrained(t, r, func() { startDrain(t, r) })
}

func flushMany(t *testing.T, n int) time.Duration {
	r, check := withFiles(t, n)
	defer check()
	startJob(t, r, "last")
	startDrain(t, r)
	await(t, "the early pass has caught up", 100*time.Millisecond, func() bool { return r.Count("PutObject") >= n })
	return untilDrained(t, r, func() { must(t, r.API.EndJob(t.Context(), "last")) })
}
