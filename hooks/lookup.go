package hooks

import (
	"context"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/lastcalld/lastcall/cloud"
)

// A Membership is the instance's place in its group.
type Membership struct {
	Group     string // empty outside a group, and just after a launch
	Lifecycle Lifecycle
	Protected bool
}

// Membership finds the group from the instance's own id.
func (c *Client) Membership(ctx context.Context) (Membership, error) {
	pages := autoscaling.NewDescribeAutoScalingInstancesPaginator(c.scaling,
		&autoscaling.DescribeAutoScalingInstancesInput{InstanceIds: []string{c.instanceID}})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return Membership{}, cloud.Explain(err)
		}
		for _, found := range page.AutoScalingInstances {
			if state := Lifecycle(aws.ToString(found.LifecycleState)); state != "Detached" {
				return Membership{aws.ToString(found.AutoScalingGroupName), state, aws.ToBool(found.ProtectedFromScaleIn)}, nil
			}
		}
	}
	return Membership{}, nil
}

// A Group is what matters here of an Auto Scaling group's settings.
type Group struct {
	ECSManaged           bool
	CapacityRebalance    bool
	ProtectsNewInstances bool
	WarmPool             bool
	TargetGroupARNs      []string
	// OtherBalancers names the Classic Load Balancers and VPC Lattice target groups.
	OtherBalancers []string
	Desired        int
	// Others is the capacity that other instances have in service, in the units of
	// Desired. Only Census counts it.
	Others int
}

// Group reads a group's settings, at a cost that does not grow with its size.
func (c *Client) Group(ctx context.Context, name string) (Group, error) {
	return c.describeGroup(ctx, name, false)
}

// Census is Group with a count of the capacity in service. AWS lists every
// instance for it.
func (c *Client) Census(ctx context.Context, name string) (Group, error) {
	return c.describeGroup(ctx, name, true)
}

func (c *Client) describeGroup(ctx context.Context, name string, withInstances bool) (Group, error) {
	out, err := c.scaling.DescribeAutoScalingGroups(ctx, &autoscaling.DescribeAutoScalingGroupsInput{
		AutoScalingGroupNames: []string{name}, IncludeInstances: &withInstances,
	})
	if err != nil {
		return Group{}, cloud.Explain(err)
	}
	if len(out.AutoScalingGroups) == 0 {
		return Group{}, fmt.Errorf("there is no Auto Scaling group %q", name)
	}
	found := out.AutoScalingGroups[0]
	group := Group{
		ECSManaged: slices.ContainsFunc(found.Tags, func(tag types.TagDescription) bool {
			return aws.ToString(tag.Key) == "AmazonECSManaged"
		}),
		CapacityRebalance:    aws.ToBool(found.CapacityRebalance),
		ProtectsNewInstances: aws.ToBool(found.NewInstancesProtectedFromScaleIn),
		WarmPool:             found.WarmPoolConfiguration != nil,
		TargetGroupARNs:      found.TargetGroupARNs,
		Desired:              int(aws.ToInt32(found.DesiredCapacity)),
	}
	for _, name := range found.LoadBalancerNames {
		group.OtherBalancers = append(group.OtherBalancers, "Classic Load Balancer "+name)
	}
	for _, source := range found.TrafficSources {
		if aws.ToString(source.Type) == "vpc-lattice" {
			group.OtherBalancers = append(group.OtherBalancers, "VPC Lattice target group "+aws.ToString(source.Identifier))
		}
	}
	for _, instance := range found.Instances {
		if instance.LifecycleState == types.LifecycleStateInService && aws.ToString(instance.InstanceId) != c.instanceID {
			weight := 1
			_, _ = fmt.Sscan(aws.ToString(instance.WeightedCapacity), &weight) // absent without weights
			group.Others += weight
		}
	}
	return group, nil
}
