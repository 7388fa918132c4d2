package timeline

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/words"
)

// maxNamedJobs keeps a drain that cut off thousands of jobs on one screen.
const maxNamedJobs = 5

// A span is a stretch of time. With a zero start it is no time at all.
type span struct{ from, to time.Time }

func (s span) length() time.Duration { return s.to.Sub(s.from) }

// A row is a step, or the jobs.
type row struct {
	name   string
	phase  drain.Phase
	status api.StepStatus
	ahead  span // work before its turn
	ran    span
	detail string
}

// look returns the row's mark and ink. The mark alone tells the status.
func (r row) look() (string, Ink) {
	switch r.status {
	case api.StepDone:
		return "✓", Green
	case api.StepFailed:
		return "✗", Red
	case api.StepCutOff:
		return "!", Yellow
	case api.StepRunning:
		return "▸", Cyan
	default:
		return "·", Dim
	}
}

// rowsOf lists the jobs, if there were any, and then the steps by phase.
func rowsOf(report api.Report, runningJobs int, end time.Time) (rows []row) {
	switch jobs := report.Jobs; {
	case runningJobs > 0:
		r := jobsRow(jobs, span{report.Started, end})
		r.status, r.detail = api.StepRunning, fmt.Sprintf("%d running, %s", runningJobs, r.detail)
		rows = append(rows, r)
	case jobs.Total()+jobs.MessagesReturned > 0:
		rows = append(rows, jobsRow(jobs, span{report.Started, cmp.Or(jobs.LastEnded, end)}))
	}
	for _, step := range report.Steps {
		if step.Status == api.StepPending && !report.Ended.IsZero() {
			step.Status, step.Detail = api.StepSkipped, "the drain ended before its turn"
		}
		rows = append(rows, stepRow(step, end))
	}
	slices.SortStableFunc(rows, func(a, b row) int {
		return slices.Index(drain.Phases, a.phase) - slices.Index(drain.Phases, b.phase)
	})
	return rows
}

func jobsRow(jobs api.JobsReport, ran span) row {
	r := row{name: "jobs", phase: drain.Cordon, status: api.StepDone, ran: ran}
	r.detail = strings.TrimSuffix(jobs.String(), ", 0 cut off")
	if n := len(jobs.CutOff); n > 0 {
		ids := strings.Join(jobs.CutOff[:min(n, maxNamedJobs)], ", ")
		if n > maxNamedJobs {
			ids += ", …"
		}
		r.status = api.StepCutOff
		r.detail += " (" + ids + ")"
	}
	if n := jobs.MessagesReturned; n > 0 {
		r.detail += "; " + words.Count(n, "message") + " returned"
	}
	return r
}

func stepRow(step api.StepReport, end time.Time) row {
	end = cmp.Or(step.Ended, end)
	texts := slices.DeleteFunc([]string{step.Error, step.Detail}, func(s string) bool { return s == "" })
	detail := strings.Join(texts, "; ")
	if status := strings.ReplaceAll(string(step.Status), "_", " "); detail == "" {
		detail = status
	} else if step.Status != api.StepDone {
		detail = status + ": " + detail
	}
	return row{
		name: Printable(step.Name), phase: step.Phase, status: step.Status, detail: detail,
		ahead: span{step.Prepared, cmp.Or(step.Started, end)},
		ran:   span{step.Started, end},
	}
}
