package timeline

import (
	"math"
	"strings"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
)

// minPanel fits a phase's name, and its length, between two borders.
const minPanel = 10

// A panel is one phase of the chart, or the time between the drain and its
// deadline. Each has a scale of its own, so that a two-second stop still shows
// beside a three-hour cordon, and a three-second drain beside its two minutes.
type panel struct {
	span
	title   string
	unused  bool
	columns int
}

// An axis is the panels from left to right.
type axis []panel

// newAxis shares out columns, borders included: a minimum for each panel, and
// the rest by length.
func newAxis(report api.Report, end time.Time, columns int) (panels axis) {
	from := report.Started
	for i, phase := range report.Phases {
		to := end
		if i+1 < len(report.Phases) {
			to = report.Phases[i+1].Started
		}
		panels = append(panels, panel{span: span{from, to}, title: string(phase.Phase)})
		from = to
	}
	if len(panels) == 0 {
		panels = axis{{span: span{from, end}, title: string(drain.Cordon)}}
	}
	if report.Deadline.After(end) {
		panels = append(panels, panel{span: span{end, report.Deadline}, title: "left", unused: true})
	}

	// The time left takes a fifth of the free columns at most: nothing is drawn in it.
	weight := func(p panel) float64 {
		length := p.length()
		if p.unused {
			length = min(length, end.Sub(report.Started)/4)
		}
		return float64(max(length, 1))
	}
	var total float64
	for _, p := range panels {
		total += weight(p)
	}
	free := max(columns-1-len(panels)*(minPanel+1), 0)
	rest := free
	for i, p := range panels {
		share := int(float64(free) * weight(p) / total)
		panels[i].columns = minPanel + share
		rest -= share
	}
	panels[0].columns += rest
	return panels
}

// column returns how many of the panel's columns lie before t.
func (p panel) column(t time.Time) int {
	part := float64(t.Sub(p.from)) / float64(max(p.length(), 1))
	return int(math.Round(min(max(part, 0), 1) * float64(p.columns)))
}

// cells draws the part of a row that falls in the panel.
func (p panel) cells(r row) string {
	cells := []rune(strings.Repeat(" ", p.columns))
	fill := func(s span, glyph rune, visible bool) {
		if s.from.IsZero() || p.unused {
			return
		}
		from, to := p.column(s.from), p.column(s.to)
		if visible {
			from = min(from, p.columns-1)
			to = max(to, from+1)
		}
		for i := from; i < to; i++ {
			cells[i] = glyph
		}
	}
	fill(r.ahead, '░', false)
	fill(r.ran, '█', p.title == string(r.phase))
	return string(cells)
}

// bar draws a row across all panels.
func (a axis) bar(palette Palette, r row) string {
	_, ink := r.look()
	border := palette.Paint(Dim, "│")
	parts := make([]string, len(a))
	for i, p := range a {
		parts[i] = palette.Paint(ink, p.cells(r))
	}
	return border + strings.Join(parts, border) + border
}

// edge draws the top or bottom of the chart with its corners, and a label in each panel.
func (a axis) edge(palette Palette, left, joint, right string, label func(panel) string) string {
	parts := make([]string, len(a))
	for i, p := range a {
		stroke, text := "─", " "+label(p)+" "
		if p.unused {
			stroke = "╌"
		}
		parts[i] = palette.Paint(Dim, stroke) + text + palette.Paint(Dim, strings.Repeat(stroke, max(p.columns-1-width(text), 0)))
	}
	return palette.Paint(Dim, left) + strings.Join(parts, palette.Paint(Dim, joint)) + palette.Paint(Dim, right)
}
