package doctor

import (
	"fmt"
	"strings"

	"github.com/lastcalld/lastcall/drain/finding"
)

// A Report is the outcome of Examine. Its JSON is a public format.
type Report struct {
	OK       bool     `json:"ok"` // nothing failed
	Findings []Entry  `json:"findings"`
	Skipped  []string `json:"skipped,omitempty"` // checks that a failure ruled out
}

// An Entry is a finding and the check that made it.
type Entry struct {
	Check string `json:"check"`
	finding.Finding
}

func (r *Report) add(check string, found findings) {
	for _, each := range found {
		r.Findings = append(r.Findings, Entry{check, each})
	}
}

func (r Report) count(level finding.Level) (n int) {
	for _, entry := range r.Findings {
		if entry.Level == level {
			n++
		}
	}
	return n
}

// String gives each fix a line to itself, so that it can be pasted whole.
func (r Report) String() string {
	labels := map[finding.Level]string{finding.OK: "ok", finding.Warning: "WARN", finding.Failure: "FAIL"}
	width := 0
	for _, entry := range r.Findings {
		width = max(width, len(entry.Check))
	}
	var out strings.Builder
	for _, entry := range r.Findings {
		fmt.Fprintf(&out, "%-4s  %-*s  %s\n", labels[entry.Level], width, entry.Check, entry.Message)
		if entry.Fix != "" {
			fmt.Fprintf(&out, "%*s%s\n", width+10, "", entry.Fix)
		}
	}
	if len(r.Skipped) > 0 {
		fmt.Fprintf(&out, "\nNot checked until that is mended: %s.", strings.Join(r.Skipped, ", "))
	}
	fmt.Fprintf(&out, "\n%d ok, %d to look at, %d failed.\n", r.count(finding.OK), r.count(finding.Warning), r.count(finding.Failure))
	return out.String()
}
