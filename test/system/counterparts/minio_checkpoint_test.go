//go:build system

package counterparts

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/checkpointtest"
	"github.com/lastcalld/lastcall/test/manual"
	"github.com/lastcalld/lastcall/test/rig"
)

func TestTheCheckpointStoreOnMinIO(t *testing.T) {
	t.Parallel()
	m := newMinIO(t, rig.New(t), "http", http.DefaultClient)
	server := checkpointtest.Server{Endpoint: *m.client.Options().BaseEndpoint, Bucket: *m.bucket, Transport: &http.Transport{}}
	checkpointtest.Suite{LaxConditions: true, Schedules: 10, Start: func(*testing.T) checkpointtest.Server { return server }}.Run(t)
}

// An encoderFleet runs testdata/encoder.py on one instance after another.
type encoderFleet struct {
	*minio
	queue *fake.Queue
	warm  bool
}

// launch starts an instance whose work on the part slow, if it is not negative, lasts until it is told otherwise.
func (f encoderFleet) launch(slow int) (r *rig.Rig, consumer *rig.Process) {
	r = rig.On(f.t, f.Group().Launch(fake.InstanceOptions{}))
	for _, variable := range f.Env {
		if strings.HasPrefix(variable, "AWS_ENDPOINT_URL_S3=") || strings.Contains(variable, "_ACCESS_KEY") {
			r.Env = append(r.Env, variable)
		}
	}
	encoder, err := os.ReadFile("testdata/encoder.py")
	must(f.t, err)
	r.WriteFile("encoder.py", string(encoder))
	r.WriteFile(fmt.Sprint("slow-", slow), "")
	r.StartDaemon()

	worker := []string{"--", python(f.t), "encoder.py"}
	if f.warm {
		port := freePort(f.t)
		r.WriteFile("server.py", strings.ReplaceAll(manual.Find(f.t, "docs/recipes/queue-workers.md", "# /usr/local/bin/encode-server"), "8080", port))
		r.StartCommand(exec.Command(python(f.t), "server.py"))
		worker = []string{"--http", "http://localhost:" + port + "/"}
	}
	return r, r.Start(append([]string{"consume", "--queue", f.queue.URL(), "--poll", "1s", "--checkpoint", "s3://" + *f.bucket + "/encodes"}, worker...)...)
}

// interrupt gives an instance a Spot notice in the middle of a part, and returns its ledger.
// A command is stopped there. A server either finishes the part and answers 503, or has its request closed.
func (f encoderFleet) interrupt(part int, partEnds bool) string {
	r, consumer := f.launch(part)
	r.Eventually("the part is under way", func() bool { return strings.HasSuffix(r.ReadFile("ledger"), fmt.Sprintln("part", part)) })
	r.Interrupt(fake.SpotTerminate, 20*time.Second)
	if f.warm && partEnds {
		r.Eventually("the worker has its notice", func() bool {
			files, _ := filepath.Glob(r.Path("lastcall-notice*"))
			return len(files) > 0
		})
		must(f.t, os.Remove(r.Path(fmt.Sprint("slow-", part))))
	}
	report := drained(f.t, r)
	if f.warm && strings.Contains(consumer.Stderr(), "answered 503") != partEnds {
		f.t.Errorf("at part %d, want a 503 to be %t", part, partEnds)
	}
	if report.Jobs.HandedBack != 1 || f.queue.Counts().Visible != 1 {
		f.t.Fatalf("the job was not handed back: %+v, %+v", report.Jobs, f.queue.Counts())
	}
	return r.ReadFile("ledger")
}

// finish returns the result, and the ledger of the instance that reached it.
func (f encoderFleet) finish() (result, ledger string) {
	deleted := f.queue.Counts().Deleted
	r, _ := f.launch(-1)
	r.Eventually("the message is deleted", func() bool { return f.queue.Counts().Deleted > deleted })
	r.Eventually("the checkpoint is deleted", func() bool { return r.Status().JobCount == 0 && len(f.objects()) == 0 })
	r.MustRun("drain", "--wait")
	return r.ReadFile("result"), r.ReadFile("ledger")
}

func TestAPythonWorkerLosesNoWorkToThreeSpotNotices(t *testing.T) {
	t.Parallel()
	for name, warm := range map[string]bool{"as a command": false, "as a warm server": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMinIO(t, rig.New(t), "http", http.DefaultClient)
			f := encoderFleet{m, m.Cloud.AddQueue(fake.QueueOptions{Visibility: time.Hour}), warm}
			f.queue.Send("video-42")
			undisturbed, _ := f.finish()

			f.queue.Send("video-42")
			ledgers := []string{f.interrupt(20, true), f.interrupt(50, false), f.interrupt(80, true)}
			result, last := f.finish()
			if result != undisturbed || !strings.HasPrefix(result, "video-42 19900000 ") {
				t.Errorf("the result is %q, and an undisturbed run's %q", result, undisturbed)
			}
			next := 0
			for i, ledger := range append(ledgers, last) {
				parts := regexp.MustCompile(`\d+`).FindAllString(ledger, -1)
				if parts[0] != fmt.Sprint(next) {
					next-- // the part that the notice found under way
				}
				for _, part := range parts {
					if part != fmt.Sprint(next) || strings.Count(ledger, "loaded") != 1 {
						t.Fatalf("instance %d did part %s in place of %d:\n%s", i+1, part, next, ledger)
					}
					next++
				}
			}
		})
	}
}

func TestTheManualsScriptUnpacksACheckpoint(t *testing.T) {
	t.Parallel()
	m := newMinIO(t, rig.New(t), "http", http.DefaultClient)
	m.StartDaemon()
	const describe = `find . -mindepth 1 -printf '%p %y %m %T@ %l\n' -type f -exec cksum {} \; | sort`
	stored := m.Run("run", "--id", "train-42", "--checkpoint", "s3://"+*m.bucket+"/checkpoints", "--", "sh", "-ec", `cd "$LASTCALL_CHECKPOINT_DIR"
		mkdir -p a/b empty; head -c 9000000 /dev/urandom > a/large; echo x > "$(printf 'a/b/100%%41 \377')"; : > none
		ln -s a/large link; chmod 555 a/b; `+describe+`; exit 75`)
	m.WriteFile("unpack.py", manual.Find(t, "docs/checkpoints.md", "# unpack.py"))
	commands := strings.NewReplacer("aws ", tool("aws").Path+` >&2 --endpoint-url "$AWS_ENDPOINT_URL_S3" `, "python3", python(t), "s3://bucket", "s3://"+*m.bucket).
		Replace(manual.Find(t, "docs/checkpoints.md", "aws s3 sync"))
	unpacked := m.StartCommand(exec.Command("sh", "-ec", commands+`cd restored; `+describe+`; chmod -R u+w .`)).Wait()
	if stored.Code != 75 || !strings.Contains(stored.Stdout, "9000000") || unpacked.Stdout != stored.Stdout {
		t.Errorf("stored\n%s\nunpacked\n%s", stored.Stdout, unpacked.Stdout)
	}
}
