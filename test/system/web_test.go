//go:build system

package system

import (
	"context"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/internal/when"
)

const (
	webRecord = "web.internal.example.com"
	webTTL    = 2 * time.Second
)

// A webClient sends a machine requests for as long as its load balancer, or a
// resolver's cache, would.
type webClient struct {
	balanced, resolved atomic.Int64 // requests that were answered, by the way they came
}

func (c *webClient) run(ctx context.Context, m *machine, targets *fake.TargetGroup, zone *fake.Zone) {
	var requests sync.WaitGroup
	defer requests.Wait()
	request := func(answered *atomic.Int64) {
		requests.Go(func() {
			curl := exec.Command("nsenter", "--net="+m.network, "curl", "--noproxy", "*", "-fsS", "--max-time", "30", "http://127.0.0.1/")
			if out, err := curl.CombinedOutput(); err != nil || string(out) != "hello\n" {
				m.t.Errorf("at %s a request failed: %v: %s", time.Now().Format(time.StampMilli), err, out)
			}
			answered.Add(1)
		})
	}
	var cachedUntil time.Time
	for when.Sleep(ctx, 150*time.Millisecond) {
		if slices.ContainsFunc(targets.Targets(), func(t fake.Target) bool { return t.State == "healthy" }) {
			request(&c.balanced)
		}
		if slices.Contains(zone.Values(webRecord), m.State().PrivateIP) {
			cachedUntil = time.Now().Add(webTTL)
		}
		if time.Now().Before(cachedUntil) {
			request(&c.resolved)
		}
	}
}

func (c *webClient) awaitTraffic(t *testing.T) {
	t.Helper()
	balanced, resolved := c.balanced.Load(), c.resolved.Load()
	eventually(t, "requests come both ways", func() bool { return c.balanced.Load() > balanced+5 && c.resolved.Load() > resolved+5 })
}

func TestNoRequestToARealWebServerFailsThroughLaunchDrainAndResume(t *testing.T) {
	var targets *fake.TargetGroup
	m := newMachineOn(t, deb, func(c *fake.Cloud) *fake.Instance {
		targets = c.AddTargetGroup(fake.TargetGroupOptions{Delay: time.Second})
		return c.AddGroup(fake.GroupOptions{
			Hooks:        []fake.Hook{{Name: "lastcall"}, {Name: "lastcall-launch", Launch: true}},
			TargetGroups: []*fake.TargetGroup{targets},
		}).Launch(fake.InstanceOptions{})
	}).install()
	zone := m.Cloud.AddZone(fake.ZoneOptions{})
	zone.Put(fake.Record{Name: webRecord, TTL: int64(webTTL.Seconds()), Values: []string{"10.9.0.1"}})
	m.write("/etc/nginx/sites-available/default", "server { listen 80; location / { proxy_pass http://127.0.0.1:8000; } }\n")
	m.followRecipe("gunicorn", "nginx gunicorn")

	var client webClient
	var running sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer running.Wait()
	defer stop()
	running.Go(func() { client.run(ctx, m, targets, zone) })

	m.boot()
	client.awaitTraffic(t)
	if hook := m.Action("lastcall-launch"); !hook.Completed {
		t.Errorf("the launch hook is %+v", hook)
	}

	m.run("lastcall drain")
	m.wantDrained()
	m.want("systemctl is-active nginx gunicorn", "inactive\ninactive")

	m.run("lastcall resume")
	client.awaitTraffic(t)
}
