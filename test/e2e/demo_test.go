package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/test/rig"
)

// A stageRig is a host whose environment points everywhere but at a rehearsal's
// own fake: at the rig's fake, and at a decoy. Neither may hear anything.
type stageRig struct {
	*rig.Rig
	t     *testing.T
	decoy string
}

func newStageRig(t *testing.T) stageRig {
	t.Helper()
	t.Parallel()
	decoy := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		t.Errorf("the rehearsal sent %s %s past its fake", req.Method, req.URL)
	}))
	t.Cleanup(decoy.Close)
	r := stageRig{rig.New(t), t, decoy.URL}
	r.Env = append(r.Env, "AWS_PROFILE=production", "AWS_SESSION_TOKEN=production", "AWS_ENDPOINT_URL_SQS="+decoy.URL,
		"AWS_ENDPOINT_URL_S3="+decoy.URL, "HTTP_PROXY="+decoy.URL, "https_proxy="+decoy.URL)
	t.Cleanup(func() {
		if left, _ := filepath.Glob(r.Path("lastcall-*")); len(left) > 0 || r.Exists("state") || r.Count("aws")+r.Count("imds") > 0 {
			t.Errorf("the rehearsal left %v behind, or used the host's own state folder or endpoints", left)
		}
	})
	return r
}

func (r stageRig) rehearse(config string, args ...string) *rig.Process {
	r.Configure(strings.ReplaceAll(config, "$DECOY", r.decoy))
	return r.Start(append([]string{"rehearse", "--config", r.ConfigFile}, args...)...)
}

// want waits for the process, and looks for phrases however its lines were wrapped.
func (r stageRig) want(p *rig.Process, code int, phrases ...string) rig.Result {
	r.t.Helper()
	result := p.Wait()
	if result.Code != code {
		r.t.Errorf("exited with %d, want %d", result.Code, code)
	}
	said := strings.Join(strings.Fields(result.Stdout+result.Stderr), " ")
	for _, phrase := range phrases {
		if !strings.Contains(said, phrase) {
			r.t.Errorf("it never said %q", phrase)
		}
	}
	return result
}

func TestTheDemoNeedsOnlyItsBinaryAndReadsWellInAPipe(t *testing.T) {
	r := newStageRig(t)
	r.Env = append(r.Env, "PATH=/nonexistent")
	result := r.want(r.Start("demo"), 0, "is protected from scale-in", "sees the rebalance notice", "sees the spot notice",
		"1 finished, 1 handed back; 1 message returned", "✓ feature.mov went on from frame",
		"✓ Route 53", "✓ S3", "✓ Auto Scaling hook completed")
	for line := range strings.Lines(result.Stdout) {
		if utf8.RuneCountInString(line) > 80 || strings.Contains(line, "\x1b") {
			t.Errorf("this line is too wide, or coloured: %q", line)
		}
	}
	if result.Stderr != "" {
		t.Errorf("it complained: %s", result.Stderr)
	}
}

// workerOf returns the process id of a running demo's worker.
func (r stageRig) workerOf(demo *rig.Process) (pid int) {
	r.t.Helper()
	demo.WaitOutput("encoding feature.mov")
	r.Eventually("the demo has a child", func() bool {
		files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", demo.PID()))
		for _, file := range files {
			text, _ := os.ReadFile(file)
			_, _ = fmt.Sscan(string(text), &pid)
		}
		return pid > 0
	})
	return pid
}

func TestAnInterruptedDemoLeavesNothingBehind(t *testing.T) {
	r := newStageRig(t)
	demo := r.Start("demo")
	worker := r.workerOf(demo)
	demo.Signal(syscall.SIGINT)
	r.want(demo, 130, "interrupted")
	if syscall.Kill(worker, 0) == nil {
		t.Error("the worker still runs")
	}
}

func TestTheDemoFailsIfItsStoryDoesNotHappen(t *testing.T) {
	r := newStageRig(t)
	demo := r.Start("demo")
	if err := syscall.Kill(r.workerOf(demo), syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	r.want(demo, 1, "the worker failed")
}

func TestARehearsalGivesEveryStepWhatItNamesAndReachesNothingElse(t *testing.T) {
	r := newStageRig(t)
	r.WriteFile("app.log", "last words\n")
	rehearsal := r.rehearse(`
listen: `+strings.TrimPrefix(r.decoy, "http://")+`
webhooks: [{url: $DECOY/secret}]
steps:
  - {type: sqs, queue_url: "https://sqs.eu-west-1.amazonaws.com/111111111111/encodes", unit: encoder.service}
  - {type: route53, zone_id: Z1, record: web.example.com, value: "{public_ip}", set_identifier: "{instance_id}", register: true, ttl: 1h}
  - {type: elb}
  - {type: elb, name: named, target_group_arns: ["arn:aws:elasticloadbalancing:eu-west-1:111111111111:targetgroup/api/0123456789abcdef"]}
  - {type: ecs, cluster: prod, agent_url: $DECOY}
  - {type: command, run: [touch, $DIR/ran]}
  - {type: s3, bucket: my-logs, paths: [$DIR/app.log]}
`, "--", "sh", "-c", "env > env; lastcall wait draining; echo job is done")
	result := r.want(rehearsal, 0, "job is done", "✓ jobs 1 finished", "from web.example.com (set i-", "waited out its TTL of 1s",
		"web: deregistered port 80, connections drained", "api: deregistered port 80", "DRAINING in prod; 2 of 2 tasks stopped",
		"· sqs skipped: not run", "· command skipped: not run", "s3://my-logs/", "the spot drain ended")
	if r.Exists("ran") || strings.Contains(result.Stdout, "secret") || strings.Contains(result.Stdout, "/ready") {
		t.Error("it ran a host step, showed a webhook's URL or tried the read-only port")
	}
	env := r.ReadFile("env")
	for _, outside := range []string{"production", r.decoy + "\n", r.Endpoint + "\n", r.Socket} {
		if strings.Contains(env, outside) || !strings.Contains(env, "AWS_ENDPOINT_URL=http://127.0.0.1:") {
			t.Errorf("the job's environment leads to %s:\n%s", outside, env)
		}
	}
}

func TestEveryNoticeCanBeRehearsed(t *testing.T) {
	for _, reason := range drain.Reasons {
		t.Run(string(reason), func(t *testing.T) {
			r := newStageRig(t)
			phrases := []string{"(" + string(reason) + ")", "Drained in"}
			if reason == drain.Lifecycle || reason == drain.Rebalance {
				phrases = append(phrases, "✓ hook")
			}
			r.want(r.rehearse("rebalance: {action: replace}\nprotection: {mode: never}\nhook: {name: ours}", "--notice", string(reason)), 0, phrases...)
		})
	}
}

func TestARehearsalSaysWhenANoticeStartsNoDrain(t *testing.T) {
	r := newStageRig(t)
	r.want(r.rehearse("rebalance: {action: pause}", "--notice", "rebalance"), 0, "no drain follows, as rebalance.action is pause")
}

func TestHostStepsRunOnRequestAndAreRestoredEvenAfterAFailure(t *testing.T) {
	r := newStageRig(t)
	r.want(r.rehearse(`
steps:
  - {type: command, name: first, run: [sh, -c, "env > env; echo saving"], restore: [sh, -c, "echo first >> restored"], env: ["AWS_ENDPOINT_URL_S3=$DECOY"]}
  - {type: command, name: second, after: [first], run: [sh, -c, "exit 3"], restore: [sh, -c, "echo second >> restored"]}
`, "--run-host-steps"), 1, "command saving", "✓ first", "✗ second", "step second failed")
	if got := r.ReadFile("restored"); got != "second\nfirst\n" {
		t.Errorf("restored %q, want both steps, last first", got)
	}
	if strings.Contains(r.ReadFile("env"), r.decoy+"\n") {
		t.Error("the step's own endpoint was passed on")
	}
}

func TestAnInterruptedRehearsalStillRestores(t *testing.T) {
	r := newStageRig(t)
	rehearsal := r.rehearse(`steps: [{type: command, run: [sh, -c, "touch ran; sleep 60"], restore: [touch, restored]}]`, "--run-host-steps")
	r.WaitFile("ran")
	rehearsal.Signal(syscall.SIGINT)
	r.want(rehearsal, 130, "step command: restored")
	if !r.Exists("restored") {
		t.Error("the step was not restored")
	}
}

func TestARehearsalShowsAJobBeingCutOff(t *testing.T) {
	r := newStageRig(t)
	r.want(r.rehearse("", "--within", "1s", "--", "sleep", "60"), 0, "0 finished, 1 cut off")
}

func TestARehearsalThatCannotGoAsAskedSaysWhy(t *testing.T) {
	for phrase, c := range map[string]struct {
		code   int
		config string
		args   []string
	}{
		"--notice must be one of spot,": {2, "", []string{"--notice", "meteor"}},
		"give a config with --config":   {2, "", []string{"config.yaml"}},
		"lingre":                        {78, "protection: {lingre: 1m}", nil},
		"cannot run no-such-program":    {127, "", []string{"--", "no-such-program"}},
		"exited with 3":                 {1, "", []string{"--", "sh", "-c", "exit 3"}},
	} {
		t.Run(phrase, func(t *testing.T) {
			r := newStageRig(t)
			r.want(r.rehearse(c.config, c.args...), c.code, phrase)
		})
	}
}
