//go:build bench

package bench

import (
	"fmt"
	"math"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/test/rig"
)

const (
	// copies of each daemon idle at once, and the median counts.
	copies = 3
	// stagger keeps the polls of different processes apart: the first to wake a core pays the most.
	stagger = 55 * time.Millisecond
)

func measureIdle(t *testing.T) {
	all, idleFor := watchers(t), unlessShort(5*time.Minute, 30*time.Second)
	var worked []*rig.Rig
	for range copies {
		worked = append(worked, afterBurst(t))
	}
	rigs := make([][]*rig.Rig, len(all))
	next := time.NewTicker(stagger)
	defer next.Stop()
	for range copies {
		for i, w := range all {
			<-next.C
			rigs[i] = append(rigs[i], startWatcher(t, w))
		}
	}
	time.Sleep(2 * time.Second) // starting up is not idling

	cpu, requests, calls := meter(rigs, func(r *rig.Rig) float64 { return cpuTime(t, r.Daemon).Seconds() }),
		meter(rigs, func(r *rig.Rig) float64 { return float64(r.Count("imds")) }),
		meter(rigs, func(r *rig.Rig) float64 { return float64(r.Count("autoscaling")) })
	time.Sleep(idleFor)

	resident := func(rigs []*rig.Rig, field string) float64 {
		var sizes samples
		for _, r := range rigs {
			sizes = append(sizes, memory(t, r.Daemon, field))
		}
		return sizes.median()
	}
	record(
		compare(row{measure: fmt.Sprintf("Idle RSS after %g minutes", idleFor.Minutes()), unit: mebibytes, atMost: new(30.0 * (1 << 20))},
			all, func(i int) float64 { return resident(rigs[i], "VmRSS") }),
		compare(row{measure: "Of that, not the binary's own pages", unit: mebibytes},
			all, func(i int) float64 { return resident(rigs[i], "RssAnon") }),
		row{measure: "Idle RSS after a burst of jobs", unit: mebibytes, ours: resident(worked, "VmRSS"), atMost: new(30.0 * (1 << 20))},
		compare(row{measure: "Idle CPU a minute", unit: milliseconds, lead: lead{eagerLifecycled, 1 / 1.5}},
			all, func(i int) float64 { return cpu(i) / idleFor.Minutes() }),
		compare(row{measure: "Idle IMDS requests a second", unit: count, atMost: new(4.0)},
			all, func(i int) float64 { return requests(i) / idleFor.Seconds() }),
		// A member reads its own entry again every two minutes.
		row{measure: "Idle Auto Scaling calls", unit: count, ours: calls(0), atMost: new(math.Ceil(idleFor.Minutes() / 2))},
	)
}

// meter reads a counter on every rig. What it returns gives the median rise since then among one watcher's rigs.
func meter(rigs [][]*rig.Rig, read func(*rig.Rig) float64) func(watcher int) float64 {
	before := map[*rig.Rig]float64{}
	for _, r := range slices.Concat(rigs...) {
		before[r] = read(r)
	}
	return func(watcher int) float64 {
		var rises samples
		for _, r := range rigs[watcher] {
			rises = append(rises, read(r)-before[r])
		}
		return rises.median()
	}
}

// afterBurst returns a daemon that has held 1,000 jobs at once, while 5,000 more came and went.
func afterBurst(t *testing.T) *rig.Rig {
	r := serve(rig.New(t))
	defer holdJobs(t, r, 1000)()
	startJobs(t, r, 5000)
	return r
}

func measureBinary(t *testing.T) {
	size := func(path string) float64 {
		file, err := os.Stat(path)
		must(t, err)
		return float64(file.Size())
	}
	binary := row{measure: "Stripped binary", unit: megabytes, ours: size(rig.Binary(t)), atMost: new(25e6)}
	if installed(t, "lifecycled") {
		binary.peers = []figure{{"lifecycled", size(locate(t, "lifecycled"))}}
	}
	record(binary)
}
