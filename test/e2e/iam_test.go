package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain/steps"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
	"github.com/lastcalld/lastcall/test/rig"
)

// enforcePolicy has the fake allow just what iam-policy prints, and fails the test
// if anything is denied.
func enforcePolicy(t *testing.T, r *rig.Rig, flags ...string) {
	t.Helper()
	policy := r.MustRun(append([]string{"iam-policy", "--config", r.ConfigFile}, flags...)...)
	if err := r.Cloud.SetPolicy([]byte(policy)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		for _, call := range r.Cloud.Calls() {
			denied := strings.Contains(call.Error, "Denied") || strings.Contains(call.Error, "Unauthorized")
			if denied && call.Operation != "HeadBucket" { // even its refusal says where the bucket is
				t.Errorf("the policy lacks %s:%s", call.Service, call.Operation)
			}
		}
	})
}

func TestThePrintedPolicyIsEnoughForEveryStepAndRestore(t *testing.T) {
	t.Parallel()
	sky := faketest.NewCloud(t, fake.Options{})
	targets := sky.AddTargetGroup(fake.TargetGroupOptions{Delay: -1})
	group := sky.AddGroup(fake.GroupOptions{Hooks: []fake.Hook{{Name: "lastcall"}}, TargetGroups: []*fake.TargetGroup{targets}, NoReplacements: true})
	r := rig.On(t, group.Launch(fake.InstanceOptions{}))
	queue, zone, bucket := sky.AddQueue(fake.QueueOptions{}), sky.AddZone(fake.ZoneOptions{}), sky.AddBucket(fake.BucketOptions{})
	container := r.JoinCluster("apps")
	container.RunTask(fake.TaskOptions{Service: "web"})
	r.WriteFile("app.log", "a line\n")
	r.Configure(fmt.Sprintf(`
cloudwatch: {namespace: Lastcall}
steps:
  - {type: sqs, queue_url: %q}
  - {type: route53, zone_id: %s, record: "{instance_id}.example.com", register: true, ttl: 0s}
  - {type: elb}
  - {type: ecs, cluster: apps, agent_url: "$FAKE"}
  - {type: command, run: ["true"], restore: [touch, $DIR/restored]}
  - {type: service, pid_file: $DIR/none.pid}
  - {type: s3, bucket: %s, prefix: "drains/{group}", paths: [$DIR/app.log]}
`, queue.URL(), zone.ID(), bucket.Name()))
	enforcePolicy(t, r, "--group", group.Name(), "--queue", queue.URL(), "--terminate")
	inService := func() bool {
		return len(zone.Values(r.ID()+".example.com")) == 1 && len(targets.Targets()) == 1 && container.Status() == "ACTIVE"
	}

	r.StartDaemon()
	r.Eventually("the record and the metric", func() bool { return inService() && len(sky.Metrics()) > 0 })
	r.MustRun("doctor", "--config", r.ConfigFile, "--write")

	queue.Send("work")
	consumer := r.Start("consume", "--queue", queue.URL(), "--poll", "1s", "--", "true")
	r.Eventually("the message to be done", func() bool { return queue.Counts().Deleted == 1 })
	consumer.Stop()

	if _, err := r.API.Drain(t.Context(), api.DrainRequest{Within: api.Duration(time.Minute)}); err != nil {
		t.Fatal(err)
	}
	r.WaitState(api.Drained)
	var report api.Report
	if err := json.Unmarshal([]byte(r.MustRun("report", "--json")), &report); err != nil {
		t.Fatal(err)
	}
	for _, typ := range steps.Types {
		if !slices.ContainsFunc(report.Steps, func(s api.StepReport) bool { return s.Type == typ.Name && s.Status == api.StepDone }) {
			t.Errorf("no %s step was done: %+v", typ.Name, report.Steps)
		}
	}

	r.MustRun("resume")
	r.Eventually("every restore", func() bool { return inService() && r.Exists("restored") })

	r.MustRun("drain", "--terminate")
	r.Eventually("the hook to be completed", func() bool { return r.Action("lastcall").Completed })
}

func TestThePrintedPolicyLetsAFleetInstanceTerminateItself(t *testing.T) {
	t.Parallel()
	r := rig.On(t, faketest.NewCloud(t, fake.Options{}).AddInstance(fake.InstanceOptions{SpotFleet: "sfr-1", Age: time.Hour}))
	enforcePolicy(t, r, "--terminate")
	r.StartDaemon()
	r.MustRun("drain", "--terminate")
	r.Eventually("the instance to be gone", func() bool { return r.State().Power == fake.Gone })
}

func TestAnEmptyGroupNameDoesNotWidenThePolicy(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	if got := r.Run("iam-policy", "--config", r.ConfigFile, "--group", ""); got.Code != 2 || got.Stdout != "" {
		t.Errorf("%+v", got)
	}
}

func TestAStepThatWidensThePolicyIsNamed(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Configure(`steps:
  - {type: elb, name: wide-elb}
  - {type: ecs, name: wide-ecs}
  - {type: ecs, name: narrow, cluster: workers}
  - {type: s3, name: narrow-logs, bucket: example-logs}`)
	got := r.Run("iam-policy", "--config", r.ConfigFile)
	if got.Code != 0 || !strings.Contains(got.Stderr, "wide-elb") || !strings.Contains(got.Stderr, "wide-ecs") || strings.Contains(got.Stderr, "step narrow") {
		t.Errorf("%+v", got)
	}
}

func TestNoPolicyIsPrintedForWhatOnlyPassesForABucket(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	if got := r.Run("iam-policy", "--config", r.ConfigFile, "--checkpoint", "s3://work--use1-az4--x-s3/jobs"); got.Stdout != "" || !strings.Contains(got.Stderr, "names a directory bucket") {
		t.Errorf("for a directory bucket: %+v", got)
	}
	r.Configure("steps: [{type: s3, bucket: logs-hrzrlukc5m36ft7okagglf3gmwluquse1b-s3alias}]")
	if got := r.Run("iam-policy", "--config", r.ConfigFile); got.Stdout != "" || !strings.Contains(got.Stderr, "names an access point") {
		t.Errorf("for an access point: %+v", got)
	}
}

func TestThePolicyIsForTheRegionInTheEnvironmentUnlessMoreIsKnown(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Env = append(r.Env, "AWS_REGION=us-gov-west-1")
	for partition, flags := range map[string][]string{
		"aws-us-gov": nil,
		"aws":        {"--partition", "aws"},
		"aws-cn":     {"--queue", "https://sqs.cn-north-1.amazonaws.com.cn/123456789012/jobs"},
	} {
		if got := r.MustRun(append([]string{"iam-policy", "--config", r.ConfigFile}, flags...)...); !strings.Contains(got, "arn:"+partition+":autoscaling") {
			t.Errorf("with %q, want a policy for %s:\n%s", flags, partition, got)
		}
	}
}
