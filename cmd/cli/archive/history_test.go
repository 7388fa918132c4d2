package archive_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cmd/cli/archive"
	"github.com/lastcalld/lastcall/cmd/cli/timeline"
	"github.com/lastcalld/lastcall/drain/s3"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/internal/logship"
)

var day = time.Date(2027, 1, 2, 8, 0, 0, 0, time.UTC)

// plantReport returns the drain's folder.
func (r *rig) plantReport(instance string, report s3.Report) string {
	report.ID = report.Started.Format("20060102T150405.000Z-") + string(report.Reason)
	body, err := json.Marshal(report)
	r.must(err)
	r.bucket.Put(instance+"/"+report.ID+"/report.json", body)
	return instance + "/" + report.ID
}

func spot(started time.Time, took time.Duration) s3.Report {
	return s3.Report{Report: api.Report{Reason: "spot", Started: started, Ended: started.Add(took), Deadline: started.Add(2 * time.Minute)}}
}

func (r *rig) history(prefix string, since time.Time) archive.History {
	r.Helper()
	history, err := r.open(prefix).History(r.Context(), since)
	r.must(err)
	return history
}

func TestHistorySumsUpByReason(t *testing.T) {
	r := newRig(t)
	r.plantReport("drains/web/i-0old", spot(day.AddDate(0, 0, -8), time.Second))
	good := spot(day, 20*time.Second)
	good.Jobs = api.JobsReport{Finished: 3, HandedBack: 1, MessagesReturned: 1}
	r.plantReport("drains/web/i-01", good)
	bad := spot(day.Add(time.Hour), 123*time.Second)
	bad.Jobs = api.JobsReport{Finished: 1, Failed: 2, CutOff: []string{"a"}}
	bad.Steps = []api.StepReport{{Name: "dns\x1b[2J", Status: api.StepFailed}, {Name: "logs", Status: api.StepCutOff}, {Name: "fine", Status: api.StepDone}}
	bad.Logs = logship.Outcome{NotShipped: []logship.Remark{{Path: "/a", From: new(int64(0)), To: new(int64(2048))}, {Path: "/a"}}}
	r.plantReport("drains/workers/i-02", bad)
	r.plantReport("drains/workers/i-02", s3.Report{Report: api.Report{Reason: "manual", Started: day.Add(time.Minute), Ended: day.Add(2 * time.Minute), CalledOff: true}})
	r.plant("drains/web/i-03/20270102T100000.000Z-spot/app.log/0000000000000000001-00000000-000000000000000.gz", "")
	r.bucket.Put("drains/web/i-04/20270102T110000.000Z-lifecycle/report.json", []byte(`{"id": "cut sh`))
	r.bucket.Put("drains/web/i-05/doctor.txt", nil)
	r.plantReport("drains/web/i-07", s3.Report{Report: api.Report{Reason: "manual", Started: day.Add(4 * time.Hour)}})
	r.plantReport("drains-other/i-06", good)

	history := r.history("drains", day.AddDate(0, 0, -7))
	var out strings.Builder
	r.must(history.Print(&out))
	const want = `STARTED (UTC)        INSTANCE  REASON     TOOK  TO SPARE  JOBS                                           TROUBLE
2027-01-02 08:00:00  i-01      spot       20s   1m40s     3 finished, 1 handed back, 1 message returned  -
2027-01-02 08:01:00  i-02      manual     1m    -         -                                              called off
2027-01-02 09:00:00  i-02      spot       2m3s  3s late   1 finished, 2 failed, 1 cut off                failed: dns [2J, logs; not shipped: 2.0 KiB of 1 log
2027-01-02 10:00:00  i-03      spot       -     -         -                                              report.json: it is not in the bucket
2027-01-02 11:00:00  i-04      lifecycle  -     -         -                                              report.json: it is not a drain's report: unexpected end of JSON input
2027-01-02 12:00:00  i-07      manual     0s    -         -                                              report has no end

REASON     DRAINS  NO REPORT  FAILED STEPS  NOT SHIPPED       LEAST TO SPARE  MEDIAN   JOBS
lifecycle  1       1          0             -                 -               -        -
manual     2       0          0             -                 -               -        -
spot       3       1          2             2.0 KiB of 1 log  3s late         3s late  4 finished, 2 failed, 1 handed back, 1 cut off, 1 message returned
`
	if out.String() != want || len(history.Damaged()) != 1 {
		t.Errorf("%d reports count as damaged, and history prints:\n%s", len(history.Damaged()), &out)
	}
}

func TestHistoryFindsEveryDrainWithoutListingTheirLogs(t *testing.T) {
	r := newRig(t)
	const instances, crowded = 1100, 3
	for i := range instances {
		folder := r.plantReport(fmt.Sprintf("i-%04x", i), spot(day.Add(time.Duration(i)*time.Second), time.Second))
		if i >= crowded {
			continue
		}
		for j := range 3000 {
			r.bucket.Put(fmt.Sprint(folder, "/a/", j), nil)
		}
	}
	r.host.Cloud.Inject(fake.Fault{On: "s3", Kind: fake.Throttle, Skip: 2, Times: 2})
	history := r.history("", time.Time{})
	if sum, lists := history.Totals[0], r.host.Count("ListObjectsV2"); sum.Drains != instances || sum.WithoutReport > 0 || lists > 30 {
		t.Errorf("after %d listings: %+v", lists, sum)
	}
}

func TestTheFirstReleasesReportsAreRead(t *testing.T) {
	r := newRig(t)
	prefix := r.plantReleased()
	history := r.history("drains", time.Time{})
	if len(history.Drains) != 3 || history.Totals[0].Drains != 2 || history.Totals[1].Jobs.Finished != 1 || *history.Totals[1].LeastSecondsToSpare < 100 {
		t.Errorf("history is %+v", history)
	}
	report, err := r.open(prefix).LatestReport(t.Context(), func(warning string) { t.Error(warning) })
	r.must(err)
	for _, want := range []string{"(spot)", "1 finished", "Logs: shipped", "saved before the drain had ended"} {
		if drawn := report.Draw(timeline.Palette{}); !strings.Contains(drawn, want) {
			t.Errorf("no %q in:\n%s", want, drawn)
		}
	}
}

func TestAReportIsFoundByItsInstanceOrItsDrain(t *testing.T) {
	r := newRig(t)
	first := r.plantReport(instance, spot(day, time.Second))
	r.plantReport(instance, spot(day.Add(time.Hour), time.Second))
	r.bucket.Put(instance+"/20270102T100000.000Z-spot/app.log/piece", nil)
	r.plantReport("drains/i-0abcd", spot(day.Add(5*time.Hour), time.Second))
	for prefix, want := range map[string]string{
		instance: "100000.000Z-spot/report.json: it is not in the bucket 20270102T090000.000Z-spot",
		first:    "20270102T080000.000Z-spot", first + "/report.json": "20270102T080000.000Z-spot",
		"drains": "name one, such as s3://example-logs/drains/i-0abcd", "drains/i-0ab": "holds no drain", first + "x": "holds no drain",
	} {
		var got string
		report, err := r.open(prefix).LatestReport(t.Context(), func(warning string) { got += warning + " " })
		if got += fmt.Sprint(report.ID, err); !strings.Contains(got, want) {
			t.Errorf("%s gives %s, want %s", prefix, got, want)
		}
	}
}

func FuzzAnyReportIsDrawnAsText(f *testing.F) {
	f.Add(`{"reason":"\u001b[2J","instance_id":"\u009b","group":"\u0007","started":"2027-01-02T08:00:00Z","ended":"0001-01-02T08:00:00Z",
		"deadline":"9999-01-02T08:00:00Z","phases":[{"phase":"\u001b"},{},{},{},{},{},{},{},{}],"notices":[{"reason":"\u001b"},{}],
		"steps":[{"name":"\r","status":"\u001b","error":"\u001b","started":"2030-01-02T08:00:00Z"}],"jobs":{"cut_off":["\u001b"]},
		"logs":{"not_shipped":[{"path":"%1B","reason":"\u001b"}]}}`)
	f.Fuzz(func(t *testing.T, text string) {
		if report, err := archive.ParseReport([]byte(text)); err == nil {
			if drawn := strings.ReplaceAll(report.Draw(timeline.Palette{}), "\n", ""); drawn != timeline.Printable(drawn) {
				t.Errorf("%q has control characters", drawn)
			}
		}
	})
}

func TestADrainThatSeveralStepsStoredCountsOnce(t *testing.T) {
	r := newRig(t)
	early, late := spot(day, 20*time.Second), spot(day, 30*time.Second)
	early.Jobs.Finished, late.Jobs.Finished = 1, 2
	early.Logs.NotShipped, late.Logs.NotShipped = []logship.Remark{{Path: "/a", Reason: "denied"}}, []logship.Remark{{Path: "/b", Reason: "denied"}}
	r.plantReport("drains/app/i-01", early)
	r.plantReport("drains/audit/i-01", late)
	r.plantReport("drains/app/i-02", early)
	unreported := "drains/web/i-01/20270102T080000.000Z-spot"
	r.bucket.Put(unreported+"/", nil)
	history := r.history("drains", time.Time{})
	if sum := history.Totals[0]; sum.Drains != 2 || sum.Jobs.Finished != 3 || sum.LogsNotShipped != 3 || sum.WithoutReport != 0 {
		t.Errorf("the total is %+v", sum)
	}
	if _, problems := r.read("drains/i-01"); strings.Count(problems, "not shipped in full") != 2 {
		t.Errorf("want what each step lost, and got:\n%s", problems)
	}
	if older := r.history("drains", day.Add(time.Hour)).Older; older != 2 {
		t.Errorf("%d drains count as older", older)
	}
	r.bucket.Put(unreported+"/report.json", []byte("{"))
	if damaged := r.history("drains", time.Time{}).Damaged(); len(damaged) != 1 || !strings.HasSuffix(damaged[0].URL, unreported) {
		t.Errorf("the damaged reports are %+v", damaged)
	}
}

func TestAnInstanceIsFoundWithoutItsGroup(t *testing.T) {
	r := newRig(t)
	r.plantReport("drains/workers/i-01", spot(day, time.Second))
	r.plantReport("drains/workers/i-01", spot(day.Add(time.Hour), time.Second))
	r.plantReport("drains/workers/i-012", spot(day, time.Second))
	for prefix, want := range map[string]int{"drains/i-01": 2, "i-01": 2, "drains/i-01/20270102T080000.000Z-spot": 1, "drains/i-0": 0, "other/i-01": 0} {
		if got := r.history(prefix, time.Time{}).Drains; len(got) != want {
			t.Errorf("%s has the drains %+v, want %d", prefix, got, want)
		}
	}
}
