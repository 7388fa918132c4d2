package e2e

import (
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/rig"
)

func TestLogsAreSafeBeforeAForcedPowerOffHoweverLongTheBudget(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	bucket := r.Cloud.AddBucket(fake.BucketOptions{})
	r.WriteFile("logs/app.log", "before the shutdown\n")
	r.Configure("drain: {budget: 1h}\nsteps:" + logsStep)
	r.StartDaemon()
	r.Start("run", "--", "sh", "-c", "trap '' TERM; touch started; exec sleep 3600")
	r.WaitFile("started")
	if _, err := r.API.Drain(t.Context(), api.DrainRequest{Reason: "shutdown"}); err != nil {
		t.Fatal(err)
	}
	r.Eventually("the log arrives while the job runs", func() bool { return shipped(t, bucket, r.Path("logs/app.log")) != "" })
	report, err := r.API.Report(t.Context())
	if err != nil || !report.Ended.IsZero() || report.Deadline.IsZero() || report.Deadline.Sub(report.Started) >= 30*time.Minute {
		t.Errorf("want a drain under way that ends before systemd's half hour, got %+v (error: %v)", report, err)
	}
}
