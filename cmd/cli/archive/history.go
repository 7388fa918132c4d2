package archive

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lastcalld/lastcall/agent/api"
)

// A History is drains and their totals. Its JSON is a public format.
type History struct {
	Drains []Drain `json:"drains"` // oldest first
	Totals []Total `json:"totals"` // by reason
	Older  int     `json:"-"`      // how many were left out for their age
}

// A Drain is one row of a History.
type Drain struct {
	URL          string     `json:"url"`
	ID           string     `json:"id"`
	InstanceID   string     `json:"instance_id"`
	Group        string     `json:"group,omitempty"`
	Zone         string     `json:"zone,omitempty"`
	InstanceType string     `json:"instance_type,omitempty"`
	Reason       api.Reason `json:"reason"`
	Started      time.Time  `json:"started"`
	Ended        time.Time  `json:"ended,omitzero"`
	CalledOff    bool       `json:"called_off,omitempty"`
	// Seconds and SecondsToSpare go by the last time in the report if it has no end.
	Seconds        float64  `json:"seconds"`
	SecondsToSpare *float64 `json:"seconds_to_spare,omitempty"` // absent without a deadline
	Jobs           Jobs     `json:"jobs"`
	FailedSteps    []string `json:"failed_steps"` // those that were cut off too
	Losses
	// Error says why there is no report to go by.
	Error   string `json:"error,omitempty"`
	damaged bool
}

// Jobs counts jobs by their outcome.
type Jobs struct {
	Finished         int `json:"finished"`
	Failed           int `json:"failed"`
	HandedBack       int `json:"handed_back"`
	CutOff           int `json:"cut_off"`
	Disconnected     int `json:"disconnected"`
	Expired          int `json:"expired"`
	MessagesReturned int `json:"messages_returned"`
}

func (j *Jobs) add(more Jobs) {
	*j = Jobs{
		j.Finished + more.Finished, j.Failed + more.Failed, j.HandedBack + more.HandedBack, j.CutOff + more.CutOff,
		j.Disconnected + more.Disconnected, j.Expired + more.Expired, j.MessagesReturned + more.MessagesReturned,
	}
}

// Losses are the logs that did not arrive in full.
type Losses struct {
	LogsNotShipped  int   `json:"logs_not_shipped"`
	BytesNotShipped int64 `json:"bytes_not_shipped"`
}

func (l Losses) plus(more Losses) Losses {
	return Losses{l.LogsNotShipped + more.LogsNotShipped, l.BytesNotShipped + more.BytesNotShipped}
}

// A Total sums up the drains of one reason.
type Total struct {
	Reason        api.Reason `json:"reason"`
	Drains        int        `json:"drains"`
	WithoutReport int        `json:"without_report"`
	Jobs          Jobs       `json:"jobs"`
	FailedSteps   int        `json:"failed_steps"`
	Losses
	LeastSecondsToSpare  *float64 `json:"least_seconds_to_spare,omitempty"`
	MedianSecondsToSpare *float64 `json:"median_seconds_to_spare,omitempty"`
}

// History reads the reports of the drains that began at since or later.
func (a *Archive) History(ctx context.Context, since time.Time) (History, error) {
	folders, err := a.drains(ctx)
	if err != nil {
		return History{}, err
	}
	older := map[[2]string]bool{}
	folders = slices.DeleteFunc(folders, func(f folder) bool {
		if f.started().Before(since) {
			older[[2]string{f.instance(), f.id()}] = true
		}
		return f.started().Before(since)
	})
	drains := make([]Drain, len(folders))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	var done atomic.Int64
	for i, f := range folders {
		group.Go(func() (err error) {
			drains[i], err = a.row(ctx, f)
			a.Progress(done.Add(1), int64(len(folders)))
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return History{}, err
	}
	drains = mergeCopies(drains)
	return History{drains, totals(drains), len(older)}, nil
}

// mergeCopies makes one row of a drain that several s3 steps have stored. Their reports
// differ in the logs, and in how late each was saved.
func mergeCopies(rows []Drain) []Drain {
	merged := rows[:0]
	for _, d := range rows {
		n := len(merged) - 1
		if n < 0 || merged[n].ID != d.ID || merged[n].InstanceID != d.InstanceID {
			merged = append(merged, d)
			continue
		}
		kept := &merged[n]
		losses := kept.plus(d.Losses)
		// A damaged report is never hidden, as nobody knows what its step lost.
		if d.damaged || !kept.damaged && d.Error == "" && (kept.Error != "" || d.Seconds > kept.Seconds) {
			*kept = d
		}
		kept.Losses = losses
	}
	return merged
}

func (a *Archive) row(ctx context.Context, f folder) (Drain, error) {
	reason := strings.Split(f.id(), "-")[1]
	d := Drain{URL: a.url(string(f)), ID: f.id(), InstanceID: f.instance(), Reason: api.Reason(reason), Started: f.started(), FailedSteps: []string{}}
	r, err := a.report(ctx, f)
	if isFault(err) {
		d.Error, d.damaged = "report.json: "+err.Error(), !errors.Is(err, errMissing)
		return d, nil
	} else if err != nil {
		return d, err
	}
	d.Group, d.Zone, d.InstanceType, d.Reason = r.Group, r.Zone, r.InstanceType, r.Reason
	d.Started, d.Ended, d.CalledOff, d.Seconds = r.Started, r.Ended, r.CalledOff, r.lastKnown().Sub(r.Started).Seconds()
	if !r.Deadline.IsZero() {
		d.SecondsToSpare = new(r.Deadline.Sub(r.lastKnown()).Seconds())
	}
	jobs := r.Jobs
	d.Jobs = Jobs{jobs.Finished, jobs.Failed, jobs.HandedBack, len(jobs.CutOff), jobs.Disconnected, jobs.Expired, jobs.MessagesReturned}
	d.FailedSteps = append(d.FailedSteps, r.StepsWith(api.StepFailed, api.StepCutOff)...)
	d.LogsNotShipped, d.BytesNotShipped = r.notShipped()
	return d, nil
}

func totals(drains []Drain) []Total {
	byReason, spare := map[api.Reason]Total{}, map[api.Reason][]float64{}
	for _, d := range drains {
		t := byReason[d.Reason]
		t.Reason, t.Drains, t.FailedSteps = d.Reason, t.Drains+1, t.FailedSteps+len(d.FailedSteps)
		t.Losses = t.plus(d.Losses)
		if t.Jobs.add(d.Jobs); d.Error != "" {
			t.WithoutReport++
		}
		if byReason[d.Reason] = t; d.SecondsToSpare != nil {
			spare[d.Reason] = append(spare[d.Reason], *d.SecondsToSpare)
		}
	}
	all := slices.AppendSeq([]Total{}, maps.Values(byReason))
	slices.SortFunc(all, func(a, b Total) int { return cmp.Compare(a.Reason, b.Reason) })
	for i, t := range all {
		if seconds := slices.Sorted(slices.Values(spare[t.Reason])); len(seconds) > 0 {
			all[i].LeastSecondsToSpare, all[i].MedianSecondsToSpare = &seconds[0], &seconds[(len(seconds)-1)/2]
		}
	}
	return all
}

// Damaged returns the drains whose report is there and cannot be read.
func (h History) Damaged() []Drain {
	return slices.DeleteFunc(slices.Clone(h.Drains), func(d Drain) bool { return !d.damaged })
}
