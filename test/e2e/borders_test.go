package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/rig"
)

// Users that need no account.
const alice, bob = 61001, 61002

func as(uid uint32, cmd *exec.Cmd) *exec.Cmd {
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
	return cmd
}

// sharedRig returns a rig whose folder other users can enter.
func sharedRig(t *testing.T) *rig.Rig {
	if os.Geteuid() != 0 {
		t.Skip("only root can act as other users")
	}
	t.Parallel()
	r := rig.New(t)
	if err := os.Chmod(r.Dir, 0o755); err != nil {
		t.Fatal(err)
	}
	return r
}

func TestOnlyItsUserOrRootTouchesAJobAndOnlyRootDrains(t *testing.T) {
	r := sharedRig(t)
	expect := func(uid uint32, command, refusal string) {
		t.Helper()
		result := r.StartCommand(as(uid, exec.Command("sh", "-c", "lastcall "+command))).Wait()
		if (result.Code == 0) != (refusal == "") || !strings.Contains(result.Stderr, refusal) {
			t.Errorf("%d ran %s: %+v, want %q", uid, command, result, refusal)
		}
	}
	r.StartDaemon()
	expect(alice, "status", "lastcall group")
	_ = os.Chmod(r.Socket, 0o666) // as if both were in it

	expect(alice, "job start a --ttl 1h", "")
	r.KillDaemon()
	r.StartDaemon()
	_ = os.Chmod(r.Socket, 0o666)
	for _, command := range []string{"job start a --ttl 1ms", "job end a", "run --id a -- true"} {
		expect(bob, command, "belongs to the user with uid 61001")
	}
	expect(bob, "drain", "only root")
	expect(bob, "resume", "only root")
	expect(0, "job start a --ttl 2h", "")
	if status := r.Status(); status.State != api.Serving || len(status.Jobs) != 1 || status.Jobs[0].UID != alice {
		t.Errorf("%+v", status)
	}
	expect(alice, "job end a", "")
	expect(bob, "job start a --ttl 1h", "")
	expect(0, "job end a", "")
}

func TestAUsersPIDFileAndLogFolderGiveThemNothingOfRoots(t *testing.T) {
	r := sharedRig(t)
	bucket := r.Cloud.AddBucket(fake.BucketOptions{})
	roots, bobs := r.StartCommand(exec.Command("sleep", "600")), r.StartCommand(as(bob, exec.Command("sleep", "600")))
	hers := r.StartCommand(as(alice, exec.Command("sleep", "600")))
	var steps strings.Builder
	for name, process := range map[string]*rig.Process{"roots": roots, "bobs": bobs, "hers": hers} {
		_ = os.Chown(r.WriteFile("run/"+name, strconv.Itoa(process.PID())), alice, alice)
		fmt.Fprintf(&steps, "\n  - {type: service, name: %[1]s, pid_file: $DIR/run/%[1]s}", name)
	}
	private := r.WriteFile("private/key", "root's secret\n")
	for _, err := range []error{
		os.Chmod(private, 0o600), os.Chown(r.WriteFile("logs/app.log", "her log\n"), alice, alice),
		os.Chown(r.Path("logs"), alice, alice), os.Chown(r.Path("run"), alice, alice),
		os.Symlink(private, r.Path("logs/link")), os.Symlink("../private", r.Path("logs/folder")), os.Link(private, r.Path("logs/hard")),
		syscall.Mkfifo(r.Path("logs/pipe"), 0o666),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	r.Configure("steps:" + steps.String() + logsStep)
	r.StartDaemon()
	r.Interrupt(fake.SpotTerminate, fake.SpotWarning)
	r.WaitState(api.Drained)

	hers.Wait()
	if roots.Exited() || bobs.Exited() || stepReport(t, r, "roots").Status != api.StepFailed {
		t.Errorf("root's process ended: %t; bob's: %t; %+v", roots.Exited(), bobs.Exited(), stepReport(t, r, "roots"))
	}
	if got := shipped(t, bucket, r.Path("logs")); got != "her log\n" {
		t.Errorf("the bucket holds %q", got)
	}
}

func TestNoSecretShowsAnywhereWhateverFails(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	bucket, queue := r.Cloud.AddBucket(fake.BucketOptions{}), r.Cloud.AddQueue(fake.QueueOptions{})
	port := "127.0.0.2:" + reservePort(t)
	r.WriteFile("logs/app.log", "a line\n")
	r.Configure(`
log: {level: debug}
listen: ` + port + `
webhooks:
  - url: $FAKE/webhook/hunter2-path?key=hunter2-query
  - url: $FAKE/hunter2-missing
  - url: http://user:hunter2-password@127.0.0.1:0/hunter2-unreachable
steps:
  - {type: sqs, queue_url: ` + queue.URL() + `}
  - {type: command, name: loud, env: [TOKEN=hunter2-variable], run: [sh, -c, "env; exit 1"], restore: [sh, -c, "echo $TOKEN; exit 1"]}
  - {type: command, name: absent, env: [TOKEN=hunter2-variable], run: [$DIR/absent]}
  - {type: route53, zone_id: ZMISSING, record: workers.example.com}` + logsStep)
	secrets := []string{"hunter2", "fake-secret", "fake-session", "FAKEACCESSKEY"}
	seen := map[string]string{}
	look := func() {
		for _, command := range []string{"status", "status --json", "report", "report --json"} {
			result := r.Run(strings.Fields(command)...)
			seen[command] += result.Stdout + result.Stderr
		}
	}

	r.StartDaemon()
	events := r.Start("events")
	events.WaitOutput("serving")
	queue.Send("work")
	message, _ := queue.Receive()
	secrets = append(secrets, message.Handle)
	for i, handle := range []string{message.Handle, "hunter2-malformed-handle"} {
		request := anHour
		request.SQS = &api.Message{QueueURL: queue.URL(), ReceiptHandle: handle}
		if _, err := r.API.StartJob(t.Context(), strconv.Itoa(i), request); err != nil {
			t.Fatal(err)
		}
	}
	r.Daemon.WaitOutput("cannot keep a message")
	look()
	r.Cloud.Inject(fake.Fault{On: "sqs", Kind: fake.Deny, Times: 1})
	r.Interrupt(fake.SpotTerminate, fake.SpotWarning)
	r.WaitState(api.Draining)
	r.MustRun("job", "start", "0", "--ttl", "1ms")
	r.MustRun("job", "start", "1", "--ttl", "1ms")
	r.WaitState(api.Drained)
	r.Daemon.WaitOutput("could not be returned")
	r.Eventually("two webhooks", func() bool { return len(r.Cloud.Webhooks()) >= 2 })
	look()
	for _, command := range []string{"check", "doctor", "iam-policy"} {
		result := r.Run(command, "--config", r.ConfigFile)
		seen[command] = result.Stdout + result.Stderr
	}
	for _, path := range []string{"/metrics", "/summary"} {
		resp, err := http.Get("http://" + port + path)
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(resp.Body)
		resp.Body.Close()
		seen[path] = string(body)
	}

	// After a stop and a start the restore fails, on credentials that do not parse.
	r.KillDaemon()
	seen["the first log"] = r.Daemon.Stderr()
	r.SetPower(fake.Stopped)
	r.Override("iam/security-credentials/lastcall-fake", http.StatusOK, `{"Code":"Success","SecretAccessKey":"hunter2-key","Token":["hunter2-token"`)
	r.SetPower(fake.Running)
	r.StartDaemon()
	waitProblem(r, "restore", true)
	waitProblem(r, "credentials", true)
	look()
	seen["the second log"], seen["events"] = r.Daemon.Stderr(), events.Stdout()
	for _, webhook := range r.Cloud.Webhooks() {
		seen["webhooks"] += webhook.Body
	}
	for _, object := range bucket.Objects("") {
		if strings.HasSuffix(object.Key, "/report.json") {
			seen["report.json"] = string(object.Body)
		}
	}

	for _, place := range []string{"the first log", "report", "report.json", "events"} {
		if !strings.Contains(seen[place], "loud") {
			t.Errorf("%s does not tell of the failed step:\n%s", place, seen[place])
		}
	}
	for place, text := range seen {
		for line := range strings.Lines(text) {
			for _, secret := range secrets {
				if strings.Contains(line, secret) {
					t.Errorf("%s shows %s: %s", place, secret, line)
				}
			}
		}
	}
}
