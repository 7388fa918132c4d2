package doctor_test

import (
	"context"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/agent/config/loader"
	"github.com/lastcalld/lastcall/cmd/cli/doctor"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/command"
	"github.com/lastcalld/lastcall/drain/finding"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
)

func settings(t *testing.T, yaml string) config.Config {
	t.Helper()
	cfg, err := loader.Parse("c.yaml", []byte(yaml))
	if err != nil {
		t.Fatal(err)
	}
	cfg.Socket, cfg.DropIns = filepath.Join(t.TempDir(), "s"), "/etc/lastcall/conf.d"
	return cfg
}

func TestEachFaultIsOneFindingWithItsFix(t *testing.T) {
	ours := []fake.Hook{{Name: "lastcall"}}
	for name, c := range map[string]struct {
		group    *fake.GroupOptions
		instance fake.InstanceOptions
		fault    fake.Fault
		yaml     string
		want     string // the one finding that is not ok, as a pattern
	}{
		"all is well":       {group: &fake.GroupOptions{Hooks: ours}},
		"outside a group":   {instance: fake.InstanceOptions{OnDemand: true, Age: time.Hour}},
		"just launched":     {instance: fake.InstanceOptions{OnDemand: true}, want: `warning group .*just after a launch`},
		"hop limit":         {fault: fake.Fault{On: "token", Kind: fake.Hang}, want: `failure imds .* --http-put-response-hop-limit 2`},
		"denied":            {fault: fake.Fault{On: "aws", Kind: fake.Deny}, want: `failure group .*allow autoscaling:DescribeAutoScalingInstances.* lastcall iam-policy$`},
		"AWS hangs":         {fault: fake.Fault{On: "aws", Kind: fake.Hang}, want: `failure group .*no answer in time`},
		"passing throttle":  {group: &fake.GroupOptions{Hooks: ours}, fault: fake.Fault{On: "aws", Kind: fake.Throttle, Times: 2}},
		"no hook":           {group: &fake.GroupOptions{Name: "it's $(mine)"}, want: `failure hook .*put-lifecycle-hook --auto-scaling-group-name 'it.*s \$\(mine\)' .* --region us-east-1`},
		"only a launch one": {group: &fake.GroupOptions{Hooks: []fake.Hook{{Name: "lastcall", Launch: true}}}, want: `failure hook`},
		"short hook":        {group: &fake.GroupOptions{Hooks: []fake.Hook{{Name: "lastcall", Heartbeat: 30 * time.Second}}}, want: `warning hook .*only 49m40s.*--heartbeat-timeout 1800`},
		"inherited":         {group: &fake.GroupOptions{Hooks: ours, ProtectNew: true}, want: `warning scaling .*'protection: \{mode: always\}'.*conf.d/zz-protection.yaml`},
		"inherited, owned":  {group: &fake.GroupOptions{Hooks: ours, ProtectNew: true}, yaml: "protection: {mode: always}"},
		"left protected":    {group: &fake.GroupOptions{Hooks: ours}, instance: fake.InstanceOptions{Protected: true}, yaml: "protection: {mode: never}", want: `--no-protected-from-scale-in`},
		"ECS":               {group: &fake.GroupOptions{Hooks: ours, Tags: map[string]string{"AmazonECSManaged": ""}}, want: `warning scaling ECS manages`},
		"Classic":           {group: &fake.GroupOptions{Hooks: ours, ClassicBalancers: []string{"front"}}, want: `warning scaling .*Classic Load Balancer front is not covered`},
		"Lattice":           {group: &fake.GroupOptions{Hooks: ours, LatticeTargetGroups: []string{"tg-1"}}, want: `warning scaling .*VPC Lattice .*tg-1 is not covered`},
		"pause in vain":     {group: &fake.GroupOptions{Hooks: ours}, yaml: "rebalance: {action: pause}", want: `--capacity-rebalance$`},
		"fleet":             {instance: fake.InstanceOptions{SpotFleet: "sfr-1", Age: time.Hour, TagsInIMDS: true}, want: `warning fleet this instance is in a fleet`},
		"perhaps a fleet":   {instance: fake.InstanceOptions{SpotFleet: "sfr-1", Age: time.Hour}, want: `warning fleet .*--instance-metadata-tags enabled`},
		"fleet with action": {instance: fake.InstanceOptions{SpotFleet: "sfr-1", Age: time.Hour}, yaml: "rebalance: {action: replace}"},
		"fleet that pauses": {instance: fake.InstanceOptions{SpotFleet: "sfr-1", Age: time.Hour}, yaml: "rebalance: {action: pause}"},
		"large reserve":     {group: &fake.GroupOptions{Hooks: ours}, yaml: "drain: {reserve: {stop: 100s}}", want: `warning time .*only 15s`},
		"a step in vain":    {group: &fake.GroupOptions{Hooks: ours}, yaml: "steps: [{type: command, run: [/bin/sh], reasons: [rebalance]}]", want: `warning step command never runs`},
		"a step's own":      {group: &fake.GroupOptions{Hooks: ours}, yaml: "steps: [{type: route53, zone_id: Z1, record: a.example.com}]", want: `failure step route53 there is no hosted zone`},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := settings(t, c.yaml)
			var report doctor.Report
			synctest.Test(t, func(t *testing.T) {
				sky := faketest.NewCloud(t, fake.Options{})
				launch := sky.AddInstance
				if c.group != nil {
					launch = sky.AddGroup(*c.group).Launch
				}
				instance := launch(c.instance)
				if c.fault.Kind != "" {
					sky.Inject(c.fault)
				}
				report = doctor.Examine(t.Context(), cfg, instance.Session(), doctor.Options{})
				for _, call := range sky.Calls() {
					if !regexp.MustCompile(`^(Describe|Get|List)`).MatchString(call.Operation) {
						t.Errorf("doctor called %s", call.Operation)
					}
				}
			})
			var found []string
			for _, f := range report.Findings {
				if f.Level != finding.OK && f.Check != "daemon" {
					found = append(found, strings.Join([]string{string(f.Level), f.Check, f.Message, f.Fix}, " "))
					if out, err := exec.Command("sh", "-n", "-c", f.Fix).CombinedOutput(); err != nil {
						t.Errorf("a shell cannot read %s: %s", f.Fix, out)
					}
				}
			}
			if len(found) != min(len(c.want), 1) || !regexp.MustCompile(c.want).MatchString(strings.Join(found, "")) || report.OK == strings.HasPrefix(c.want, "failure") {
				t.Errorf("want %s, got:\n%s", c.want, report)
			}
		})
	}
}

// A stuck step's check heeds no context.
type stuck struct {
	command.Step
	until <-chan struct{}
}

func (s *stuck) Check(context.Context, *drain.Env) []finding.Finding {
	<-s.until
	return nil
}

func TestStuckChecksAreGivenUpOnSideBySide(t *testing.T) {
	cfg := settings(t, "")
	synctest.Test(t, func(t *testing.T) {
		for _, name := range []string{"a", "b", "c"} {
			cfg.Steps = append(cfg.Steps, drain.Spec{Name: name, Step: &stuck{until: t.Context().Done()}})
		}
		start := time.Now()
		report := doctor.Examine(t.Context(), cfg, faketest.Standard(t).Session, doctor.Options{})
		if took := time.Since(start); took > 10*time.Second || strings.Count(report.String(), "did not finish") != 3 {
			t.Errorf("after %s:\n%s", took, report)
		}
	})
}

type writer struct {
	drain.Step
	wrote bool
}

func (w *writer) CheckWrite(context.Context, *drain.Env) []finding.Finding {
	w.wrote = true
	return []finding.Finding{finding.Fail("the bucket's policy says no")}
}

func TestAStepWritesOnlyWhenAsked(t *testing.T) {
	for _, write := range []bool{false, true} {
		cfg, step := settings(t, ""), new(writer)
		cfg.Steps = []drain.Spec{{Name: "logs", Step: step}}
		report := doctor.Examine(t.Context(), cfg, faketest.Standard(t).Session, doctor.Options{Write: write})
		if step.wrote != write || report.OK == write {
			t.Errorf("with Write %t, the step wrote: %t\n%s", write, step.wrote, report)
		}
	}
}
