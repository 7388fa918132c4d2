package archive

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/lastcalld/lastcall/cmd/cli/timeline"
	"github.com/lastcalld/lastcall/internal/words"
)

// A table lines up columns of text from the bucket.
type table struct{ *tabwriter.Writer }

func newTable(out io.Writer) table { return table{tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)} }

func (t table) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = cmp.Or(timeline.Printable(cell), "-")
	}
	fmt.Fprintln(t, strings.Join(cells, "\t"))
}

// Print writes a row for each drain, and then the totals.
func (h History) Print(out io.Writer) error {
	t := newTable(out)
	t.row("STARTED (UTC)", "INSTANCE", "REASON", "TOOK", "TO SPARE", "JOBS", "TROUBLE")
	for _, d := range h.Drains {
		took, trouble := duration(&d.Seconds), []string{}
		switch {
		case d.Error != "":
			took, trouble = "", append(trouble, d.Error)
		case d.CalledOff:
			trouble = append(trouble, "called off")
		case d.Ended.IsZero():
			trouble = append(trouble, "report has no end")
		}
		if len(d.FailedSteps) > 0 {
			trouble = append(trouble, "failed: "+strings.Join(d.FailedSteps, ", "))
		}
		if d.LogsNotShipped > 0 {
			trouble = append(trouble, "not shipped: "+d.lost())
		}
		t.row(d.Started.UTC().Format(time.DateTime), d.InstanceID, string(d.Reason), took, duration(d.SecondsToSpare), d.Jobs.String(), strings.Join(trouble, "; "))
	}
	fmt.Fprintln(t)
	t.row("REASON", "DRAINS", "NO REPORT", "FAILED STEPS", "NOT SHIPPED", "LEAST TO SPARE", "MEDIAN", "JOBS")
	for _, sum := range h.Totals {
		t.row(string(sum.Reason), fmt.Sprint(sum.Drains), fmt.Sprint(sum.WithoutReport), fmt.Sprint(sum.FailedSteps), sum.lost(),
			duration(sum.LeastSecondsToSpare), duration(sum.MedianSecondsToSpare), sum.Jobs.String())
	}
	return t.Flush()
}

func duration(seconds *float64) string {
	switch {
	case seconds == nil:
		return ""
	case *seconds < 0:
		return duration(new(-*seconds)) + " late"
	}
	return timeline.Short(time.Duration(*seconds * float64(time.Second)))
}

func (j Jobs) String() string {
	var parts []string
	for i, n := range []int{j.Finished, j.Failed, j.HandedBack, j.CutOff, j.Disconnected, j.Expired} {
		if n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", []string{"finished", "failed", "handed back", "cut off", "disconnected", "expired"}[i]))
		}
	}
	if j.MessagesReturned > 0 {
		parts = append(parts, words.Count(j.MessagesReturned, "message")+" returned")
	}
	return strings.Join(parts, ", ")
}

func (l Losses) lost() string {
	switch {
	case l.LogsNotShipped == 0:
		return ""
	case l.BytesNotShipped == 0:
		return words.Count(l.LogsNotShipped, "log")
	}
	return words.Bytes(l.BytesNotShipped) + " of " + words.Count(l.LogsNotShipped, "log")
}

// PrintLogs writes the logs' names, with what they take in the bucket.
func PrintLogs(out io.Writer, logs []*Log) error {
	t := newTable(out)
	t.row("COMPRESSED", "ROTATED FILES", "DRAINS", "LOG")
	for _, log := range logs {
		drains, rotated, size := map[string]bool{}, map[string]bool{}, int64(0)
		for _, v := range log.versions {
			if drains[v.drain.id()], size = true, size+v.storedSize(); v.rotated {
				rotated[v.name] = true
			}
		}
		t.row(words.Bytes(size), fmt.Sprint(len(rotated)), fmt.Sprint(len(drains)), log.Name)
	}
	return t.Flush()
}
