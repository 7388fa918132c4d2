//go:build bench

package fleet_test

import (
	"flag"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/test/sim/fleet"
)

var (
	sizes    = flag.String("sizes", "100,1000,5000", "the fleets' sizes")
	detailed = flag.Bool("calls", false, "also count the calls by phase and by operation")
	assumed  = fleet.Standard(0)
)

func init() {
	a := &assumed
	flag.Uint64Var(&a.Seed, "seed", a.Seed, "the seed of job lengths and jitter")
	flag.IntVar(&a.Burst, "burst", a.Burst, "the size of Auto Scaling's bucket of calls")
	flag.Float64Var(&a.Rate, "rate", a.Rate, "the calls a second that refill it")
	flag.Float64Var(&a.Demand, "demand", a.Demand, "the share of the instances that stay that has work after the scale-in")
	flag.BoolVar(&a.InTurn, "in-turn", a.InTurn, "give a job to the worker that has waited longest, not to a random one")
	flag.DurationVar(&a.Terminating, "terminating", a.Terminating, "how long an instance that leaves waits for its hook to open")
	flag.DurationVar(&a.Heartbeat, "heartbeat", a.Heartbeat, "the hook's heartbeat timeout")
	flag.DurationVar(&a.Interval, "interval", a.Interval, "imds.interval")
}

// launchTargets is how soon 5,000 new instances must all be at work, under the standard limit.
var launchTargets = map[fleet.Way]time.Duration{fleet.Protection: 9 * time.Minute, fleet.Tagged: 5 * time.Minute, fleet.Inherited: 5 * time.Minute}

// TestFleets prints a table for each size. To run fewer ways: -run Fleets//way/protection.
func TestFleets(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(300))
	for size := range strings.SplitSeq(*sizes, ",") {
		scenario := assumed
		if scenario.Size, _ = strconv.Atoi(size); scenario.Size < 3 {
			t.Fatalf("-sizes has %q; give numbers from 3 up, such as 100,1000", size)
		}
		t.Run(size, func(t *testing.T) {
			all := compare(t, scenario)
			fmt.Printf("\n%+v\n\n%s\n", scenario, table(scenario.Size, all))
			for way, target := range launchTargets {
				if r, ran := all[way]; ran && scenario == fleet.Standard(5000) && (r.AtWork == 0 || r.AtWork > target) {
					t.Errorf("%s: all at work after %s, want %s at most", way, span(r.AtWork, "never"), target)
				}
			}
		})
	}
}

type row struct {
	title string
	cell  func(fleet.Result) string
}

var rows = []row{
	{"Jobs finished", func(r fleet.Result) string { return number(r.Finished) }},
	{"Jobs cut off", func(r fleet.Result) string { return number(r.CutOff) }},
	{"Refused: not protected", func(r fleet.Result) string { return number(r.Refused) }},
	{"Refused: not in service", func(r fleet.Result) string { return number(r.TurnedAway) }},
	{"Wait for a grant, p99", func(r fleet.Result) string { return span(r.Wait, "0 s") }},
	{"Hooks expired", func(r fleet.Result) string { return number(r.HooksExpired) }},
	{"Left protected", func(r fleet.Result) string { return number(r.LeftProtected) }},
	{"Longest protected while idle", func(r fleet.Result) string { return span(r.IdleProtected, "0 s") }},
	{"Calls", func(r fleet.Result) string { return number(r.Calls.All) }},
	{"Calls throttled", func(r fleet.Result) string { return number(r.Calls.Throttled) }},
	{"Busy half hour: re-reads", func(r fleet.Result) string { return number(r.Rereads) }},
	{"Busy half hour: other calls", func(r fleet.Result) string { return number(r.ByPhase[fleet.Busy].All - r.Rereads) }},
	{"Launch: all at work", func(r fleet.Result) string { return span(r.AtWork, "never") }},
	{"Scale-in: half gone", func(r fleet.Result) string { return span(r.HalfScaledIn, "never") }},
	{"Scale-in: all gone", func(r fleet.Result) string { return span(r.ScaledIn, "never") }},
	{"Hint: half replaced", func(r fleet.Result) string { return span(r.Replaced, "never") }},
}

func callRows(all results) (rows []row) {
	add := func(title string, pick func(fleet.Result) fleet.Calls) {
		rows = append(rows, row{title, func(r fleet.Result) string {
			calls := pick(r)
			return number(calls.All-calls.Throttled) + " of " + number(calls.All)
		}})
	}
	for _, phase := range fleet.Phases {
		add("Answered from "+span(time.Duration(phase), "the start"), func(r fleet.Result) fleet.Calls { return r.ByPhase[phase] })
	}
	seen := map[string]fleet.Calls{}
	for _, r := range all {
		maps.Copy(seen, r.ByOperation)
	}
	for _, operation := range slices.Sorted(maps.Keys(seen)) {
		add(operation, func(r fleet.Result) fleet.Calls { return r.ByOperation[operation] })
	}
	return rows
}

// table is Markdown, with a column for each way that ran.
func table(size int, all results) string {
	ways := slices.DeleteFunc(slices.Clone(fleet.Ways), func(way fleet.Way) bool { return all[way].Finished == 0 })
	var out strings.Builder
	line := func(title string, cell func(fleet.Way) string) {
		fmt.Fprintf(&out, "| %-30s |", title)
		for _, way := range ways {
			fmt.Fprintf(&out, " %10s |", cell(way))
		}
		out.WriteByte('\n')
	}
	line(number(size)+" instances", func(way fleet.Way) string { return string(way) })
	line("---", func(fleet.Way) string { return "--:" })
	shown := rows
	if *detailed {
		shown = slices.Concat(rows, callRows(all))
	}
	for _, row := range shown {
		line(row.title, func(way fleet.Way) string { return row.cell(all[way]) })
	}
	return out.String()
}

func number(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", number(n/1000), n%1000)
}

func span(d time.Duration, zero string) string {
	switch {
	case d == 0:
		return zero
	case d < 100*time.Second:
		return fmt.Sprintf("%.0f s", d.Seconds())
	case d < 10*time.Minute:
		return fmt.Sprintf("%.1f min", d.Minutes())
	default:
		return fmt.Sprintf("%.0f min", d.Minutes())
	}
}
