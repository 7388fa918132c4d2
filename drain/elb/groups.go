package elb

import (
	"context"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/hooks"
)

const noTargetGroups = "found no target groups: this instance is in no Auto Scaling group that has one, and target_group_arns is not set"

// targetGroups returns the configured target groups, or else those of the
// instance's Auto Scaling group. It then also names the group's balancers of other kinds.
func (s *Step) targetGroups(ctx context.Context, env *drain.Env) (arns, uncovered []string, err error) {
	arns = s.TargetGroupARNs
	if len(arns) == 0 {
		scaling, name := hooks.New(env.AWS, env.Instance.ID), env.Instance.Group
		err := cloud.RetryFunc(ctx, func(ctx context.Context) error {
			if name == "" { // which may only mean that the daemon does not know yet
				member, err := scaling.Membership(ctx)
				if name = member.Group; name == "" {
					return err
				}
			}
			group, err := scaling.Group(ctx, name)
			arns, uncovered = group.TargetGroupARNs, group.OtherBalancers
			return err
		})
		if err != nil {
			return nil, nil, fmt.Errorf("find the Auto Scaling group's target groups: %w", err)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(arns))), uncovered, nil
}

// ownTargets lists this instance's targets in a target group, on every port. They
// have to be looked up: to deregister the wrong port succeeds and does nothing.
func ownTargets(ctx context.Context, client *elb.Client, arn string, instance cloud.Instance) (registered, draining []types.TargetDescription, err error) {
	out, err := cloud.Retry(ctx, client.DescribeTargetHealth, &elb.DescribeTargetHealthInput{TargetGroupArn: &arn})
	if err != nil {
		return nil, nil, err
	}
	for _, found := range out.TargetHealthDescriptions {
		if found.Target == nil || !slices.Contains([]string{instance.ID, instance.PrivateIP}, aws.ToString(found.Target.Id)) {
			continue
		}
		if aws.ToString(found.Target.Id) == instance.ID {
			found.Target.AvailabilityZone = nil // accepted only with an address
		}
		switch health := found.TargetHealth; {
		case health != nil && health.State == types.TargetHealthStateEnumDraining:
			draining = append(draining, *found.Target)
		case health == nil || health.Reason != types.TargetHealthReasonEnumNotRegistered:
			registered = append(registered, *found.Target)
		}
	}
	return registered, draining, nil
}

// shortName is a target group's name, which reads better than its ARN.
func shortName(arn string) string {
	if parts := targetGroupARN.FindStringSubmatch(arn); parts != nil {
		return parts[1]
	}
	return arn
}

func deleted(err error) bool { return cloud.Code(err) == "TargetGroupNotFound" }
