package s3

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
)

func TestLogsShipUntilTheDeadlineAndBeyond(t *testing.T) {
	story(t, func(r *rig) {
		j := r.journal()
		r.wait(time.Minute)
		r.step.Paths, r.host.Ends = []string{r.path("*.log")}, time.Now().Add(20*time.Second)
		r.must(r.flush())
		end := r.follow()
		var written strings.Builder
		for i := range 50 {
			line := fmt.Sprintln("line", i)
			r.append("app.log", line)
			written.WriteString(line)
			j.log("encoder.service", 1, 0)
			r.wait(500 * time.Millisecond)
			if left := time.Until(r.host.Ends); left <= 2*time.Second && left%time.Second == 0 {
				r.expect("app.log", written.String())
				r.expectAt("journal/encoder.service", j.text["encoder.service"])
			}
		}
		r.append("app.log", "last words\n")
		r.must(end())
		r.expect("app.log", written.String()+"last words\n")
		if logs := r.report().Logs; int(logs.Bytes) != written.Len()+len("last words\n"+j.text["encoder.service"]) {
			r.Errorf("report.json: %+v", logs)
		}
	})
}

func TestTheReportIsStoredAgainWhenItChanges(t *testing.T) {
	story(t, func(r *rig) {
		r.append("empty.log", "")
		r.append("app.log", "one\n")
		r.must(r.flush())
		puts := r.puts()
		end := r.follow()
		r.wait(time.Hour)
		if keys := puts(); len(keys) != 1 {
			r.Errorf("a quiet hour stored %q, want only the report", keys)
		}
		r.append("app.log", "two\n")
		r.host.Reports <- api.Report{HookCompleted: time.Now()}
		r.wait(0)
		r.expect("app.log", "one\ntwo\n")
		if stored := r.report(); stored.HookCompleted.IsZero() || stored.Logs.Bytes != 8 {
			r.Errorf("report.json: %+v", stored)
		}
		r.must(end())
	})
}

func TestDuringAShutdownLinesAndTheReportDoNotWaitForTheTurn(t *testing.T) {
	story(t, func(r *rig) {
		r.notice()
		r.wait(time.Hour)
		r.append("app.log", "one\n")
		r.host.Reports <- api.Report{Notices: []api.Notice{{Reason: drain.Shutdown}}, Deadline: time.Now().Add(time.Hour)}
		r.wait(5 * time.Second)
		r.append("app.log", "two\n")
		r.wait(6 * time.Second)
		r.expect("app.log", "one\ntwo\n")
		if len(r.report().Notices) != 1 {
			r.Errorf("report.json: %+v", r.report())
		}
		r.kill()
	})
}

func TestLinesWrittenIntoSpareRoomAfterAFlushReplaceItsZeros(t *testing.T) {
	story(t, func(r *rig) {
		r.append("app.log", "one\n"+strings.Repeat("\x00", pieceSize+5000))
		file := r.open("app.log", 0)
		defer file.Close()
		r.write(file, "one\n")
		r.must(r.flush())
		for _, line := range []string{"two\n", lines(1, minPiece), "three\n"} {
			end := r.follow()
			r.write(file, line)
			r.wait(10 * time.Second)
			r.must(end())
			text, err := os.ReadFile(r.path("app.log"))
			r.must(err)
			r.expect("app.log", string(text))
		}
	})
}

type panickyClient struct{}

func (panickyClient) Do(*http.Request) (*http.Response, error) { panic("a bug") }

func TestAPanicInAnUploadIsTheStepsAlone(t *testing.T) {
	story(t, func(r *rig) {
		r.env.AWS.HTTPClient = panickyClient{}
		r.append("app.log", "one\n")
		r.notice()
		if err := r.host.Told().Panic; err == nil || !strings.Contains(err.Error(), "a bug") {
			r.Errorf("the host was told %v", err)
		}
		r.kill()
	})
}

func TestTheTimeoutIsExtendedOnlyByProgress(t *testing.T) {
	story(t, func(r *rig) {
		r.append("app.log", lines(1, 2*pieceSize))
		r.instance.LimitUplink(20e3)
		time.AfterFunc(time.Minute, func() { r.instance.LimitUplink(1) })
		began := time.Now()
		if err := r.flushWithin(10 * time.Minute); err == nil || !strings.Contains(err.Error(), "no answer in time") {
			r.Errorf("the step returned %v", err)
		}
		if until := r.host.Told().Extended.Sub(began); until < 2*time.Minute+45*time.Second || until > 3*time.Minute+30*time.Second {
			r.Errorf("the link died after a minute, and the timeout was extended to %s", until)
		}
	})
}
