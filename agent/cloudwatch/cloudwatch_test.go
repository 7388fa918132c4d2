package cloudwatch_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/cloudwatch"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
)

func TestPublishesWhetherEachIntervalHadAJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := faketest.Standard(t)
		var now atomic.Pointer[api.Summary]
		var outcome atomic.Pointer[error]
		now.Store(&api.Summary{State: api.Serving})
		p := cloudwatch.New(config.CloudWatch{Namespace: "Lastcall", Interval: time.Minute}, func() api.Summary { return *now.Load() })
		go p.Publish(t.Context(), host.AWS, func(err error) { outcome.Store(&err) })

		seen := 0
		minute := func(story string, summary api.Summary, want string) {
			t.Helper()
			now.Store(&summary)
			time.Sleep(time.Minute)
			var got []string
			for _, m := range host.Cloud.Metrics()[seen:] {
				got = append(got, fmt.Sprint(m.Namespace, "/", m.Name, " ", m.Dimensions, " ", m.Value))
			}
			seen += len(got)
			if want != "" {
				want = "Lastcall/Busy map[AutoScalingGroupName:workers] " + want
			}
			if strings.Join(got, ", ") != want {
				t.Errorf("%s: sent %q, want %q", story, got, want)
			}
		}
		idle := api.Summary{State: api.Serving, Group: "workers"}
		minute("the group is not known", api.Summary{State: api.Serving, JobCount: 1}, "")
		minute("in the warm pool", api.Summary{State: api.Waiting, Group: "workers"}, "")
		minute("idle", idle, "0")
		minute("busy", api.Summary{State: api.Serving, Group: "workers", JobCount: 2}, "100")
		p.Observe(api.Event{Type: api.EventJobEnded})
		minute("a short job", idle, "100")

		allow := host.Cloud.Inject(fake.Fault{On: "cloudwatch", Kind: fake.Deny})
		minute("denied", idle, "")
		if err := *outcome.Load(); !strings.Contains(fmt.Sprint(err), "allow cloudwatch:PutMetricData") {
			t.Errorf("reported %v", err)
		}
		allow()
		host.Cloud.Inject(fake.Fault{On: "cloudwatch", Kind: fake.Throttle, Times: 3})
		minute("throttled for a moment", idle, "0")
		if err := *outcome.Load(); err != nil {
			t.Errorf("still reports %v", err)
		}
	})
}
