//go:build bench

package bench

import (
	"fmt"
	"io"
	"math"
	"strings"
	"time"
)

// A unit says how a figure is written.
type unit struct {
	name         string
	size         float64 // in seconds, bytes or ones
	moreIsBetter bool
}

var (
	seconds      = unit{name: "s", size: 1}
	milliseconds = unit{name: "ms", size: 1e-3}
	mebibytes    = unit{name: "MiB", size: 1 << 20}
	megabytes    = unit{name: "MB", size: 1e6}
	count        = unit{size: 1}
	throughput   = unit{size: 1, moreIsBetter: true}
)

func (u unit) format(value float64) string {
	return strings.TrimSpace(digits(value/u.size) + " " + u.name)
}

// digits gives three significant digits at most, but the whole of a large number.
func digits(value float64) string {
	if value >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.3g", value)
}

// A row is one measure. Of the two targets, at most one is set.
type row struct {
	measure string
	unit    unit
	ours    float64
	peers   []figure

	atMost *float64
	lead   lead
}

// A figure is a peer's result.
type figure struct {
	peer  string
	value float64
}

// A lead is a target: to be this many times better than a peer. Under 1, it is a budget.
type lead struct {
	over  string
	times float64
}

// A growth is the cost of one piece of work at two sizes.
type growth struct {
	work  string
	sizes [2]int
	took  [2]time.Duration
}

// The tests run one after another, and add to these.
var (
	rows    []row
	growths []growth
)

func record(more ...row) { rows = append(rows, more...) }

// compare fills a row with one figure for each tool. The first tool is lastcall.
func compare[Tool fmt.Stringer](r row, tools []Tool, value func(tool int) float64) row {
	r.ours = value(0)
	for i, peer := range tools[1:] {
		r.peers = append(r.peers, figure{peer.String(), value(i + 1)})
	}
	return r
}

// ratio is how many times better lastcall did than a peer.
func (r row) ratio(peer figure) float64 {
	if r.unit.moreIsBetter {
		return r.ours / peer.value
	}
	return peer.value / r.ours
}

func (r row) target() string {
	verdict := map[bool]string{true: "met", false: "**missed**"}
	if r.atMost != nil {
		return fmt.Sprintf("≤ %s: %s", r.unit.format(*r.atMost), verdict[r.ours <= *r.atMost])
	}
	for _, peer := range r.peers {
		if peer.peer == r.lead.over {
			want := fmt.Sprintf("%g×", r.lead.times)
			if r.lead.times < 1 {
				want = fmt.Sprintf("≤ %.3g times the peer's", 1/r.lead.times)
			}
			return want + ": " + verdict[r.ratio(peer) >= r.lead.times]
		}
	}
	return ""
}

func printTables(w io.Writer) {
	line := func(cells ...string) { fmt.Fprintf(w, "| %s |\n", strings.Join(cells, " | ")) }
	if len(rows) > 0 {
		fmt.Fprint(w, "\n| Measure | lastcall | Peer | Its figure | Ratio | Target |\n|---|--:|---|--:|--:|---|\n")
	}
	for _, r := range rows {
		measure, ours, target := r.measure, r.unit.format(r.ours), r.target()
		if len(r.peers) == 0 {
			line(measure, ours, "", "", "", target)
		}
		for _, peer := range r.peers {
			ratio := digits(math.Round(100*r.ratio(peer))/100) + "×"
			if r.ratio(peer) < 1 {
				ratio = "**" + ratio + "**"
			}
			line(measure, ours, peer.peer, r.unit.format(peer.value), ratio, target)
			measure, ours, target = "", "", ""
		}
	}
	if len(growths) > 0 {
		fmt.Fprint(w, "\n| Work | n | Time | n | Time | Growth |\n|---|--:|--:|--:|--:|--:|\n")
	}
	for _, g := range growths {
		small, large := g.took[0].Seconds(), g.took[1].Seconds()
		line(g.work, fmt.Sprint(g.sizes[0]), milliseconds.format(small), fmt.Sprint(g.sizes[1]), milliseconds.format(large), fmt.Sprintf("%.1f×", large/small))
	}
}
