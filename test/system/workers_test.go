//go:build system

package system

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
)

// A worker is a real queue worker with room for two jobs.
type worker struct {
	name    string // as in the recipe
	units   string
	enqueue string        // a command that takes a job's name
	queued  string        // a command that prints how many jobs wait
	told    string        // in the journal once it takes no more jobs
	settles time.Duration // how long the recipe waits for its probe to catch up
}

var workers = []worker{{
	name: "RQ", units: "rq@1 rq@2",
	enqueue: "rq enqueue --timeout 600 jobs.work %s", queued: "redis-cli llen rq:queue:default",
	told: `Stopped rq@\d`,
}, {
	name: "Sidekiq", units: "sidekiq",
	enqueue: `ruby -r ./jobs -e 'Work.perform_async "%s"'`, queued: "redis-cli llen queue:default",
	told: "no longer accepting new work", settles: 11 * time.Second,
}, {
	name: "Celery", units: "celery",
	enqueue: `celery --app tasks call work --args '["%s"]'`, queued: "redis-cli llen celery",
	told: "Warm shutdown",
}}

// followRecipe installs the test's programs, and the config that the recipe gives for one.
func (m *machine) followRecipe(program, units string) {
	page := readFile(m.t, checkout+"/docs/recipes/existing-workers.md")
	config := regexp.MustCompile("(?s)# /etc/lastcall/config.yaml for " + program + "\n.*?\n```").FindString(page)
	if config == "" {
		m.t.Fatalf("the recipe has no config for %s", program)
	}
	m.write("/etc/lastcall/config.yaml", strings.TrimSuffix(config, "```"))
	m.write("/etc/hosts", "127.0.0.1 localhost\n")
	files, err := os.ReadDir("testdata/workers")
	must(m.t, err)
	for _, file := range files {
		folder := "/srv/"
		if filepath.Ext(file.Name()) == ".service" {
			folder = "/etc/systemd/system/"
		}
		m.write(folder+file.Name(), readFile(m.t, "testdata/workers/"+file.Name()))
	}
	if out := m.offline("systemctl --quiet enable " + units + "; lastcall check"); strings.Contains(out, "Warning") {
		m.t.Errorf("check has a warning:\n%s", out)
	}
	must(m.t, m.Cloud.SetPolicy([]byte(m.offline("lastcall iam-policy --group workers 2>/dev/null"))))
}

// forEachWorker tells a story on a booted machine for each worker.
func forEachWorker(t *testing.T, story func(*testing.T, *machine, worker)) {
	t.Parallel()
	for _, w := range workers {
		t.Run(w.name, func(t *testing.T) {
			m := installed(t, deb)
			m.followRecipe(w.name, "redis-server "+w.units)
			m.configure("protection: {linger: 0s}")
			m.boot()
			story(t, m, w)
		})
	}
}

func (m *machine) enqueue(w worker, job string) { m.run("cd /srv; " + fmt.Sprintf(w.enqueue, job)) }

func (m *machine) begin(w worker, job string) {
	m.t.Helper()
	m.enqueue(w, job)
	eventually(m.t, "the "+job+" job has begun", func() bool { return m.has("/srv/" + job + ".began") })
}

func TestARealWorkerIsProtectedWhileBusyAndItsJobOutlivesAScaleIn(t *testing.T) {
	forEachWorker(t, func(t *testing.T, m *machine, w worker) {
		m.begin(w, "first")
		eventually(t, "the busy instance is protected", m.Protected)
		m.run("touch /srv/first.finish")
		eventually(t, "the idle instance is unprotected", func() bool { return !m.Protected() })

		// The scale-in comes at once, as a rule before the probe has seen the job.
		m.begin(w, "second")
		m.ForceTerminate()
		eventually(t, "the worker is told", func() bool { return regexp.MustCompile(w.told).MatchString(m.journal()) })
		time.Sleep(2 * time.Second) // a fetch that was under way may still take a job
		m.enqueue(w, "third")
		time.Sleep(w.settles + 2*time.Second)
		if hook := m.Action("lastcall"); !hook.Open() {
			t.Errorf("in mid-job the hook is %+v", hook)
		}
		m.run("touch /srv/second.finish")

		eventually(t, "the hook is completed", m.hookCompleted)
		m.wantDrained()
		m.want("cd /srv; echo *.began *.done; "+w.queued, "first.began second.began first.done second.done\n1")
		if jobs := m.drained().Jobs; len(jobs.CutOff) > 0 {
			t.Errorf("the report has %+v", jobs)
		}
	})
}

func TestARealWorkersJobThatASpotDeadlineKillsIsReportedAsCutOff(t *testing.T) {
	forEachWorker(t, func(t *testing.T, m *machine, w worker) {
		m.begin(w, "long")
		eventually(t, "the busy instance is protected", m.Protected)

		m.Interrupt(fake.SpotTerminate, 18*time.Second) // long enough for Celery to stop answering its probe

		report := m.drained()
		stepCutOff := slices.ContainsFunc(report.Steps, func(step api.StepReport) bool {
			return step.Type == "service" && step.Status == api.StepCutOff
		})
		// Sidekiq gives its job up by itself at the usual stop, so its step is never forced.
		if stepCutOff != (w.name != "Sidekiq") || len(report.Jobs.CutOff) != 1 || report.Ended.After(report.Deadline) {
			t.Errorf("the report is %+v", report)
		}
		m.await("systemctl show --value --property=MainPID "+w.units+" | sort -u | xargs", "0")
		m.want("cd /srv; echo long.*", "long.began")
	})
}

func TestAPlainServiceStepLetsRQFinishItsJobs(t *testing.T) {
	m, rq := installed(t, deb), workers[0]
	m.followRecipe(rq.name, "redis-server "+rq.units)
	m.write("/etc/lastcall/config.yaml", "steps: [{type: service, name: one, unit: rq@1.service}, {type: service, name: two, unit: rq@2.service}]")
	m.write("/etc/systemd/system/rq@2.service.d/as-in-the-manual.conf", "[Service]\nExecStop=/bin/kill -s TERM $MAINPID\n")
	m.boot()
	m.begin(rq, "first")
	m.begin(rq, "second")

	m.ForceTerminate()
	m.await("systemctl is-active rq@1 rq@2 | xargs", "deactivating deactivating")
	m.run("sleep 2; touch /srv/first.finish /srv/second.finish")

	eventually(t, "the hook is completed", m.hookCompleted)
	m.wantDrained()
	m.want("cd /srv; echo *.done", "first.done second.done")
}
