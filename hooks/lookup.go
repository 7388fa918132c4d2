package hooks

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/internal/words"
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

// A Hook is our termination hook's settings.
type Hook struct {
	// Found is false if the group has no termination hook of that name. A launch
	// hook is somebody else's, whatever it is called.
	Found            bool          `json:"found"`
	HeartbeatTimeout time.Duration `json:"heartbeat_timeout,omitempty"`
	GlobalTimeout    time.Duration `json:"global_timeout,omitempty"`
}

// Short reports whether an ordinary build or encode could outlast the hook.
func (h Hook) Short() bool { return h.Found && h.GlobalTimeout < 3*time.Hour }

// Hook looks up the termination hook with this name.
func (c *Client) Hook(ctx context.Context, group, name string) (Hook, error) {
	out, err := c.scaling.DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{
		AutoScalingGroupName: &group, LifecycleHookNames: []string{name},
	})
	if err != nil {
		return Hook{}, cloud.Explain(err)
	}
	for _, found := range out.LifecycleHooks {
		if aws.ToString(found.LifecycleHookName) == name && aws.ToString(found.LifecycleTransition) == terminating {
			return Hook{
				Found:            true,
				HeartbeatTimeout: time.Duration(aws.ToInt32(found.HeartbeatTimeout)) * time.Second,
				GlobalTimeout:    time.Duration(aws.ToInt32(found.GlobalTimeout)) * time.Second,
			}, nil
		}
	}
	return Hook{}, nil
}

const terminating = "autoscaling:EC2_INSTANCE_TERMINATING"

// PutHookCommand returns the command that adds our hook, or lengthens it. Half an
// hour is the shortest round heartbeat timeout that allows AWS's full 48 hours.
func PutHookCommand(group, name string) string {
	return fmt.Sprintf("aws autoscaling put-lifecycle-hook --auto-scaling-group-name %s --lifecycle-hook-name %s"+
		" --lifecycle-transition %s --heartbeat-timeout 1800 --default-result CONTINUE", words.Quote(group), words.Quote(name), terminating)
}
