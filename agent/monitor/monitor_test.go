package monitor_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/monitor"
	"github.com/lastcalld/lastcall/drain"
)

func watching(now api.Summary) *monitor.Monitor {
	return monitor.New(func() api.Summary { return now })
}

func request(m *monitor.Monitor, method, path string) *httptest.ResponseRecorder {
	reply := httptest.NewRecorder()
	m.ServeHTTP(reply, httptest.NewRequest(method, path, nil))
	return reply
}

func scrape(t *testing.T, m *monitor.Monitor, want ...string) string {
	t.Helper()
	page := request(m, http.MethodGet, "/metrics").Body.String()
	for _, line := range want {
		if !strings.Contains(page, "\nlastcall_"+line+"\n") {
			t.Errorf("no line lastcall_%s in:\n%s", line, page)
		}
	}
	return page
}

func problem(typ api.EventType, code string) api.Event {
	return api.Event{Type: typ, Problem: &api.Problem{Code: code}}
}

func TestReadyFollowsTheStateAndNeverAProblem(t *testing.T) {
	for state, want := range map[api.State]int{api.Serving: 200, api.Paused: 200, api.Waiting: 503, api.Draining: 503, api.Drained: 503} {
		m := watching(api.Summary{State: state})
		m.Observe(problem(api.EventProblem, "imds"))
		if got := request(m, http.MethodGet, "/ready").Code; got != want {
			t.Errorf("%s: got %d, want %d", state, got, want)
		}
	}
}

func TestThePortServesTheSummaryAndNothingOfTheJobAPI(t *testing.T) {
	want := api.Summary{State: api.Serving, InstanceID: "i-1", JobCount: 2}
	m := watching(want)
	var got api.Summary
	if err := json.NewDecoder(request(m, http.MethodGet, "/summary").Body).Decode(&got); err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
	if request(m, http.MethodPost, "/v1/drain").Code != 404 || request(m, http.MethodPost, "/ready").Code != 405 {
		t.Error("a POST was accepted")
	}
}

func TestCountersStartAtZeroAndCountEachThingOnce(t *testing.T) {
	m := watching(api.Summary{State: api.Draining, Protected: true, JobCount: 3, Deadline: time.Unix(1800000000, 0)})
	scrape(t, m, `notices_total{reason="spot"} 0`, `steps_total{type="s3",status="failed"} 0`, `jobs_ended_total{outcome="cut_off"} 0`, `jobs_refused_total 0`)
	for _, event := range []api.Event{
		{Type: api.EventNotice, Reason: drain.Spot},
		{Type: api.EventNotice, Reason: drain.Spot}, // its deadline moved
		{Type: api.EventStep, Step: &api.StepReport{Type: "s3", Status: api.StepRunning}},
		{Type: api.EventStep, Step: &api.StepReport{Type: "s3", Status: api.StepFailed}},
		{Type: api.EventJobEnded, Outcome: api.JobCutOff},
		{Type: api.EventDrained, Report: &api.Report{Reason: drain.Spot}},
		{Type: api.EventState, State: api.Serving},
		{Type: api.EventNotice, Reason: drain.Spot},
		problem(api.EventProblem, "imds"), problem(api.EventProblem, "hook"), problem(api.EventProblemCleared, "imds"),
	} {
		m.Observe(event)
	}
	page := scrape(t, m, `notices_total{reason="spot"} 2`, `steps_total{type="s3",status="failed"} 1`, `jobs_ended_total{outcome="cut_off"} 1`,
		`drains_total{reason="spot"} 1`, `problems 1`, `problem{code="hook"} 1`, `problem{code="imds"} 0`,
		`state{state="draining"} 1`, `state{state="serving"} 0`, `protected 1`, `jobs 3`, `deadline_timestamp_seconds 1800000000`)

	t.Run("promtool", func(t *testing.T) {
		lint := exec.Command("promtool", "check", "metrics")
		if lint.Err != nil {
			t.Skip("promtool is not installed")
		}
		lint.Stdin = strings.NewReader(page)
		if out, err := lint.CombinedOutput(); err != nil {
			t.Errorf("%v: %s", err, out)
		}
	})
}

func TestLabelSetsAreBounded(t *testing.T) {
	m := watching(api.Summary{})
	for i := range 1000 {
		m.Observe(problem(api.EventProblem, fmt.Sprint("code", i)))
	}
	if lines := strings.Count(scrape(t, m, "problems 1000", "deadline_timestamp_seconds 0"), "\n"); lines > 200 {
		t.Errorf("the page has %d lines", lines)
	}
}
