package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/rig"
)

// terminalOutput returns what a command writes to a terminal.
func terminalOutput(t *testing.T, r *rig.Rig, args ...string) string {
	t.Helper()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skip("no terminals here: ", err)
	}
	defer screen.Close()
	number, _ := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	_ = unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0)
	cmd := exec.Command("sh", append([]string{"-c", fmt.Sprintf(`exec "$@" >/dev/pts/%d 2>&1`, number), "sh", rig.Binary(t)}, args...)...)
	r.StartCommand(cmd).Wait()
	text, _ := io.ReadAll(screen) // ends with EIO
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

func TestDrainsAreReadBackAfterTheInstanceHasGone(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	bucket := r.Cloud.AddBucket(fake.BucketOptions{Region: "eu-west-1"})
	r.WriteFile("logs/app.log", "one\n")
	r.Configure("steps:" + logsStep)
	r.StartDaemon()
	r.MustRun("drain", "--wait")
	r.MustRun("resume")
	r.WaitState(api.Serving)
	logLine(t, r, "two \x1b]0;title\a\r")
	r.ShowSpotNotice(fake.SpotTerminate, fake.SpotWarning)
	r.WaitState(api.Drained)
	r.StopDaemon()

	place := "s3://example-logs/" + r.ID()
	if got := r.MustRun("logs", place, "app.log"); got != r.ReadFile("logs/app.log") {
		t.Errorf("logs printed %q", got)
	}
	if got := r.MustRun("logs", place); !strings.Contains(got, "2       "+r.Path("logs/app.log")) {
		t.Errorf("logs listed %q", got)
	}
	if r.MustRun("logs", place, "--to", "saved"); r.ReadFile("saved"+r.Path("logs/app.log")) != r.ReadFile("logs/app.log") {
		t.Error("logs --to saved something else")
	}
	var history struct{ Totals []struct{ Reason string } }
	if err := json.Unmarshal([]byte(r.MustRun("history", "s3://example-logs", "--since", "1d12h", "--json")), &history); err != nil || fmt.Sprint(history) != "{[{manual} {spot}]}" {
		t.Errorf("history has %v (error: %v)", history, err)
	}
	r.WriteFile("report.json", r.MustRun("report", "--json", place))
	if got := r.MustRun("report", "report.json"); got != r.MustRun("report", place) || !strings.Contains(got, "(spot)") || !strings.Contains(got, "Drained in") {
		t.Errorf("report printed:\n%s", got)
	}

	for _, object := range bucket.Objects("") {
		if strings.Contains(object.Key, "-manual/") {
			bucket.Put(object.Key, []byte("damaged"))
		}
	}
	for command, want := range map[string]string{
		"logs " + place + " app.log":                           "1 it is damaged",
		"logs " + place + " other.log":                         "1 has no log other.log",
		"history s3://example-logs":                            "1 1 report could not be read",
		"history s3://misspelt":                                "1 NoSuchBucket",
		"history example-logs":                                 "2 is not a URL",
		"history s3://example-logs --since seven":              "2 write it like 7d",
		"history s3://example-logs/misspelt":                   "0 No drains found under s3://example-logs/misspelt",
		"history s3://example-logs --since 2999-01-01":         "0 and 2 before",
		"logs " + place + "/20270102T080000.000Z-spot/app.log": "1 end the URL at the drain",
		"report " + r.ID():                                     "1 s3://BUCKET/PREFIX/INSTANCE",
		"report config.yaml":                                   "1 not a drain's report",
	} {
		status, words, _ := strings.Cut(want, " ")
		if got := r.Run(strings.Fields(command)...); fmt.Sprint(got.Code) != status || !strings.Contains(got.Stderr, words) {
			t.Errorf("%s: got %+v, want %s", command, got, want)
		}
	}
	if got := terminalOutput(t, r, "logs", place, "app.log"); !strings.HasSuffix(got, "one\ntwo \ufffd]0;title\ufffd\n") {
		t.Errorf("a terminal got %q", got)
	}
}
