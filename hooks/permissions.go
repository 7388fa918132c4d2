package hooks

import "github.com/lastcalld/lastcall/cloud"

// Needs says where an instance may run, and which of the optional calls it makes.
type Needs struct {
	Group      string // a name or a pattern such as "*"; empty if it is never in a group
	Outside    bool   // it may be in no group, as in a fleet
	Protection bool
	Terminate  bool
}

// Permissions lists what a Client needs from IAM.
func Permissions(needs Needs) []cloud.Permission {
	// AWS allows no narrower resource for look-ups.
	permissions := []cloud.Permission{{Actions: []string{"autoscaling:DescribeAutoScalingInstances"}, Resources: []string{"*"}}}
	if needs.Group != "" {
		permissions = append(permissions, onGroup(needs), cloud.Permission{
			Actions:   []string{"autoscaling:DescribeAutoScalingGroups", "autoscaling:DescribeLifecycleHooks"},
			Resources: []string{"*"},
		})
	}
	if needs.Outside && needs.Terminate {
		permissions = append(permissions, cloud.Permission{
			Actions:   []string{"ec2:TerminateInstances"},
			Resources: []string{"arn:*:ec2:*:*:instance/*"},
			// Only the instance that makes the call.
			Conditions: []cloud.Condition{{Operator: "ArnLike", Key: "ec2:SourceInstanceARN", Values: []string{"arn:*:ec2:*:*:instance/${ec2:InstanceID}"}}},
		})
	}
	return permissions
}

func onGroup(needs Needs) cloud.Permission {
	permission := cloud.Permission{
		Actions:   []string{"autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat"},
		Resources: []string{"arn:*:autoscaling:*:*:autoScalingGroup:*:autoScalingGroupName/" + needs.Group},
	}
	if needs.Protection {
		permission.Actions = append(permission.Actions, "autoscaling:SetInstanceProtection")
	}
	if needs.Terminate {
		permission.Actions = append(permission.Actions, "autoscaling:TerminateInstanceInAutoScalingGroup")
	}
	return permission
}
