//go:build bench

package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/test/sim/crowd"
)

// measureDNS runs on simulated time, so the machine's load does not matter.
func measureDNS(t *testing.T) {
	const near, far = 80 * time.Millisecond, 300 * time.Millisecond
	for _, c := range []struct {
		crowd.Departure
		took, calls *float64
	}{
		{crowd.Departure{Hosts: 200, Latency: near}, new(60.0), new(6.0)},
		{crowd.Departure{Hosts: 100, Latency: far}, new(60.0), nil},
		{crowd.Departure{Hosts: 150, Latency: far}, nil, nil},
		{crowd.Departure{Hosts: 99, Latency: far, OwnSets: true}, new(60.0), new(6.0)},
	} {
		var took, calls, changes samples
		c.Scattered = true
		for range unlessShort(10, 2) {
			result := c.Run(t)
			took, calls, changes = append(took, result.Took.Seconds()), append(calls, result.Calls), append(changes, result.Changes)
		}
		what := "one DNS set"
		if c.OwnSets {
			what = "sets of their own"
		}
		record(
			row{measure: fmt.Sprintf("%d hosts leave %s at %d ms a call, slowest", c.Hosts, what, c.Latency.Milliseconds()), unit: seconds, ours: slices.Max(took), atMost: c.took},
			row{measure: "Calls a host, most", unit: count, ours: slices.Max(calls), atMost: c.calls},
		)
		if c.OwnSets {
			record(row{measure: "Of those, changes that were not throttled", unit: count, ours: slices.Max(changes), atMost: new(1.0)})
		}
	}
}
