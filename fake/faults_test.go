package fake_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatch"
	cwtypes "github.com/aws/aws-sdk-go-v2/service/cloudwatch/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
)

func TestEveryServiceRefusesInItsOwnFormat(t *testing.T) {
	c := faketest.NewCloud(t, fake.Options{AutoCreate: true})
	host, ctx := faketest.Loopback(t, c.Standard()), t.Context()
	host.JoinCluster("")
	for service, call := range map[string]func() error{
		"autoscaling": func() error { return asMember(t, host).protect(true) },
		"sqs": func() error {
			return errOf(sqs.NewFromConfig(host.AWS).GetQueueUrl(ctx, &sqs.GetQueueUrlInput{QueueName: new("any")}))
		},
		"route53": func() error {
			return errOf(route53.NewFromConfig(host.AWS).ListResourceRecordSets(ctx, &route53.ListResourceRecordSetsInput{HostedZoneId: new("ZANY")}))
		},
		"s3": func() error {
			return errOf(s3.NewFromConfig(host.AWS).ListObjectsV2(ctx, &s3.ListObjectsV2Input{Bucket: new("any")}))
		},
		"elasticloadbalancing": func() error { return errOf(elb.NewFromConfig(host.AWS).DescribeTargetGroups(ctx, nil)) },
		"ecs":                  func() error { return errOf(ecs.NewFromConfig(host.AWS).ListTasks(ctx, nil)) },
		"ec2":                  func() error { return errOf(ec2.NewFromConfig(host.AWS).DescribeTags(ctx, nil)) },
		"cloudwatch": func() error {
			return errOf(cloudwatch.NewFromConfig(host.AWS).PutMetricData(ctx, &cloudwatch.PutMetricDataInput{
				Namespace: new("lastcall"), MetricData: []cwtypes.MetricDatum{{MetricName: new("Jobs"), Value: new(1.0)}},
			}))
		},
	} {
		c.Inject(fake.Fault{On: service, Kind: fake.Throttle, Times: 1})
		c.Inject(fake.Fault{On: service, Kind: fake.Deny, Times: 1})
		c.Inject(fake.Fault{On: service, Kind: fake.ServerError, Times: 1})
		equal(t, service+" throttled", cloud.Throttled(call()), true)
		equal(t, service+" denied", cloud.Denied(call()), true)
		equal(t, service+" unavailable", cloud.Code(call()), "ServiceUnavailable")
		equal(t, service+" afterwards", call(), nil)
		equal(t, service+" calls", c.Count(service), 4)

		equal(t, "policy", c.SetPolicy([]byte(`{"Statement":[{"Effect":"Allow","Action":"*","Resource":"*"},{"Effect":"Deny","Action":"`+service+`:*","Resource":"*"}]}`)), nil)
		equal(t, service+" denied by IAM", cloud.Denied(call()), true)
	}
}

func TestSomeFailedCallsTakeEffect(t *testing.T) {
	for kind, want := range map[fake.FaultKind][2]bool{ // when the caller gives up, and later
		fake.Reset: {false, false}, fake.Hang: {false, false}, fake.Delay: {false, true},
		fake.LoseAnswer: {true, true}, fake.HangAnswer: {true, true}, fake.DelayAnswer: {true, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			m := asMember(t, faketest.Standard(t))
			m.Cloud.Inject(fake.Fault{On: "SetInstanceProtection", Kind: kind, Delay: time.Minute})
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := m.client.SetInstanceProtection(ctx, &autoscaling.SetInstanceProtectionInput{
				AutoScalingGroupName: new("workers"), InstanceIds: []string{m.ID()}, ProtectedFromScaleIn: new(true),
			})
			equal(t, fmt.Sprint(kind, ": outcome unknown"), err != nil && !cloud.Rejected(err), true)
			atOnce := m.Protected()
			pass(time.Minute)
			equal(t, fmt.Sprint(kind, ": protected"), [2]bool{atOnce, m.Protected()}, want)
		})
	}
}

func TestAHungCallEndsWithItsFaultOrTheCloud(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := asMember(t, faketest.Standard(t))
		time.AfterFunc(time.Minute, m.Cloud.Inject(fake.Fault{On: "aws", Kind: fake.Hang}))
		equal(t, "IMDS meanwhile", read(t, m.Host, "instance-id"), m.ID())
		equal(t, "failed", m.protect(true) != nil, true)
		m.Cloud.Inject(fake.Fault{Kind: fake.Hang})
		time.AfterFunc(time.Minute, m.Cloud.Close)
		equal(t, "failed", m.protect(true) != nil, true)
	})
}

func TestInstancesShareARateLimitAndTheLogIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := faketest.NewCloud(t, fake.Options{CallLog: 2})
		a := asMember(t, faketest.InMemory(c.Standard()))
		b := asMember(t, faketest.InMemory(a.Group().Launch(fake.InstanceOptions{})))
		c.SetRateLimit("autoscaling", 1, 1)
		equal(t, "first", a.protect(true), nil)
		refused(t, b.protect(true), "Throttling", "Rate exceeded")
		pass(time.Second)
		equal(t, "later", b.protect(true), nil)
		calls := c.Calls()
		equal(t, "log", len(calls) == 2 && calls[0].Error == "Throttling" && calls[1].Instance == b.ID(), true)
		equal(t, "counts", [2]int{c.Count("SetInstanceProtection"), a.Count("aws")}, [2]int{3, 1})
	})
}

func TestAFaultCanHitAShareOfTheCalls(t *testing.T) {
	m := asMember(t, faketest.Standard(t))
	m.Cloud.Inject(fake.Fault{Kind: fake.Throttle, Fraction: 0.5})
	failures := 0
	for range 100 {
		if m.protect(true) != nil {
			failures++
		}
	}
	equal(t, fmt.Sprint(failures, " is about half"), failures > 30 && failures < 70, true)
}

func TestAPolicyIsEnforcedByResourceAndCondition(t *testing.T) {
	m := asMember(t, faketest.Standard(t))
	zone, other := m.Cloud.AddZone(fake.ZoneOptions{}), m.Group().Launch(fake.InstanceOptions{})
	equal(t, "policy", m.Cloud.SetPolicy([]byte(`{"Version": "2012-10-17", "Statement": [
		{"Effect": "Allow", "Action": "autoscaling:SetInstanceProtection", "Resource": "arn:*:autoscaling:*:*:autoScalingGroup:*:autoScalingGroupName/workers"},
		{"Effect": "Allow", "Action": ["ec2:TerminateInstances"], "Resource": "*", "Condition": {"ArnEquals": {"aws:ARN": "${ec2:SourceInstanceARN}"}}},
		{"Effect": "Allow", "Action": "route53:Change*", "Resource": "arn:aws:route53:::hostedzone/Z0123456789",
		 "Condition": {"ForAllValues:StringEquals": {"route53:ChangeResourceRecordSetsNormalizedRecordNames": ["a.example.com"]}}}]}`)), nil)
	equal(t, "protect", m.protect(true), nil)
	refused(t, m.heartbeat(), "AccessDenied", "autoscaling:RecordLifecycleActionHeartbeat")

	terminate := func(id string) error {
		return errOf(ec2.NewFromConfig(m.AWS).TerminateInstances(t.Context(), &ec2.TerminateInstancesInput{InstanceIds: []string{id}, DryRun: new(true)}))
	}
	refused(t, terminate(m.ID()), "DryRunOperation", "")
	refused(t, terminate(other.ID()), "UnauthorizedOperation", other.ID())

	refused(t, errOf(change(t, m.Host, zone, edit("CREATE", "a.example.com", "10.0.0.1"), edit("CREATE", "b.example.com", "10.0.0.1"))), "AccessDenied", "")
	must(change(t, m.Host, zone, edit("CREATE", "A.example.com.", "10.0.0.1")))

	for _, unknown := range []string{`"NotAction": "s3:*"`, `"Condition": {"Bool": {"aws:SecureTransport": "true"}}`} {
		equal(t, unknown+" is refused", m.Cloud.SetPolicy([]byte(`{"Statement": [{"Effect": "Allow", `+unknown+`}]}`)) != nil, true)
	}
}
