// Package monitor serves the read-only "listen" port: /ready for load balancers,
// /metrics for Prometheus and /summary for the termination policy.
package monitor

import (
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/lastcalld/lastcall/agent/api"
)

// A Monitor is the port's handler. Nothing it serves names a job or holds a secret.
type Monitor struct {
	summary func() api.Summary
	mux     *http.ServeMux
	tally   *tally
}

// New returns a Monitor that calls summary once for each request.
func New(summary func() api.Summary) *Monitor {
	m := &Monitor{summary: summary, mux: http.NewServeMux(), tally: newTally()}
	m.mux.HandleFunc("GET /ready", m.serveReady)
	m.mux.HandleFunc("GET /metrics", m.serveMetrics)
	m.mux.HandleFunc("GET /summary", m.serveSummary)
	return m
}

// Observe counts an event. It never waits for a client.
func (m *Monitor) Observe(event api.Event) { m.tally.observe(event) }

func (m *Monitor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	m.mux.ServeHTTP(w, r)
}

// serveReady ignores problems: a fault of IMDS or AWS strikes every instance at
// once, and failed health checks would get the whole fleet replaced.
func (m *Monitor) serveReady(w http.ResponseWriter, _ *http.Request) {
	now := m.summary()
	state := now.State
	if now.Starting {
		state = "starting"
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	if state != api.Serving && state != api.Paused {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	fmt.Fprintln(w, state)
}

func (m *Monitor) serveMetrics(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	_, _ = w.Write(m.tally.render(m.summary()))
}

func (m *Monitor) serveSummary(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(m.summary())
}
