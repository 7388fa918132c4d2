// Package elb is the step that takes this instance out of its load balancers'
// target groups, and waits for its connections to drain.
package elb

import (
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
)

// Type is the step type "elb".
var Type = drain.Type{
	Name:    "elb",
	Phase:   drain.Cordon,
	Timeout: time.Hour, // the longest deregistration delay there is
	New:     func() drain.Step { return new(Step) },
}

// A Step holds the options of an "elb" step.
type Step struct {
	// TargetGroupARNs is empty for those of the instance's Auto Scaling group.
	TargetGroupARNs []string `mapstructure:"target_group_arns"`
}

var targetGroupARN = regexp.MustCompile(`^arn:[a-z-]+:elasticloadbalancing:[a-z0-9-]+:\d{12}:targetgroup/([\w-]+)/\w+$`)

// Validate implements drain.Validator.
func (s *Step) Validate() error {
	var errs []error
	for _, arn := range s.TargetGroupARNs {
		if !targetGroupARN.MatchString(arn) {
			errs = append(errs, fmt.Errorf("target_group_arns: %q is not a target group's ARN; see aws elbv2 describe-target-groups", arn))
		}
	}
	return errors.Join(errs...)
}

// Permissions implements drain.AWSCaller.
func (s *Step) Permissions() []cloud.Permission {
	// AWS scopes none of the Describe calls to a resource.
	read := cloud.Permission{
		Actions:   []string{"elasticloadbalancing:DescribeTargetHealth", "elasticloadbalancing:DescribeTargetGroupAttributes"},
		Resources: []string{"*"},
	}
	write := cloud.Permission{
		Actions:   []string{"elasticloadbalancing:DeregisterTargets", "elasticloadbalancing:RegisterTargets"},
		Resources: s.TargetGroupARNs,
	}
	if len(s.TargetGroupARNs) == 0 {
		read.Actions = append(read.Actions, "autoscaling:DescribeAutoScalingInstances", "autoscaling:DescribeAutoScalingGroups")
		write.Resources = []string{"arn:*:elasticloadbalancing:*:*:targetgroup/*"}
	}
	return []cloud.Permission{read, write}
}
