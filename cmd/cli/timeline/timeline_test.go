package timeline

import (
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
)

var update = flag.Bool("update", false, "rewrite the drawings in testdata")

// at is this many seconds into a drain.
func at(seconds float64) time.Time {
	return time.Date(2026, 3, 14, 9, 30, 0, 0, time.UTC).Add(time.Duration(seconds * float64(time.Second)))
}

func phasesAt(starts ...float64) (phases []api.PhaseReport) {
	for i, start := range starts {
		phases = append(phases, api.PhaseReport{Phase: drain.Phases[i], Started: at(start)})
	}
	return phases
}

func step(name string, phase drain.Phase, status api.StepStatus, from, to float64, detail string) api.StepReport {
	return api.StepReport{Name: name, Phase: phase, Status: status, Started: at(from), Ended: at(to), Detail: detail}
}

func drains() map[string]api.Report {
	logs := step("s3", drain.Flush, api.StepDone, 2.9, 3.2, "shipped 12 files, 48 MiB, to s3://example-logs/drains/i-0123456789abcdef0/")
	logs.Prepared = at(0)
	failed := step("checkpoint-every-open-session", drain.Cordon, api.StepFailed, 0, 31, "")
	failed.Error = "exit status 1:\n\x1b[2Jno space left on device"
	return map[string]api.Report{
		"quick": {
			Reason: drain.Spot, Deadline: at(120), Ended: at(3.2), HookCompleted: at(3.21), Phases: phasesAt(0, 2.1, 2.9),
			Jobs: api.JobsReport{Finished: 2, LastEnded: at(1.4)},
			Steps: []api.StepReport{
				logs,
				step("route53", drain.Cordon, api.StepDone, 0, 2.1, "removed 10.0.0.7 from workers.example.com"),
				step("elb", drain.Cordon, api.StepDone, 0, 0.004, "in no target group"),
				step("service", drain.Stop, api.StepDone, 2.1, 2.9, "stopped encoder.service"),
			},
		},
		"hours": {
			Reason: drain.Manual, Ended: at(10802.3), Phases: phasesAt(0, 10800, 10802),
			Jobs: api.JobsReport{Finished: 1, LastEnded: at(10800)},
			Steps: []api.StepReport{
				step("elb", drain.Cordon, api.StepDone, 0, 300, "deregistered from 2 target groups"),
				step("service", drain.Stop, api.StepDone, 10800, 10802, ""),
				step("s3", drain.Flush, api.StepDone, 10802, 10802.3, "shipped 3 files"),
			},
		},
		"troubled": {
			Reason: drain.Spot, Deadline: at(120), Ended: at(102), Phases: phasesAt(0, 85, 100),
			Notices: []api.Notice{{Reason: drain.Lifecycle, Seen: at(0)}, {Reason: drain.Spot, Seen: at(2), Deadline: at(120)}},
			Jobs:    api.JobsReport{Finished: 3, CutOff: strings.Fields("a b c d e f g"), LastEnded: at(91), MessagesReturned: 7},
			Steps: []api.StepReport{
				failed,
				step("service", drain.Stop, api.StepCutOff, 85, 100, "killed encoder.service"),
				{Name: "notify", Phase: drain.Flush, Status: api.StepSkipped, Detail: "only for maintenance"},
			},
		},
		"running": {
			Reason: drain.Spot, Deadline: at(120), Phases: phasesAt(0),
			Steps: []api.StepReport{
				{Name: "sqs", Phase: drain.Cordon, Status: api.StepRunning, Started: at(0)},
				{Name: "service", Phase: drain.Stop, Status: api.StepPending},
				{Name: "s3", Phase: drain.Flush, Status: api.StepPending, Prepared: at(0)},
			},
		},
		"cordon-only": {
			Reason: drain.Hibernate, Ended: at(2), Phases: phasesAt(0),
			Steps: []api.StepReport{
				step("route53", drain.Cordon, api.StepDone, 0, 2, ""),
				{Name: "service", Phase: drain.Stop, Status: api.StepPending},
			},
		},
		"empty": {Reason: drain.Maintenance, Ended: at(0), CalledOff: true, Phases: phasesAt(0, 0, 0)},
		"late":  {Reason: drain.Shutdown, Deadline: at(10), Ended: at(12), Phases: phasesAt(0, 4, 8)},
	}
}

func TestDrawings(t *testing.T) {
	for name, report := range drains() {
		t.Run(name, func(t *testing.T) {
			report.InstanceID, report.Started = "i-0123456789abcdef0", at(0)
			running := map[string]int{"running": 2}[name]
			got, golden := Draw(report, running, at(40), Palette{}), filepath.Join("testdata", name+".txt")
			if *update {
				if err := os.WriteFile(golden, []byte(got), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			if want, err := os.ReadFile(golden); err != nil || got != string(want) {
				t.Errorf("got:\n%s\nwant (%v):\n%s", got, err, want)
			}
			colored := Draw(report, running, at(40), Palette{Color: true})
			if colored == got || regexp.MustCompile("\x1b\\[[0-9]+m").ReplaceAllString(colored, "") != got {
				t.Errorf("colour should add colour and nothing else:\n%s", colored)
			}
		})
	}
}

func TestAnyDrainFitsIn80ColumnsAndShowsEveryStep(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// In no order, as after a jump of the clock.
		moment := func() float64 { return rapid.Float64Range(0, 48*3600).Draw(t, "seconds") }
		report := api.Report{
			InstanceID: "i-0123456789abcdef0", Reason: drain.Maintenance,
			Started: at(moment()), Deadline: at(moment()), Ended: at(moment()), Phases: phasesAt(moment(), moment(), moment()),
			Steps: []api.StepReport{step(rapid.String().Draw(t, "name"), rapid.SampledFrom(drain.Phases).Draw(t, "phase"),
				api.StepDone, moment(), moment(), strings.Repeat("word ", 50))},
		}
		drawn := Draw(report, 0, at(0), Palette{})
		for line := range strings.SplitSeq(drawn, "\n") {
			if width(line) > 80 || line != Printable(line) {
				t.Fatalf("bad line %q in:\n%s", line, drawn)
			}
		}
		if !strings.Contains(drawn, "█") {
			t.Fatalf("the step has no bar:\n%s", drawn)
		}
	})
}

func TestShortKeepsTwoUnits(t *testing.T) {
	for in, want := range map[string]string{
		"-1s": "0s", "40.4ms": "40ms", "3.24s": "3.2s", "59.7s": "1m", "1m57s": "1m57s", "10m": "10m",
		"59m59.9s": "1h", "3h0m2s": "3h", "3h10m": "3h10m",
	} {
		d, _ := time.ParseDuration(in)
		if got := Short(d); got != want {
			t.Errorf("Short(%s) = %s, want %s", in, got, want)
		}
	}
}
