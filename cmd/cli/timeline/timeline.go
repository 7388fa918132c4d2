// Package timeline draws a drain's report for people, in 80 columns: a bar for
// the jobs and for each step, against the phases and the deadline.
package timeline

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
)

const (
	lineWidth   = 79
	minName     = len("notice")
	maxName     = 20
	lengthWidth = len("59m59s")
)

// Draw returns the timeline of a drain. One that still runs is drawn up to now,
// with the jobs that it waits for, which no report holds. Times of day are in now's zone.
func Draw(report api.Report, runningJobs int, now time.Time, palette Palette) string {
	d := drawing{Report: report, palette: palette, zone: now.Location(), end: cmp.Or(report.Ended, now), nameWidth: minName}
	rows := rowsOf(report, runningJobs, d.end)
	for _, r := range rows {
		d.nameWidth = min(max(d.nameWidth, width(r.name)), maxName)
	}
	d.headline()
	d.chart(rows)
	d.details(rows)
	return strings.TrimRight(d.out.String(), "\n") + "\n"
}

type drawing struct {
	api.Report
	palette   Palette
	zone      *time.Location
	end       time.Time
	nameWidth int
	out       strings.Builder
}

func (d *drawing) line(parts ...string) { d.out.WriteString(strings.Join(parts, "") + "\n") }

func (d *drawing) headline() {
	d.line(d.palette.Paint(Bold, fmt.Sprintf("Drain of %s (%s)", d.InstanceID, d.Reason)),
		d.palette.Paint(Dim, ", "+d.Started.In(d.zone).Format("2006-01-02 15:04:05 MST")))

	verb, ink := "Drained in", Green
	switch {
	case d.CalledOff:
		verb, ink = "Called off after", Cyan
	case d.Ended.IsZero():
		verb, ink = "Draining for", Cyan
	}
	margin := "with no deadline"
	switch left := d.Deadline.Sub(d.end); {
	case d.Deadline.IsZero():
	case left >= 0:
		margin = Short(left) + " before the deadline"
	default:
		margin, ink = Short(-left)+" past the deadline", Red
	}
	d.line(d.palette.Paint(ink, fmt.Sprintf("%s %s, %s.", verb, Short(d.end.Sub(d.Started)), margin)))
	d.line()
}

func (d *drawing) chart(rows []row) {
	indent := strings.Repeat(" ", len("x ")+d.nameWidth+1+lengthWidth+1)
	columns := lineWidth - len(indent)
	panels := newAxis(d.Report, d.end, columns)

	d.line(indent, panels.edge(d.palette, "┌", "┬", "┐", func(p panel) string { return p.title }))
	for _, r := range rows {
		length := ""
		if !r.ran.from.IsZero() {
			length = Short(r.ran.length())
		}
		d.line(d.label(r), fmt.Sprintf(" %*s ", lengthWidth, length), panels.bar(d.palette, r))
	}
	d.line(indent, panels.edge(d.palette, "└", "┴", "┘", func(p panel) string { return Short(p.length()) }))

	left, right := d.clock(d.Started), d.clock(d.end)
	if panels[len(panels)-1].unused {
		right = "deadline " + d.clock(d.Deadline)
	}
	if slices.ContainsFunc(rows, func(r row) bool { return !r.ahead.from.IsZero() }) {
		left += "   ░ uploading early"
	}
	d.line(indent, d.palette.Paint(Dim, fit(left, columns-width(right))+right))
	d.line()
}

func (d *drawing) details(rows []row) {
	if len(d.Notices) > 1 {
		for _, notice := range d.Notices {
			detail := fmt.Sprintf("%s at %s", notice.Reason, d.clock(notice.Seen))
			if !notice.Deadline.IsZero() {
				detail += ", deadline " + d.clock(notice.Deadline)
			}
			d.detail(row{name: "notice", detail: detail})
		}
	}
	for _, r := range rows {
		d.detail(r)
	}
	if !d.HookCompleted.IsZero() {
		d.detail(row{name: "hook", status: api.StepDone, detail: "completed at " + d.clock(d.HookCompleted)})
	}
}

func (d *drawing) detail(r row) {
	indent := strings.Repeat(" ", len("x ")+d.nameWidth+2)
	d.line(d.label(r), "  ", strings.Join(Wrap(r.detail, lineWidth-len(indent)), "\n"+indent))
}

func (d *drawing) label(r row) string {
	mark, ink := r.look()
	return d.palette.Paint(ink, mark) + " " + fit(r.name, d.nameWidth)
}

// clock adds the day to a time that could be taken for another day's.
func (d *drawing) clock(t time.Time) string {
	if t.Sub(d.Started) >= 12*time.Hour {
		return t.In(d.zone).Format("Jan 2 " + time.TimeOnly)
	}
	return t.In(d.zone).Format(time.TimeOnly)
}
