package watcher

import (
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
)

func FuzzNotices(f *testing.F) {
	now := time.Now()
	for _, body := range []string{
		`{"action":"terminate","time":"` + now.Add(time.Minute).UTC().Format(time.RFC3339) + `"}`,
		`{"action":"stop","time":"9999-12-31T23:59:59+23:59"}`,
		`{"action":"hibernate","time":7}`,
		`{"noticeTime":"2026-03-14T09:30:00Z"}`,
		`[{"EventId":"e","Code":"system-reboot","State":"active","NotBefore":"21 Jan 2030 09:00:43 GMT","NotAfter":"21 Jan 2030 09:17:23 GMT"}]`,
		"Warmed:Terminated",
	} {
		f.Add(body, int32(0))
		f.Add(body, int32(-3600))
	}
	f.Fuzz(func(t *testing.T, body string, skew int32) {
		now := time.Now()
		item := cloud.Item{Found: true, Body: body, Date: now.Add(time.Duration(skew) * time.Second)}

		notice, spotErr := parseSpot(item)
		if deadline, stale := notice.deadline(now, time.Time{}, now.Add(-time.Hour)); spotErr == nil && !stale {
			if left := deadline.Sub(now); left < time.Second || left > drain.SpotWarning {
				t.Errorf("a Spot notice leaves %s", left)
			}
		}
		target, targetErr := parseTarget(item)
		if targetErr == nil && (string(target) != body || body == "") {
			t.Errorf("read as the target state %q", target)
		}
		events, maintenanceErr := parseMaintenance(item)
		for _, event := range events {
			if event.Start.IsZero() || event.Start.Year() > 9999 {
				t.Errorf("%+v could not be saved", event)
			}
		}
		_, hintErr := parseHint(item)
		for _, err := range []error{spotErr, targetErr, maintenanceErr, hintErr} {
			if err != nil && (len(err.Error()) > 1000 || strings.Contains(err.Error(), "\n")) {
				t.Errorf("the error is no fit line for a log: %q", err)
			}
		}
	})
}
