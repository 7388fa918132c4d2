package archive

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cmd/cli/timeline"
	"github.com/lastcalld/lastcall/drain/s3"
	"github.com/lastcalld/lastcall/internal/logship"
	"github.com/lastcalld/lastcall/internal/when"
	"github.com/lastcalld/lastcall/internal/words"
)

const (
	// MaxReport leaves room for the first release, whose reports listed every file.
	MaxReport = 256 << 20
	// maxNamed is how many logs a timeline names.
	maxNamed = 5
)

// A Report is a report.json, or what lastcall report --json printed.
type Report struct {
	s3.Report
	JSON []byte // as it was stored
}

// ParseReport returns a report whose words are safe to print.
func ParseReport(text []byte) (Report, error) {
	r := Report{JSON: bytes.TrimPrefix(text, []byte("\ufeff"))}
	if err := json.Unmarshal(r.JSON, &r.Report); err != nil {
		return r, fmt.Errorf("it is not a drain's report: %w", err)
	}
	if r.Started.IsZero() || r.Reason == "" {
		return r, errors.New(`it is not a drain's report: it lacks "started" or "reason"`)
	}
	for _, text := range []*string{&r.ID, &r.InstanceID, &r.Group, &r.Zone, &r.InstanceType, (*string)(&r.Reason)} {
		*text = timeline.Printable(*text)
	}
	for i, phase := range r.Phases {
		r.Phases[i].Phase = api.Phase(timeline.Printable(string(phase.Phase)))
	}
	return r, nil
}

func (a *Archive) report(ctx context.Context, f folder) (Report, error) {
	var text bytes.Buffer
	if err := a.get(ctx, string(f)+"/report.json", MaxReport, &text); err != nil {
		return Report{}, err
	}
	r, err := ParseReport(text.Bytes())
	if err != nil {
		return r, fault{err}
	}
	return r, nil
}

// instanceDrains returns the drains of the one instance that the archive's folder is for.
func (a *Archive) instanceDrains(ctx context.Context) ([]folder, error) {
	drains, err := a.drains(ctx)
	switch {
	case err != nil:
		return nil, err
	case len(drains) == 0:
		return nil, fmt.Errorf("%s holds no drain; end the URL with an instance's id, which lastcall history lists", a.url(a.prefix))
	case slices.ContainsFunc(drains, func(f folder) bool { return f.instance() != drains[0].instance() }):
		newest, _ := strings.CutSuffix(string(drains[len(drains)-1]), "/"+drains[len(drains)-1].id())
		return nil, fmt.Errorf("%s holds several instances; name one, such as %s", a.url(a.prefix), a.url(newest))
	}
	return drains, nil
}

// LatestReport returns the report of the newest drain that has one. It tells warn of any newer drain.
func (a *Archive) LatestReport(ctx context.Context, warn func(string)) (Report, error) {
	drains, err := a.instanceDrains(ctx)
	if err != nil {
		return Report{}, err
	}
	for i := len(drains) - 1; ; i-- {
		r, err := a.report(ctx, drains[i])
		if isFault(err) {
			err = fmt.Errorf("cannot read %s/report.json: %w", a.url(string(drains[i])), err)
		}
		if i == 0 || !errors.Is(err, errMissing) {
			return r, err
		}
		warn(err.Error())
	}
}

// lastKnown is when the drain ended, or else the last time that the report tells of.
func (r Report) lastKnown() time.Time {
	last := when.Latest(r.Started, r.Jobs.LastEnded)
	for _, phase := range r.Phases {
		last = when.Latest(last, phase.Started)
	}
	for _, step := range r.Steps {
		last = when.Latest(last, when.Latest(step.Started, step.Ended))
	}
	return cmp.Or(r.Ended, last)
}

// notShipped counts the logs that are not whole, and the bytes that they lack.
func (r Report) notShipped() (logs int, size int64) {
	paths := map[logship.Path]bool{}
	for _, remark := range r.Logs.NotShipped {
		if paths[remark.Path] = true; remark.From != nil && remark.To != nil {
			size += *remark.To - *remark.From
		}
	}
	return len(paths) + r.Logs.Unlisted.NotShipped, max(size, r.Logs.BytesNotShipped)
}

// Draw returns the drain's timeline, and what became of its logs.
func (r Report) Draw(palette timeline.Palette) string {
	var out strings.Builder
	out.WriteString(timeline.Draw(r.Report.Report, 0, r.lastKnown().Local(), palette) + "\n")
	if place := slices.DeleteFunc([]string{r.Group, r.Zone, r.InstanceType}, func(s string) bool { return s == "" }); len(place) > 0 {
		fmt.Fprintf(&out, "Instance: %s.\n", strings.Join(place, ", "))
	}
	if r.Logs.NotShipped != nil { // only a report from the bucket has logs
		fmt.Fprintf(&out, "Logs: %s.\n", r.Logs)
	}
	if logs, size := r.notShipped(); logs > 0 {
		fmt.Fprintln(&out, palette.Paint(timeline.Red, fmt.Sprintf("Not shipped in full: %s, %s.", words.Count(logs, "log"), words.Bytes(size))))
		for _, remark := range r.Logs.NotShipped[:min(len(r.Logs.NotShipped), maxNamed)] {
			fmt.Fprintf(&out, "  %s: %s\n", remark.Path, timeline.Printable(remark.Reason))
		}
	}
	if r.Ended.IsZero() {
		fmt.Fprintln(&out, "The report was saved before the drain had ended.")
	}
	return strings.TrimRight(out.String(), "\n") + "\n"
}
