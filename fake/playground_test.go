package fake_test

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
	"github.com/lastcalld/lastcall/test/rig"
)

// startFake runs lastcall fake, and points the rig's later processes at it.
func startFake(r *rig.Rig, flags ...string) *rig.Process {
	server := r.Start(append([]string{"fake"}, flags...)...)
	server.WaitOutput("Serving")
	source(r, server.Stdout())
	return server
}

func source(r *rig.Rig, script string) {
	for line := range strings.Lines(script) {
		if variable, ok := strings.CutPrefix(strings.TrimSpace(line), "export "); ok {
			r.Env = append(r.Env, variable)
		}
	}
}

func stateOf(t *testing.T, r *rig.Rig) (state fake.PlaygroundState) {
	equal(t, "decode", json.Unmarshal([]byte(r.MustRun("fake", "state")), &state), nil)
	return state
}

func TestEachInstanceHasItsOwnDaemonAndNotices(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	startFake(r, "--instances", "2")
	for _, n := range []string{"1", "2"} {
		source(r, r.MustRun("fake", "env", n))
		r.Start("daemon", "--config", r.ConfigFile)
		r.Eventually("the daemon answers", func() bool { return r.Run("status").Code == 0 })
	}
	state := stateOf(t, r)
	equal(t, "this shell's instance", state.Instance.ID, state.Instances[1].ID)
	equal(t, "addresses in DNS", len(state.Records[0].Values), 2)

	r.MustRun("fake", "notice", "lifecycle", "--instance", "1")
	r.MustRun("run", "--", "true")
	source(r, r.MustRun("fake", "env", state.Instances[0].ID))
	r.MustRun("wait", "drained")

	source(r, r.MustRun("fake", "env", "3"))
	equal(t, "the replacement", stateOf(t, r).Instance.Lifecycle, fake.InService)
	equal(t, "told of the last one", strings.Contains(r.Run("fake", "env", "4").Stderr, "the last one is number 3"), true)
}

// boto3 reads only AWS_DEFAULT_REGION, and other SDKs only AWS_REGION.
func TestTheVariablesNameTheRegionForEverySDK(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Env = append(r.Env, "AWS_DEFAULT_REGION=eu-west-3", "AWS_REGION=eu-west-3")
	r.WriteFile("fake.env", startFake(r).Stdout())
	shell := r.StartCommand(exec.Command("sh", "-c", `. ./fake.env; echo "$AWS_DEFAULT_REGION $AWS_REGION"`))
	equal(t, "regions", shell.Wait().Stdout, "us-east-1 us-east-1\n")
}

func TestADaemonDrainsAgainstTheCommand(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	server := startFake(r)
	r.Start("daemon", "--config", r.ConfigFile)
	r.Eventually("the daemon answers", func() bool { return r.Run("status").Code == 0 })
	r.MustRun("wait", "serving")
	r.MustRun("job", "start", "encode", "--ttl", "1h")
	server.WaitOutput("is protected from scale-in")
	r.MustRun("fake", "notice", "spot")
	r.MustRun("job", "end", "encode")
	r.MustRun("wait", "drained")
	server.WaitOutput("is no longer protected")
}

func TestAnECSHostsConfigFindsItsClusterAndTargetGroup(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	server := startFake(r, "--auto-create", "--ecs-cluster", "apps")
	endpoint := regexp.MustCompile(`http://[\d.:]+`).FindString(server.Stdout())
	config := filepath.Join(r.Dir, "ecs.yaml")
	equal(t, "write", os.WriteFile(config, []byte("steps: [{type: elb}, {type: ecs, cluster: apps, agent_url: '"+endpoint+"'}]"), 0o600), nil)
	if out := r.MustRun("doctor", "--config", config); !strings.Contains(out, "ACTIVE in cluster apps") || !strings.Contains(out, "ok    step elb") {
		t.Errorf("doctor said:\n%s", out)
	}
}

func TestTheCommandServesAPlaygroundAndControlsIt(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	server := startFake(r)
	r.MustRun("fake", "send", "job")
	r.MustRun("fake", "notice", "lifecycle")
	server.WaitOutput("waits for the hook lastcall")
	state := stateOf(t, r)
	equal(t, "lifecycle", state.Instance.Lifecycle, fake.TerminatingWait)
	equal(t, "messages", state.Queues["jobs"].Visible, 1)

	equal(t, "exit code for an unknown notice", r.Run("fake", "notice", "nope").Code, 2)
	r.MustRun("fake", "notice", "spot", "--in", "0s")
	equal(t, "told that it is gone", strings.Contains(r.Run("fake", "notice", "spot").Stderr, "is terminated"), true)

	equal(t, "exit code", server.Stop().Code, 0)
	equal(t, "folders left", must(filepath.Glob(filepath.Join(r.Dir, "lastcall-fake*"))), nil)
}

func TestThePlaygroundShowsObjectsAndWebhooks(t *testing.T) {
	c, ctx := faketest.NewCloud(t, fake.Options{AutoCreate: true}), t.Context()
	endpoint := must(fake.NewPlayground(c, 1, t.TempDir()).Listen("127.0.0.1:0"))
	must(s3.NewFromConfig(cloud.Local(endpoint, nil).AWS(c.Region())).PutObject(ctx, &s3.PutObjectInput{Bucket: new("fake"), Key: new("a/b"), Body: strings.NewReader("log")}))
	equal(t, "object", string(must(fake.Control(ctx, endpoint, http.MethodGet, "objects/fake/a/b", nil))), "log")
	must(http.Post(endpoint+fake.WebhookPath, "application/json", strings.NewReader("{}"))).Body.Close()
	equal(t, "webhook", c.Webhooks()[0].Body, "{}")

	for _, path := range []string{"notices/nope", "notices/spot?in=30", "notices/rebalance?in=1s", "messages"} {
		if _, err := fake.Control(ctx, endpoint, http.MethodPost, path, nil); err == nil || !strings.Contains(err.Error(), "400") {
			t.Errorf("%s: got %v, want a 400", path, err)
		}
	}
}

func TestControlNeedsALoopbackEndpoint(t *testing.T) {
	for _, endpoint := range []string{"", "http://imds.invalid:80"} {
		// The method is invalid, so no request could be sent even without the check.
		if _, err := fake.Control(t.Context(), endpoint, "NO METHOD", "state", nil); err == nil || !strings.Contains(err.Error(), "not a fake") {
			t.Errorf("%q: got %v, want a refusal", endpoint, err)
		}
	}
}

func TestTheManualNamesEveryNotice(t *testing.T) {
	manual := string(must(os.ReadFile("../docs/fake.md")))
	for _, kind := range fake.NoticeKinds() {
		equal(t, kind+" is documented", strings.Contains(manual, "`"+kind+"`"), true)
	}
}
