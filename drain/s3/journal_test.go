package s3

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/internal/logship"
)

// A journal is what testdata/journalctl reads.
type journal struct {
	*rig
	entries map[string]int
	text    map[string]string
}

type startedHost struct {
	drain.Host
	started time.Time
}

func (h startedHost) Report(context.Context) api.Report { return api.Report{Started: h.started} }

// journal gives the step a journal, and has the drain begin in a minute.
func (r *rig) journal() *journal {
	script, err := filepath.Abs("testdata/journalctl")
	r.must(err)
	r.must(os.Symlink(script, r.path("journalctl")))
	r.step.Paths, r.step.Journal, r.step.journalctl = nil, []string{"encoder.service"}, logship.Journalctl(r.path("journalctl"))
	r.env.Host = startedHost{r.host, time.Now().Add(time.Minute)}
	return &journal{r, map[string]int{}, map[string]string{}}
}

func (j *journal) log(unit string, entries, size int) {
	for range entries {
		j.entries[unit]++
		message, now := fmt.Sprint(j.entries[unit], strings.Repeat(".", size)), time.Now()
		j.append(unit, fmt.Sprintf(`{"__CURSOR":"%d","__REALTIME_TIMESTAMP":"%d","_COMM":"app","_PID":"7","MESSAGE":%q}`+"\n",
			j.entries[unit], now.UnixMicro(), message))
		j.text[unit] += now.UTC().Format(entryTime) + " app[7]: " + message + "\n"
	}
}

func TestJournalsArriveWholeAcrossARestart(t *testing.T) {
	for name, ledger := range map[string]bool{"with a ledger": true, "without one": false} {
		t.Run(name, func(t *testing.T) {
			story(t, func(r *rig) {
				if !ledger {
					r.loseLedger()
				}
				j := r.journal()
				j.log("encoder.service", 60, 20_000)
				r.wait(time.Minute)
				j.log(ownUnit, 1, 0)
				r.notice()
				r.expectAt("journal/encoder.service", j.text["encoder.service"])
				j.log("encoder.service", 15, 20_000)
				r.wait(journalPoll)
				j.log("encoder.service", 1, 0)
				r.wait(journalPoll)
				r.kill()
				j.log("encoder.service", 60, 20_000)
				r.must(r.flush())
				r.expectAt("journal/encoder.service", j.text["encoder.service"])
				r.expectAt("journal/"+ownUnit, j.text[ownUnit])
				if logs := r.report().Logs; logs.Journals != 2 || int(logs.Bytes) != len(j.text["encoder.service"]+j.text[ownUnit]) {
					r.Errorf("report.json: %+v", logs)
				}
			})
		})
	}
}

func TestAJournalPieceThatArrivesLateReplacesNothingNewer(t *testing.T) {
	story(t, func(r *rig) {
		j := r.journal()
		r.wait(time.Minute)
		r.cloud.Inject(fake.Fault{On: "PutObject", Kind: fake.Delay, Delay: time.Minute, Times: 1})
		j.log("encoder.service", 1, 0)
		r.notice()
		j.log("encoder.service", 1, 0)
		r.must(r.flush())
		r.wait(time.Minute)
		r.expectAt("journal/encoder.service", j.text["encoder.service"])
	})
}

func TestAJournalThatCannotBeReadStopsNothingElse(t *testing.T) {
	story(t, func(r *rig) {
		j := r.journal()
		j.log(ownUnit, 1, 0)
		r.append("encoder.service.broken", "")
		if err := r.flush(); err == nil || !strings.Contains(err.Error(), "journalctl: Failed to open the journal") {
			r.Errorf("the step returned %v", err)
		}
		r.expectAt("journal/"+ownUnit, j.text[ownUnit])
	})
}

func TestAJournalThatARebootEmptiedOverwritesNothing(t *testing.T) {
	story(t, func(r *rig) {
		j := r.journal()
		j.log("encoder.service", 1, 0)
		r.wait(time.Minute)
		j.log("encoder.service", 1, 0)
		r.notice()
		r.kill()
		ledger := filepath.Join(r.env.Dir, "journals")
		saved, err := os.ReadFile(ledger)
		r.must(err)
		r.must(os.WriteFile(ledger, bytes.ReplaceAll(saved, []byte(`"Boot":"`), []byte(`"Boot":"earlier`)), 0o600))
		// The script takes line numbers for cursors, so the lost entries leave blank lines.
		r.must(os.WriteFile(r.path("encoder.service"), []byte("\n\n"), 0o600))
		j.log("encoder.service", 1, 100)
		r.must(r.flush())
		r.expectAt("journal/encoder.service", j.text["encoder.service"])
	})
}
