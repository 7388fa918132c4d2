package e2e

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/loggen"
	"github.com/lastcalld/lastcall/test/rig"
)

const (
	setProtection = "SetInstanceProtection"
	completeHook  = "CompleteLifecycleAction"
	spotPath      = "spot/instance-action"
	// logsStep ships the folder "logs" to a bucket with the default name.
	logsStep = "\n  - {type: s3, name: logs, bucket: example-logs, paths: [$DIR/logs]}\n"
)

var anHour = api.JobRequest{TTL: api.Duration(time.Hour)}

// shipped returns what the bucket holds of a file, as zcat would.
func shipped(t *testing.T, bucket *fake.Bucket, path string) string {
	t.Helper()
	var content strings.Builder
	for _, piece := range bucket.Objects("") {
		if strings.Contains(piece.Key, path+"/") {
			unzipped, err := gzip.NewReader(bytes.NewReader(piece.Body))
			if err == nil {
				_, err = io.Copy(&content, unzipped)
			}
			if err != nil {
				t.Fatalf("%s: %v", piece.Key, err)
			}
		}
	}
	return content.String()
}

func expectShipped(t *testing.T, r *rig.Rig, bucket *fake.Bucket, names ...string) {
	t.Helper()
	for _, name := range names {
		if got, want := shipped(t, bucket, r.Path(name)), r.ReadFile(name); got != want || want == "" {
			t.Errorf("%s: the bucket has %d bytes, %.80q, and the file %d, %.80q", name, len(got), got, len(want), want)
		}
	}
}

func stepReport(t *testing.T, r *rig.Rig, name string) api.StepReport {
	t.Helper()
	report, err := r.API.Report(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return report.Steps[slices.IndexFunc(report.Steps, func(step api.StepReport) bool { return step.Name == name })]
}

func cycleJobs(t *testing.T, r *rig.Rig, n int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 4*rig.Patience)
	defer cancel()
	for i := range n {
		var grant api.Grant
		var events *api.Stream
		var err error
		id := "cycle-" + strconv.Itoa(i)
		if i%2 == 0 {
			grant, err = r.API.StartJob(ctx, id, anHour)
		} else {
			grant, events, err = r.API.Hold(ctx, id, api.JobRequest{})
		}
		if err == nil && i%4 != 3 { // or else its holder just leaves
			err = r.API.EndJob(ctx, id)
		}
		if err != nil || !grant.Protected {
			t.Fatalf("job %d: %+v, %v", i, grant, err)
		}
		if events != nil {
			events.Close()
		}
	}
}

func waitHookCompleted(r *rig.Rig) {
	r.Eventually("our hook is completed", func() bool { return r.Action("lastcall").Completed })
}

func TestAJobNeverStartsBeforeProtectionIsConfirmed(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.StartDaemon()
	answer := r.Cloud.Inject(fake.Fault{On: setProtection, Kind: fake.HangAnswer})
	run := r.Start("run", "--", "touch", "started")
	r.WaitProtected(true)
	r.WaitCalls(spotPath, 10)
	if r.Exists("started") {
		t.Fatal("the job started before AWS had answered")
	}
	answer()
	if run.Wait().Code != 0 || !r.Exists("started") {
		t.Error("the job did not run")
	}
}

func TestAThousandShortJobsCostTwoCalls(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.StartDaemon()
	r.Eventually("the start-up's look-ups", func() bool { return r.Count("aws") == 3 })
	cycleJobs(t, r, 1000)
	r.MustRun("drain") // which skips the linger
	r.WaitProtected(false)
	if calls := r.Count("aws") - 3; calls != 2 {
		t.Errorf("%d calls: %+v", calls, r.Cloud.Calls())
	}
}

func TestAStepAndAJobThatIgnoreSIGTERMDoNotCostTheLogs(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	bucket := r.Cloud.AddBucket(fake.BucketOptions{})
	r.WriteFile("logs/large.log", string(loggen.Bytes(1, 3<<20)))
	r.WriteFile("logs/deep/binary", "\x00\xff\r\nno newline")
	r.WriteFile("stubborn", `trap '' TERM; while :; do echo "$1 is still here" >>"$2"; sleep 0.02; done`)
	// With these reserves cordon and stop are short, and a slow machine has time to flush.
	r.Configure(`
drain: {reserve: {stop: 1m, flush: 10m}}
steps:
  - {type: command, name: stubborn, run: [sh, $DIR/stubborn, the step, $DIR/logs/step.log]}` + logsStep)
	r.StartDaemon()
	run := r.Start("run", "--", "sh", "stubborn", "the job", "logs/job.log")
	r.WaitFile("logs/job.log")
	r.Interrupt(fake.SpotTerminate, 20*time.Second)
	r.WaitState(api.Drained)

	if r.State().Power != fake.Running || run.Wait().Code != 76 || stepReport(t, r, "stubborn").Status != api.StepCutOff {
		t.Errorf("the instance is %s, run exited with %d, and the step is %+v", r.State().Power, run.Wait().Code, stepReport(t, r, "stubborn"))
	}
	expectShipped(t, r, bucket, "logs/large.log", "logs/deep/binary", "logs/job.log", "logs/step.log")
}

func TestOnlyOurHookIsCompletedAndOnlyAfterTheWork(t *testing.T) {
	t.Parallel()
	r := rig.InGroup(t, fake.GroupOptions{Hooks: []fake.Hook{{Name: "before"}, {Name: "lastcall"}, {Name: "lastcall-2"}}})
	bucket := r.Cloud.AddBucket(fake.BucketOptions{})
	r.WriteFile("logs/job.log", "first words\n")
	r.Configure("steps:" + logsStep)
	atCompletion := make(chan []fake.Object, 1)
	r.Cloud.Observe(func(event fake.Event) {
		if event.Kind == fake.HookCompleted {
			atCompletion <- bucket.Objects("")
		}
	})
	r.StartDaemon()
	r.Start("run", "--", "sh", "-c", untilTold+"; echo last words >>logs/job.log")
	r.WaitFile("ready")
	r.ForceTerminate()
	r.Eventually("a heartbeat", func() bool { return len(r.Action("lastcall").Heartbeats) > 0 })
	r.WaitCalls(spotPath, 10)
	if r.Count(completeHook) != 0 {
		t.Fatal("the hook was completed in mid-job")
	}

	r.WriteFile("finish", "")
	waitHookCompleted(r)
	r.WaitCalls(spotPath, 10)
	expectShipped(t, r, bucket, "logs/job.log")
	// The report is stored again afterwards.
	isReport := func(o fake.Object) bool { return strings.HasSuffix(o.Key, "/report.json") }
	then, now := <-atCompletion, slices.DeleteFunc(bucket.Objects(""), isReport)
	if !slices.ContainsFunc(then, isReport) || fmt.Sprint(slices.DeleteFunc(then, isReport)) != fmt.Sprint(now) {
		t.Error("logs or the first report arrived after the hook was completed")
	}
	for _, action := range r.Actions() {
		if ours := action.Hook == "lastcall"; ours != (action.Result == "CONTINUE") || (!ours && (!action.Open() || len(action.Heartbeats) > 0)) {
			t.Errorf("%+v", action)
		}
	}
}
