package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
	"github.com/lastcalld/lastcall/test/rig"
)

// startBuild starts a process that knows nothing of lastcall, and has $DIR/build in its command line.
func startBuild(r *rig.Rig) (finish func()) {
	build := r.StartCommand(exec.Command("sh", "-c", `touch started; until rm finish 2>/dev/null; do sleep 0.05; done`, r.Path("build")))
	r.WaitFile("started")
	return func() {
		r.WriteFile("finish", "")
		build.Wait()
	}
}

// health serves a status that a test can change, and counts its requests.
type health struct {
	*httptest.Server
	status, asked atomic.Int32
}

func newHealth(t *testing.T, status int32) *health {
	h := new(health)
	h.status.Store(status)
	h.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(int(h.status.Load()))
		h.asked.Add(1)
	}))
	t.Cleanup(h.Close)
	return h
}

// waitAsked lets a test say that nothing came of the answers.
func (h *health) waitAsked(r *rig.Rig) {
	want := h.asked.Load() + 5
	r.Eventually("the probe has asked again", func() bool { return h.asked.Load() >= want })
}

func TestABusyProbeProtectsAnUnchangedWorkerAndHoldsTheHookAcrossACrash(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Configure("protection: {linger: 0s}\nbusy: [{name: café builds, process: '$DIR/build$', interval: 50ms}]")
	r.StartDaemon()
	r.WaitState(api.Serving)
	finish := startBuild(r)
	r.WaitProtected(true)
	if status := r.MustRun("status"); !strings.Contains(status, "café builds") {
		t.Errorf("status lacks the probe:\n%s", status)
	}
	finish()
	r.WaitProtected(false)

	finish = startBuild(r)
	r.WaitProtected(true)
	r.ForceTerminate()
	r.WaitState(api.Draining)
	r.KillDaemon()
	r.StartDaemon()
	r.WaitCalls("imds", 30)
	if status := r.Status(); status.State != api.Draining || len(status.Jobs) != 1 || !r.Action("lastcall").Open() {
		t.Fatalf("the drain did not wait for the build: %+v", status)
	}
	finish()
	r.Eventually("the hook is completed", func() bool { return r.Action("lastcall").Completed })
	if report := r.MustRun("report"); !strings.Contains(report, "1 finished") {
		t.Error(report)
	}
}

func TestADrainLooksAfreshForWorkThatBeganSinceTheLastLook(t *testing.T) {
	t.Parallel()
	r, worker := rig.New(t), newHealth(t, http.StatusNotFound)
	r.Configure("busy: [{http: " + worker.URL + ", interval: 1h}]")
	r.StartDaemon()
	r.WaitState(api.Serving)
	r.Eventually("the first look", func() bool { return worker.asked.Load() > 0 })
	worker.status.Store(http.StatusOK)
	r.ScaleIn()
	r.WaitStatus("the drain waits for the worker", func(s api.Status) bool { return s.State == api.Draining && len(s.Jobs) == 1 })
	if !r.Action("lastcall").Open() {
		t.Error("the hook is no longer open")
	}
}

func TestWorkThatADeadlineOvertakesIsReportedAsCutOff(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Configure("busy: [{name: builds, process: '$DIR/build$', interval: 50ms}]")
	defer startBuild(r)()
	r.StartDaemon()
	r.WaitProtected(true)
	if timeline := r.MustRun("drain", "--within", "2s", "--wait"); !strings.Contains(timeline, "1 cut off") {
		t.Error(timeline)
	}
}

func TestABusyProbeWithNoAnswerIsAProblemAndProtects(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.WriteFile("code", "3")
	r.Configure(`protection: {linger: 0s}
busy: [{name: logins, command: [sh, -c, 'echo no broker; exit $(cat $DIR/code)'], interval: 50ms}]`)
	r.StartDaemon()
	named := func(p api.Problem) bool {
		return strings.Contains(p.Message, "logins") && strings.Contains(p.Message, "no broker")
	}
	r.WaitStatus("the problem shows", func(s api.Status) bool { return slices.ContainsFunc(s.Problems, named) })
	r.WaitProtected(true)
	r.WriteFile("code", "1")
	r.WaitStatus("the problem is over", func(s api.Status) bool { return len(s.Problems) == 0 })
	r.WaitProtected(false)
}

func TestTrafficAndTheLaunchHookWaitUntilTheAppIsReady(t *testing.T) {
	t.Parallel()
	r, app := rig.InGroup(t, fake.GroupOptions{Hooks: []fake.Hook{
		{Name: "lastcall"}, {Name: "lastcall-launch", Launch: true},
	}}), newHealth(t, http.StatusServiceUnavailable)
	zone := r.Cloud.AddZone(fake.ZoneOptions{ID: "Z1"})
	registered := func() bool { return len(zone.Values("web.example.com")) > 0 }
	r.Configure(`ready: [{http: ` + app.URL + `, interval: 20ms}]
steps: [{type: route53, zone_id: Z1, record: web.example.com, register: true, ttl: 1s}]`)
	if err := r.Cloud.SetPolicy([]byte(r.MustRun("iam-policy", "--config", r.ConfigFile, "--group", r.Group().Name()))); err != nil {
		t.Fatal(err)
	}
	r.StartDaemon()
	app.waitAsked(r)
	if registered() || !r.Action("lastcall-launch").Open() {
		t.Fatal("the instance was let in before its app was ready")
	}
	app.status.Store(http.StatusOK)
	r.Eventually("the launch hook is answered", func() bool { return r.Action("lastcall-launch").Result == "CONTINUE" })
	r.Eventually("the record is added", registered)

	app.status.Store(http.StatusServiceUnavailable)
	r.WaitCalls("imds", 30)
	if !registered() {
		t.Fatal("a probe that failed later took the record away")
	}
	r.MustRun("drain", "--wait")
	r.MustRun("resume")
	app.waitAsked(r)
	if registered() {
		t.Fatal("the record came back before the app did")
	}
	app.status.Store(http.StatusOK)
	r.Eventually("the record is back", registered)
}

func TestOnTheWayIntoAWarmPoolTheLaunchHookWaitsForNoProbe(t *testing.T) {
	t.Parallel()
	group := faketest.NewCloud(t, fake.Options{}).AddGroup(fake.GroupOptions{
		WarmPool: fake.WarmedRunning, Hooks: []fake.Hook{{Name: "boot", Launch: true}},
	})
	r := rig.On(t, group.Launch(fake.InstanceOptions{Warm: true, OnDemand: true}))
	r.Configure("hook: {launch_name: boot}\nready: [{command: 'false'}]")
	r.StartDaemon()
	r.Eventually("the launch hook is answered", func() bool { return r.Action("boot").Result == "CONTINUE" })
}

func TestARehearsalWaitsForABusyProbeAndPlaysTheLaunchHook(t *testing.T) {
	r, worker := newStageRig(t), newHealth(t, http.StatusOK)
	rehearsal := r.rehearse(fmt.Sprintf(`
busy:
  - {name: calls, http: %[1]s, interval: 20ms}
  - {name: typo, http: %[1]s, field: x}
  - {name: logins, command: [touch, $DIR/ran]}
ready: [{name: app, http: "http://127.0.0.1:1"}]
steps: [{type: s3, bucket: my-logs, paths: [$DIR/none.log]}]
`, worker.URL), "--notice", "lifecycle", "--", "sh", "-c", "lastcall wait draining; touch draining")
	r.WaitFile("draining")
	worker.waitAsked(r.Rig)
	worker.status.Store(http.StatusNotFound)
	r.want(rehearsal, 0, "the busy probe calls is true", "without the busy probe typo: the reply is not JSON", "without the busy probe logins",
		"without the ready probe app: it is false", "the launch hook lastcall-launch is completed", "2 finished", "✓ hook")
	if r.Exists("ran") {
		t.Error("it ran a command probe")
	}
}

func TestARehearsalQuietsAWorkerBeforeItStopsIt(t *testing.T) {
	r := newStageRig(t)
	worker := exec.Command("sh", "-c", `trap "echo quiet >>heard" USR1; trap "echo stop >>heard; exit" TERM; echo $$ >pid; touch started; while :; do sleep 0.05; done`)
	worker.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	r.StartCommand(worker)
	r.WaitFile("started")
	r.want(r.rehearse("steps: [{type: service, pid_file: $DIR/pid, quiet_signal: USR1}]", "--run-host-steps"), 0, "✓ service")
	if got := r.ReadFile("heard"); got != "quiet\nstop\n" {
		t.Errorf("the worker heard %q", got)
	}
}

func TestARehearsalGivesAJobItsGraceAndItsOwnStopSignal(t *testing.T) {
	r := newStageRig(t)
	r.want(r.rehearse("", "--stop-signal", "USR2", "--grace", "10m", "--", "sh", "-c", `trap 'cat "$LASTCALL_NOTICE_FILE"; exit 75' USR2; while :; do sleep 0.05; done`),
		0, `"reason":"spot"`, "has handed its work back")
}
