package e2e

import (
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/rig"
)

// reservePort holds a port on 127.0.0.1, which keeps it free for daemons on the
// other loopback addresses. What connects to it gets no answer.
func reservePort(t *testing.T) string {
	t.Helper()
	held, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = held.Close() })
	_, port, _ := net.SplitHostPort(held.Addr().String())
	return port
}

func TestADrainShowsOnTheReadOnlyPortAndInWebhooks(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	address := "127.0.0.2:" + reservePort(t)
	r.Configure("listen: " + address + "\nwebhooks: [{url: '$FAKE/webhook/hunter2'}]")
	expect := func(path string, status int, lines ...string) {
		t.Helper()
		r.Eventually(path+" to show "+strings.Join(lines, ", "), func() bool {
			resp, err := http.Get("http://" + address + path)
			if err != nil {
				return false
			}
			defer resp.Body.Close()
			body, _ := io.ReadAll(resp.Body)
			found := resp.StatusCode == status
			for _, line := range lines {
				found = found && strings.Contains(string(body), line+"\n")
			}
			return found
		})
	}
	r.Cloud.Inject(fake.Fault{On: "webhook", Kind: fake.Reset, Times: 1})
	r.StartDaemon()
	r.MustRun("job", "start", "a", "--ttl", "1h")
	expect("/ready", http.StatusOK, "serving")
	expect("/metrics", http.StatusOK, "lastcall_protected 1", "lastcall_jobs 1", `lastcall_notices_total{reason="spot"} 0`)

	r.Interrupt(fake.SpotTerminate, fake.SpotWarning)
	expect("/ready", http.StatusServiceUnavailable, "draining")
	r.MustRun("job", "end", "a")
	r.WaitState(api.Drained)
	expect("/metrics", http.StatusOK, `lastcall_notices_total{reason="spot"} 1`, `lastcall_drains_total{reason="spot"} 1`, `lastcall_jobs_ended_total{outcome="finished"} 1`)

	r.Eventually("two webhooks", func() bool { return len(r.Cloud.Webhooks()) >= 2 })
	for i, want := range []string{"spot notice", "the spot drain ended"} {
		if got := r.Cloud.Webhooks()[i]; !strings.HasPrefix(got.Body, `{"text":"`+r.ID()+" in workers: "+want) || got.ContentType != "application/json" {
			t.Errorf("want %q, got %+v", want, got)
		}
	}
	if strings.Contains(r.Daemon.Stderr(), "hunter2") {
		t.Error("the webhook's URL is in the log")
	}
}
