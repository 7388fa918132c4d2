package webhook

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/drain"
)

// A channel is a running Sender and the servers it posts to, whose host names say
// how they behave.
type channel struct {
	*Sender
	stop  func()
	logs  *observer.ObservedLogs
	start time.Time

	mu       sync.Mutex
	attempts map[string]int
	heard    []string
}

func open(t *testing.T, hosts ...string) *channel {
	var hooks []config.Webhook
	for _, host := range hosts {
		hooks = append(hooks, config.Webhook{URL: drain.Secret("https://" + host + ".hunter2.test/hunter2")})
	}
	core, logs := observer.New(zap.DebugLevel)
	c := &channel{logs: logs, start: time.Now(), attempts: map[string]int{}}
	c.Sender = New(hooks, func() api.Summary { return api.Summary{InstanceID: "i-1", Group: "workers", JobCount: 1} }, zap.New(core))
	for _, target := range c.targets {
		target.client.Transport = c
	}
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	wg.Go(func() { c.Run(ctx) })
	c.stop = func() { cancel(); wg.Wait() }
	t.Cleanup(c.stop)
	return c
}

func (c *channel) RoundTrip(req *http.Request) (*http.Response, error) {
	host, _, _ := strings.Cut(req.URL.Host, ".")
	c.mu.Lock()
	c.attempts[host]++
	attempt := c.attempts[host]
	c.mu.Unlock()
	reply := &http.Response{StatusCode: http.StatusOK, Body: http.NoBody, Header: http.Header{}}
	switch {
	case host == "hung":
		<-req.Context().Done()
		return nil, req.Context().Err()
	case host == "unknown":
		return nil, &net.DNSError{Name: req.URL.Host, Err: "no such host"}
	case host == "gone":
		reply.StatusCode = http.StatusNotFound
	case host == "moved":
		reply.StatusCode, reply.Header = http.StatusFound, http.Header{"Location": {"https://good.test/"}}
	case host == "flaky" && attempt < 3:
		reply.StatusCode = http.StatusTooManyRequests
	default:
		var m message
		if err := json.NewDecoder(req.Body).Decode(&m); err != nil {
			return nil, err
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.heard = append(c.heard, fmt.Sprint(time.Since(c.start), " ", m.Text))
	}
	return reply, nil
}

func (c *channel) expect(t *testing.T, want ...string) {
	t.Helper()
	c.stop()
	if !slices.Equal(c.heard, want) {
		t.Errorf("heard %q\nwant  %q", c.heard, want)
	}
}

func TestANoticeAndADrainsEndGetPastAHungWebhookAndAnExit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, now := open(t, "hung", "good"), time.Now()
		c.Observe(api.Event{Type: api.EventNotice, Time: now, Reason: drain.Spot, Deadline: now.Add(2 * time.Minute)})
		c.Observe(api.Event{Type: api.EventJobEnded})
		c.Observe(api.Event{Type: api.EventDrained, Report: &api.Report{
			Reason: drain.Spot, Started: now, Ended: now.Add(time.Minute), Jobs: api.JobsReport{Finished: 2, CutOff: []string{"a"}},
			Steps: []api.StepReport{{Name: "s3", Status: api.StepDone}, {Name: "dns", Status: api.StepFailed}},
		}})
		c.expect(t, "0s i-1 in workers: spot notice, with 1 job running; deadline in 2m0s",
			"0s i-1 in workers: the spot drain ended after 1m0s; jobs: 2 finished, 1 cut off; steps that failed or ran out of time: dns")
		if took := time.Since(now); took > exitWait {
			t.Errorf("the exit took %s", took)
		}
	})
}

func TestOnlyAProblemThatLastsIsTold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, "good")
		blip, fault := &api.Problem{Code: "imds"}, &api.Problem{Code: "hook", Message: "got <!channel>"}
		c.Observe(api.Event{Type: api.EventProblem, Problem: blip})
		c.Observe(api.Event{Type: api.EventProblem, Problem: fault})
		time.Sleep(29 * time.Second)
		c.Observe(api.Event{Type: api.EventProblemCleared, Problem: blip})
		c.Observe(api.Event{Type: api.EventProblem, Problem: fault})
		time.Sleep(31 * time.Second)
		c.Observe(api.Event{Type: api.EventProblemCleared, Problem: fault})
		c.expect(t, "30s i-1 in workers: hook problem: got ‹!channel›", "1m0s i-1 in workers: the hook problem is over")
	})
}

func TestRetriesAreBoundedAndNoPartOfAURLIsLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, "flaky", "gone", "moved", "unknown", "hung")
		c.Observe(api.Event{Type: api.EventNotice, Reason: drain.Manual})
		time.Sleep(41 * time.Second)
		if c.logs.Len() != 4 || strings.Contains(fmt.Sprint(c.logs.All()), "hunter2") {
			t.Errorf("logged %v", c.logs.All())
		}
		c.stop()
		if got, want := fmt.Sprint(c.attempts, len(c.heard)), "map[flaky:3 gone:1 hung:5 moved:1 unknown:5] 1"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}

func TestAFloodKeepsTheLatestNewsAndBlocksNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, "flaky")
		for range 10_000 {
			c.Observe(api.Event{Type: api.EventNotice, Reason: drain.Manual})
		}
		c.Observe(api.Event{Type: api.EventNotice, Reason: drain.Spot})
		if time.Since(c.start) > 0 {
			t.Error("Observe waited")
		}
		time.Sleep(time.Minute)
		c.stop()
		if len(c.heard) > maxQueued+1 || !strings.Contains(c.heard[len(c.heard)-1], "spot") {
			t.Errorf("heard %d messages, ending with %q", len(c.heard), c.heard[len(c.heard)-1])
		}
	})
}
