package fake_test

import (
	"encoding/json"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/cloudwatch"
	cwtypes "github.com/aws/aws-sdk-go-v2/service/cloudwatch/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
)

func TestATargetDrainsOnlyIfItsPortIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host, ctx := faketest.Standard(t), t.Context()
		web, client := host.Cloud.AddTargetGroup(fake.TargetGroupOptions{}), elb.NewFromConfig(host.AWS)
		arn, targets := new(web.ARN()), []elbtypes.TargetDescription{{Id: new(host.ID()), Port: new(int32(8080))}}
		health := func() elbtypes.TargetHealthStateEnum {
			return must(client.DescribeTargetHealth(ctx, &elb.DescribeTargetHealthInput{TargetGroupArn: arn, Targets: targets})).TargetHealthDescriptions[0].TargetHealth.State
		}
		must(client.RegisterTargets(ctx, &elb.RegisterTargetsInput{TargetGroupArn: arn, Targets: targets}))
		must(client.DeregisterTargets(ctx, &elb.DeregisterTargetsInput{TargetGroupArn: arn, Targets: []elbtypes.TargetDescription{{Id: new(host.ID())}}}))
		equal(t, "after the wrong port", health(), "healthy")
		must(client.DeregisterTargets(ctx, &elb.DeregisterTargetsInput{TargetGroupArn: arn, Targets: targets}))
		equal(t, "delay", *must(client.DescribeTargetGroupAttributes(ctx, &elb.DescribeTargetGroupAttributesInput{TargetGroupArn: arn})).Attributes[1].Value, "300")
		pass(299 * time.Second)
		equal(t, "within the delay", health(), "draining")
		pass(time.Second)
		equal(t, "after it", health(), "unused")
	})
}

func TestDrainingMovesServicesThenDaemonsAndLeavesStandaloneTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host, ctx, cluster := faketest.Standard(t), t.Context(), new("prod")
		node, client := host.JoinCluster(*cluster), ecs.NewFromConfig(host.AWS)
		web := node.RunTask(fake.TaskOptions{Service: "web", StopTakes: time.Minute})
		node.RunTask(fake.TaskOptions{Service: "logs", Daemon: true})
		batch := node.RunTask(fake.TaskOptions{})
		known := func() (statuses string) {
			var reply struct {
				Tasks []struct{ KnownStatus string }
			}
			resp := must(host.Client().Get(host.Endpoint + "/v1/tasks"))
			equal(t, "decode", json.NewDecoder(resp.Body).Decode(&reply), nil)
			for _, task := range reply.Tasks {
				statuses += task.KnownStatus[:1]
			}
			return statuses
		}
		drain := &ecs.UpdateContainerInstancesStateInput{ContainerInstances: []string{node.ARN(), "gone"}, Status: "DRAINING"}
		refused(t, errOf(client.UpdateContainerInstancesState(ctx, drain)), "ClusterNotFoundException", "")
		drain.Cluster = cluster
		out := must(client.UpdateContainerInstancesState(ctx, drain))
		equal(t, "counted by desired status", out.ContainerInstances[0].RunningTasksCount, 2)
		equal(t, "failure", *out.Failures[0].Reason, "MISSING")
		equal(t, "known", known(), "RRR")
		equal(t, "stopping", must(client.ListTasks(ctx, &ecs.ListTasksInput{Cluster: cluster, ContainerInstance: new(node.ARN()), DesiredStatus: "STOPPED"})).TaskArns, []string{web})
		equal(t, "group", *must(client.DescribeTasks(ctx, &ecs.DescribeTasksInput{Cluster: cluster, Tasks: []string{web}})).Tasks[0].Group, "service:web")
		equal(t, "strategy", must(client.DescribeServices(ctx, &ecs.DescribeServicesInput{Cluster: cluster, Services: []string{"logs"}})).Services[0].SchedulingStrategy, "DAEMON")
		pass(time.Minute)
		equal(t, "known", known(), "SSR")
		must(client.StopTask(ctx, &ecs.StopTaskInput{Cluster: cluster, Task: &batch}))
		equal(t, "known", known(), "SSS")
	})
}

func TestASpotFleetShowsAsATagAndItsInstanceCanEndItself(t *testing.T) {
	host := faketest.InMemory(faketest.NewCloud(t, fake.Options{}).AddInstance(fake.InstanceOptions{SpotFleet: "sfr-1", Tags: map[string]string{"Name": "a"}}))
	client := ec2.NewFromConfig(host.AWS)
	tags := must(client.DescribeTags(t.Context(), &ec2.DescribeTagsInput{Filters: []ec2types.Filter{
		{Name: new("resource-id"), Values: []string{host.ID()}}, {Name: new("key"), Values: []string{"aws:ec2spot:*"}},
	}})).Tags
	equal(t, "the fleet's tag alone", len(tags) == 1 && *tags[0].Value == "sfr-1", true)
	must(client.TerminateInstances(t.Context(), &ec2.TerminateInstancesInput{InstanceIds: []string{host.ID()}}))
	equal(t, "power", host.State().Power, fake.Gone)
}

func TestMetricsArriveCompressedOrNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := faketest.Standard(t)
		for n, threshold := range []int64{0, 10240} {
			client := cloudwatch.NewFromConfig(host.AWS, func(o *cloudwatch.Options) { o.RequestMinCompressSizeBytes = threshold })
			must(client.PutMetricData(t.Context(), &cloudwatch.PutMetricDataInput{Namespace: new("lastcall"), MetricData: []cwtypes.MetricDatum{{
				MetricName: new("Jobs"), Value: new(2.5), Unit: "Count", Dimensions: []cwtypes.Dimension{{Name: new("Group"), Value: new("workers")}},
			}}}))
			equal(t, "metric", host.Cloud.Metrics()[n],
				fake.Metric{Time: time.Now(), Namespace: "lastcall", Name: "Jobs", Unit: "Count", Dimensions: map[string]string{"Group": "workers"}, Value: 2.5})
		}
	})
}
