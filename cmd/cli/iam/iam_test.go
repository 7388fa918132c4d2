package iam_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/agent/config/loader"
	"github.com/lastcalld/lastcall/cmd/cli/iam"
)

func policy(t *testing.T, yaml string, opts iam.Options) iam.Policy {
	t.Helper()
	cfg, err := loader.Parse("c.yaml", []byte(yaml))
	if err != nil {
		t.Fatal(err)
	}
	policy, err := iam.For(cfg, opts)
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

func TestOnlyWhatTheConfigUsesIsAllowed(t *testing.T) {
	const hook = "autoscaling:CompleteLifecycleAction autoscaling:RecordLifecycleActionHeartbeat"
	for yaml, want := range map[string]string{
		"":                          hook + " autoscaling:SetInstanceProtection",
		"protection: {mode: never}": hook,
		"{protection: {mode: never}, cloudwatch: {namespace: A}}":   hook + " cloudwatch:PutMetricData",
		"{protection: {mode: never}, rebalance: {action: replace}}": hook + " autoscaling:TerminateInstanceInAutoScalingGroup ec2:TerminateInstances",
	} {
		if got := strings.Join(policy(t, yaml, iam.Options{}).Writes(), " "); got != want {
			t.Errorf("%s allows %s", yaml, got)
		}
	}
}

func TestMergingJoinsStatementsAndWidensNone(t *testing.T) {
	const queues = "https://sqs.us-gov-west-1.amazonaws.com/123456789012/"
	p := policy(t, `
steps:
  - {type: sqs, queue_url: `+queues+`a}
  - {type: route53, zone_id: Z1, record: a.example.com}
  - {type: route53, zone_id: Z2, record: b.example.com}
`, iam.Options{Group: "workers", Partition: "aws-us-gov", Queues: []string{queues + "b", queues + "b"}})
	for action, want := range map[string][]string{
		"autoscaling:SetInstanceProtection": {"autoScalingGroupName/workers"},
		"sqs:ChangeMessageVisibility":       {":a :b"},
		"sqs:DeleteMessage":                 {":b"},
		"route53:ListResourceRecordSets":    {"hostedzone/Z1 :hostedzone/Z2"},
		"route53:ChangeResourceRecordSets":  {"hostedzone/Z1", "hostedzone/Z2"}, // each with its own record
	} {
		var got []string
		for _, statement := range p.Statement {
			if slices.Contains(statement.Action, action) {
				var ends []string
				for _, resource := range statement.Resource {
					ends = append(ends, resource[strings.LastIndex(resource, ":"):])
				}
				got = append(got, strings.Join(ends, " "))
			}
		}
		if !slices.EqualFunc(got, want, func(got, want string) bool { return got == want || got == ":"+want }) {
			t.Errorf("%s is allowed on %q, want %q", action, got, want)
		}
	}
	if text := fmt.Sprint(p); strings.Contains(text, "arn:aws:") {
		t.Errorf("a resource is in the wrong partition: %s", text)
	}
}

func TestAFleetGetsNoSayInAnyGroup(t *testing.T) {
	if got := policy(t, "rebalance: {action: replace}", iam.Options{Fleet: true}).Writes(); !slices.Equal(got, []string{"ec2:TerminateInstances"}) {
		t.Errorf("it allows %s", got)
	}
}

func TestThePartitionFollowsTheResources(t *testing.T) {
	for want, c := range map[string]struct {
		yaml string
		opts iam.Options
	}{
		"aws":        {},
		"aws-us-gov": {opts: iam.Options{Queues: []string{"https://sqs.us-gov-west-1.amazonaws.com/123456789012/a"}}},
		"aws-cn":     {yaml: "steps: [{type: elb, target_group_arns: ['arn:aws-cn:elasticloadbalancing:cn-north-1:123456789012:targetgroup/a/1']}]"},
		"aws-eusc":   {yaml: "steps: [{type: sqs, queue_url: 'https://sqs.eusc-de-east-1.amazonaws.eu/123456789012/a'}]"},
	} {
		text := fmt.Sprint(policy(t, c.yaml, c.opts))
		if strings.Count(text, "arn:") != strings.Count(text, "arn:"+want+":") || !strings.Contains(text, "arn:"+want+":autoscaling") {
			t.Errorf("want every resource in %s: %s", want, text)
		}
	}
}

func TestAPolicyThatCannotWorkIsRefused(t *testing.T) {
	const gov, commercial = "https://sqs.us-gov-west-1.amazonaws.com/123456789012/a", "https://sqs.us-east-1.amazonaws.com/123456789012/a"
	for want, opts := range map[string]iam.Options{
		"is in the partition aws-us-gov, but the role is in aws,": {Queues: []string{gov}, Partition: "aws"},
		"is in the partition aws, but arn:aws-us-gov:sqs":         {Queues: []string{gov, commercial}},
		"IAM takes no alias": {QueueKeys: []string{"arn:aws:kms:us-east-1:123456789012:alias/jobs"}},
	} {
		if _, err := iam.For(config.Default(), opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
