package manual

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/rig"
)

// A reader is someone who types a page's commands on an instance of the fake.
type reader struct {
	*rig.Rig
	t *testing.T
}

// standIns are all the programs that a block may call, besides lastcall, cat and curl. So a
// block cannot change the machine that tests it.
var standIns = map[string]string{
	"sudo": `exec "$@"`,
	// The reader's own work.
	"encode": `echo "$@" >>encoded`, "train": ":", "ffmpeg": ":", "sleep": ":",
	// Tests of their own check the arguments of these.
	"aws": ":", "make": ":", "go": ":",
}

const instanceConfig = `
imds: {interval: 20ms}
steps:
  - {type: s3, bucket: example-logs, prefix: drains, paths: [$DIR/log], journal: [encoder.service]}
  - {type: s3, bucket: example-logs, prefix: "drains/{group}", paths: [$DIR/log]}
`

func newReader(t *testing.T) reader {
	t.Helper()
	if testing.Short() {
		t.Skip("other tests run the same commands under the race detector")
	}
	r := reader{rig.New(t), t}
	r.Cloud.AddBucket(fake.BucketOptions{})
	r.Cloud.AddBucket(fake.BucketOptions{Name: "bucket"})
	r.ConfigFile = r.WriteFile("etc/config.yaml", strings.ReplaceAll(instanceConfig, "$DIR", r.Dir))
	r.WriteFile("log/app.log", "a line\n")
	r.WriteFile("log/encoder/app.log", "a line\n")
	for name, script := range standIns {
		r.install(name, script)
	}
	// The default config is this machine's own, which a test must not act on.
	r.install("lastcall", fmt.Sprintf(`case "$* " in
		*" --config "*) ;;
		"daemon "* | "check "* | "doctor "* | "iam-policy "* | "rehearse "*) command=$1; shift; set -- "$command" --config '%s' "$@" ;;
		esac
		exec '%s' "$@"`, r.ConfigFile, rig.Binary(t)))
	r.install("journalctl", `PATH=/usr/bin:/bin; . '`+filepath.Join(Checkout(t), "drain/s3/testdata/journalctl")+`'`)
	r.WriteFile("bin/encoder.service", fmt.Sprintf(`{"__CURSOR":"1","__REALTIME_TIMESTAMP":"%d","MESSAGE":"started"}`+"\n", time.Now().Add(-time.Minute).UnixMicro()))
	for _, name := range []string{"sh", "cat", "curl"} {
		if path, err := exec.LookPath(name); err == nil {
			must(t, os.Symlink(path, r.Path("bin/"+name)))
		}
	}
	for _, name := range []string{"encode", "train"} {
		must(t, os.Symlink("bin/"+name, r.Path(name)))
	}
	r.Env = append(r.Env, "PATH="+r.Path("bin"), "INSTANCE_ID="+r.ID(), "CI_JOB_ID=42")
	return r
}

func (r reader) install(name, script string) {
	r.t.Helper()
	must(r.t, os.Chmod(r.WriteFile("bin/"+name, "#!/bin/sh\n"+script+"\n"), 0o755))
}

func (r reader) start(script string) *rig.Process {
	r.t.Helper()
	if strings.Contains(script, "curl ") && !r.Exists("bin/curl") {
		r.t.Skip("curl is not installed")
	}
	return r.StartCommand(exec.Command("sh", "-ec", script))
}

func (r reader) run(script string) rig.Result {
	r.t.Helper()
	result := r.start(script).Wait()
	if result.Code != 0 {
		r.t.Fatalf("exit %d from:\n%s", result.Code, script)
	}
	return result
}

// configOf returns what a page means by config.yaml: its own first config, or else the README's.
func configOf(t *testing.T, page string) string {
	for _, block := range append(Blocks(t, page), Blocks(t, "README.md")...) {
		if block.Language == "yaml" {
			return block.Text
		}
	}
	return ""
}

func TestEveryShellBlockRuns(t *testing.T) {
	t.Parallel()
	for _, block := range unclaimed(t) {
		if block.Language != "sh" {
			continue
		}
		scripts := []string{block.Text}
		if strings.Contains(block.Text, "lastcall consume") { // which never ends, so the lines are alternatives
			scripts = strings.Split(strings.TrimSpace(block.Text), "\n")
		}
		for _, script := range scripts {
			t.Run(fmt.Sprint(filepath.Base(block.Page), ":", block.Line), func(t *testing.T) {
				t.Parallel()
				r := newReader(t)
				r.WriteFile("config.yaml", strings.ReplaceAll(configOf(t, block.Page), "/var/log/", r.Path("log")+"/"))
				if strings.Contains(script, "lastcall ") {
					r.StartDaemon()
				}
				switch {
				case strings.Contains(script, "lastcall consume"):
					r.consume(script)
				case strings.Contains(script, "s3://example-logs/drains"):
					r.lookBack(script)
				default:
					r.run(script)
				}
			})
		}
	}
}

// consume wants a script to work off a message.
func (r reader) consume(script string) {
	worker := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer worker.Close()
	queue := r.Cloud.AddQueue(fake.QueueOptions{})
	queue.Send("a video")
	r.Env = append(r.Env, "QUEUE_URL="+queue.URL())
	consumer := r.start(strings.ReplaceAll(script, "http://localhost:8080", worker.URL))
	r.Eventually("the message is deleted", func() bool { return queue.Counts().Deleted == 1 || consumer.Exited() })
	if consumer.Exited() {
		r.t.Error("consume has ended")
	}
}

// lookBack drains the instance, and runs a script with that drain in place of the page's.
func (r reader) lookBack(script string) {
	r.MustRun("drain", "--wait")
	r.StopDaemon()
	drain := regexp.MustCompile(`\d{8}T[\d.]+Z-\w+`)
	report := r.MustRun("report", "--json", "s3://example-logs/drains/"+r.ID())
	r.WriteFile("report.json", report)
	script = drain.ReplaceAllString(script, drain.FindString(report))
	script = regexp.MustCompile(`\bi-0\w+`).ReplaceAllString(script, r.ID())
	if result := r.run(strings.ReplaceAll(script, "/var/log/", r.Path("log")+"/")); result.Stdout == "" || strings.Contains(result.Stderr, "No drains") {
		r.t.Errorf("want an answer, and got %+v", result)
	}
}

func TestTheAPIPagesCurlCommandsStartAndEndAJob(t *testing.T) {
	t.Parallel()
	r := newReader(t)
	r.StartDaemon()
	start, end, _ := strings.Cut(strings.ReplaceAll(Find(t, "docs/api.md", "curl "), api.DefaultSocket, r.Socket), "\n")
	if r.run(start); r.Status().JobCount != 1 || !r.Protected() {
		t.Errorf("after the first command: %+v", r.Status())
	}
	if r.run(end); r.Status().JobCount != 0 {
		t.Errorf("after the second: %+v", r.Status())
	}
}

func TestTheJobsPagesLoopHandsItsWorkBackAtANotice(t *testing.T) {
	t.Parallel()
	r := newReader(t)
	r.StartDaemon()
	r.WriteFile("parts/1", "")
	r.WriteFile("parts/2", "")
	r.install("encode", `echo "$1" >>encoded; lastcall drain; until [ -e "$LASTCALL_NOTICE_FILE" ]; do /bin/sleep 0.01; done`)
	result := r.Run("run", "--", "sh", "-c", Find(t, "docs/jobs.md", "for part in"))
	if result.Code != 75 || r.ReadFile("encoded") != "parts/1\n" || !strings.Contains(r.MustRun("report"), "1 handed back") {
		t.Errorf("encoded %q, and got %+v", r.ReadFile("encoded"), result)
	}
}
