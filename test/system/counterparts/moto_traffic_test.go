//go:build system

package counterparts

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	balancing "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	dns "github.com/aws/aws-sdk-go-v2/service/route53/types"
)

// A peer is another host's address.
const peer = "10.9.0.1"

type zone struct {
	*moto
	client *route53.Client
	id     *string
}

func (m *moto) newZone(sets ...dns.ResourceRecordSet) zone {
	client := route53.NewFromConfig(m.aws)
	z := zone{m, client, call(m.t, client.CreateHostedZone, &route53.CreateHostedZoneInput{Name: new("example.com"), CallerReference: new("test")}).HostedZone.Id}
	for _, set := range sets {
		set.Name, set.Type, set.TTL = new("web.example.com."), dns.RRTypeA, aws.Int64(1)
		call(m.t, client.ChangeResourceRecordSets, &route53.ChangeResourceRecordSetsInput{
			HostedZoneId: z.id, ChangeBatch: &dns.ChangeBatch{Changes: []dns.Change{{Action: dns.ChangeActionCreate, ResourceRecordSet: &set}}},
		})
	}
	return z
}

// sets returns a line for each set of addresses, in order.
func (z zone) sets() (lines []string) {
	for _, set := range call(z.t, z.client.ListResourceRecordSets, &route53.ListResourceRecordSetsInput{HostedZoneId: z.id}).ResourceRecordSets {
		var values []string
		for _, record := range set.ResourceRecords {
			values = append(values, *record.Value)
		}
		if slices.Sort(values); set.Type == dns.RRTypeA {
			lines = append(lines, fmt.Sprintf("%s weight %d: %s", aws.ToString(set.SetIdentifier), aws.ToInt64(set.Weight), strings.Join(values, " ")))
		}
	}
	slices.Sort(lines)
	return lines
}

func (z zone) expect(when string, want ...string) {
	z.t.Helper()
	if got := z.sets(); !slices.Equal(got, want) {
		z.t.Fatalf("%s the zone has %q, want %q", when, got, want)
	}
}

func TestMotosSharedRecordLosesOnlyOurValueAndGetsItBack(t *testing.T) {
	m := newMoto(t)
	ours := m.State().PrivateIP
	z := m.newZone(dns.ResourceRecordSet{ResourceRecords: []dns.ResourceRecord{{Value: &ours}, {Value: new(peer)}}})
	m.start(fmt.Sprintf("steps: [{type: route53, zone_id: %s, record: web.example.com}]", *z.id))

	m.MustRun("drain")
	drained(t, m.Rig)
	z.expect("after the drain", " weight 0: "+peer)
	m.resume()
	z.expect("after the restore", " weight 0: "+ours+" "+peer)
}

// No restore here: moto refuses to create a set a second time while its name has others.
func TestMotosWeightedRecordGetsOurSetAndLosesOnlyThat(t *testing.T) {
	m := newMoto(t)
	z := m.newZone(dns.ResourceRecordSet{SetIdentifier: new("peer"), Weight: aws.Int64(7), ResourceRecords: []dns.ResourceRecord{{Value: new(peer)}}})
	m.start(fmt.Sprintf(`steps: [{type: route53, zone_id: %s, record: web.example.com, set_identifier: "{instance_id}", register: true}]`, *z.id))
	ours, theirs := m.ID()+" weight 7: "+m.State().PrivateIP, "peer weight 7: "+peer
	m.Eventually("the instance is registered", func() bool { return len(z.sets()) == 2 })
	z.expect("in service", ours, theirs)

	m.MustRun("drain")
	drained(t, m.Rig)
	z.expect("after the drain", theirs)
}

func TestMotosLastSetIsDeletedAndRestoredWithItsWeight(t *testing.T) {
	m := newMoto(t)
	ours := m.State().PrivateIP
	z := m.newZone(dns.ResourceRecordSet{SetIdentifier: new("blue"), Weight: aws.Int64(7), ResourceRecords: []dns.ResourceRecord{{Value: &ours}}})
	m.start(fmt.Sprintf("steps: [{type: route53, zone_id: %s, record: web.example.com}]", *z.id))

	m.MustRun("drain")
	drained(t, m.Rig)
	z.expect("after the drain")
	m.resume()
	z.expect("after the restore", "blue weight 7: "+ours)
}

func TestMotosTargetGroupsLoseOnlyOurTargetsAndGetThemBack(t *testing.T) {
	m := newMoto(t)
	client, vpc := elb.NewFromConfig(m.aws), call(t, ec2.NewFromConfig(m.aws).DescribeVpcs, nil).Vpcs[0].VpcId
	newGroup := func(name string, kind balancing.TargetTypeEnum, ids ...string) *string {
		arn := call(t, client.CreateTargetGroup, &elb.CreateTargetGroupInput{
			Name: &name, TargetType: kind, Protocol: balancing.ProtocolEnumHttp, Port: aws.Int32(80), VpcId: vpc,
		}).TargetGroups[0].TargetGroupArn
		for _, id := range ids {
			call(t, client.RegisterTargets, &elb.RegisterTargetsInput{TargetGroupArn: arn, Targets: []balancing.TargetDescription{{Id: &id, Port: aws.Int32(8080)}}})
		}
		return arn
	}
	attached, named := newGroup("attached", balancing.TargetTypeEnumInstance), newGroup("named", balancing.TargetTypeEnumIp, m.State().PrivateIP, peer)
	call(t, m.scaling.AttachLoadBalancerTargetGroups, &autoscaling.AttachLoadBalancerTargetGroupsInput{AutoScalingGroupName: new("workers"), TargetGroupARNs: []string{*attached}})
	targets := func() (all []string) {
		for _, arn := range []*string{attached, named} {
			for _, found := range call(t, client.DescribeTargetHealth, &elb.DescribeTargetHealthInput{TargetGroupArn: arn}).TargetHealthDescriptions {
				all = append(all, fmt.Sprint(*found.Target.Id, ":", aws.ToInt32(found.Target.Port)))
			}
		}
		slices.Sort(all)
		return all
	}
	before := targets()
	m.start(fmt.Sprintf("steps: [{type: elb}, {type: elb, target_group_arns: [%q]}]", *named))

	m.MustRun("drain")
	drained(t, m.Rig)
	if left := targets(); len(before) != 3 || !slices.Equal(left, []string{peer + ":8080"}) {
		t.Fatalf("of %q, the drain left %q", before, left)
	}
	m.resume()
	if after := targets(); !slices.Equal(after, before) {
		t.Errorf("the restore made %q of %q", after, before)
	}
}
