//go:build bench

package bench

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/rig"
)

const (
	noticeTrials = 240
	// noticeWindow is a whole number of every watcher's polling periods.
	noticeWindow = 10 * time.Second
)

func measureNotice(t *testing.T) {
	all := watchers(t)
	delays := make([]samples, len(all))
	for i, w := range all {
		if !t.Run(w.name, func(t *testing.T) { delays[i] = noticeDelays(t, w) }) || delays[i] == nil {
			return
		}
	}
	record(
		compare(row{measure: "Spot notice to first step, median", unit: seconds, atMost: new(0.3)}, all, func(i int) float64 { return delays[i].median() }),
		compare(row{measure: "The same, slowest", unit: seconds, atMost: new(0.6)}, all, func(i int) float64 { return delays[i].quantile(1) }),
	)
}

// noticeDelays runs the trials side by side, each on an instance of its own.
func noticeDelays(t *testing.T, w watcher) (delays samples) {
	rigs := make([]*rig.Rig, noticeTrials)
	for i := range rigs {
		rigs[i] = startWatcher(t, w)
	}
	for _, r := range rigs {
		r.Eventually("it polls", func() bool { return r.Count(w.polls) > 0 })
	}
	raised := make([]time.Time, len(rigs))
	var notices sync.WaitGroup
	for i, r := range rigs {
		notices.Go(func() {
			time.Sleep(rand.N(noticeWindow))
			raised[i] = time.Now()
			r.Interrupt(fake.SpotTerminate, fake.SpotWarning)
		})
	}
	notices.Wait()
	for i, r := range rigs {
		r.Eventually("the handler runs", func() bool { return r.ReadFile("handled") != "" })
		nanoseconds, err := strconv.ParseInt(strings.TrimSpace(r.ReadFile("handled")), 10, 64)
		must(t, err)
		delays.add(time.Unix(0, nanoseconds).Sub(raised[i]))
	}
	return delays
}

// startWatcher gives w a handler that writes the time to the file "handled".
func startWatcher(t *testing.T, w watcher) *rig.Rig {
	r := rig.New(t)
	handler := r.WriteFile("handler", fmt.Sprintf("#!/bin/sh\nexec date +%%s%%N >%s\n", r.Path("handled")))
	must(t, os.Chmod(handler, 0o755))
	w.start(r, handler)
	return r
}

func measureHook(t *testing.T) {
	rigs := make([]*rig.Rig, 20)
	for i := range rigs {
		rigs[i] = serve(rig.New(t))
		startJob(t, rigs[i], "last")
		rigs[i].ForceTerminate()
	}
	var delays samples
	for _, r := range rigs {
		r.WaitStatus("the hook is open", func(s api.Status) bool { return s.Lifecycle == string(fake.TerminatingWait) })
		done := time.Now()
		must(t, r.API.EndJob(t.Context(), "last"))
		r.Eventually("the hook is completed", func() bool { return r.Action("lastcall").Completed })
		delays.add(r.Action("lastcall").Closed.Sub(done))
	}
	record(row{measure: "Last job's end to hook completed, slowest", unit: milliseconds, ours: delays.quantile(1), atMost: new(0.05)})
}
