package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/rig"
)

// storedReport returns the bucket's report.json, or nothing if there is none yet.
func storedReport(t *testing.T, bucket *fake.Bucket) (report api.Report) {
	t.Helper()
	for _, object := range bucket.Objects("") {
		if strings.HasSuffix(object.Key, "/report.json") {
			if err := json.Unmarshal(object.Body, &report); err != nil {
				t.Fatal(err)
			}
		}
	}
	return report
}

func logLine(t *testing.T, r *rig.Rig, line string) {
	t.Helper()
	file, err := os.OpenFile(r.Path("logs/app.log"), os.O_WRONLY|os.O_APPEND, 0)
	if err == nil {
		defer file.Close()
		_, err = fmt.Fprintln(file, line)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestAnIdleInstanceShipsItsLogsUntilItIsGone(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	bucket := r.Cloud.AddBucket(fake.BucketOptions{})
	r.WriteFile("logs/app.log", "before the notice\n")
	r.Configure("steps:" + logsStep)
	r.StartDaemon()
	r.WaitState(api.Serving)
	r.ShowSpotNotice(fake.SpotTerminate, 2*time.Minute)
	r.WaitState(api.Drained)

	allShipped := func() bool { return shipped(t, bucket, r.Path("logs/app.log")) == r.ReadFile("logs/app.log") }
	logLine(t, r, "after the drain")
	r.Eventually("a line from after the drain is shipped", allShipped)
	r.RestartDaemon()
	logLine(t, r, "after a restart")
	r.Eventually("a line from after a restart is shipped", allShipped)

	logLine(t, r, "last words")
	if _, err := r.API.Drain(t.Context(), api.DrainRequest{Reason: "shutdown"}); err != nil {
		t.Fatal(err)
	}
	r.WaitState(api.Drained)
	r.KillDaemon()
	expectShipped(t, r, bucket, "logs/app.log")
}

func TestTheStoredReportTellsHowTheDrainEnded(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	bucket := r.Cloud.AddBucket(fake.BucketOptions{})
	r.WriteFile("logs/app.log", "line\n")
	r.Configure("steps:" + logsStep)
	r.StartDaemon()
	r.WaitState(api.Serving)
	r.ScaleIn()
	r.Eventually("report.json has the hook's completion", func() bool { return !storedReport(t, bucket).HookCompleted.IsZero() })
	if got := storedReport(t, bucket); got.Ended.IsZero() || got.Steps[0].Status != api.StepDone || got.Group == "" || got.Zone == "" || got.InstanceType == "" {
		t.Errorf("report.json: %+v", got)
	}
}
