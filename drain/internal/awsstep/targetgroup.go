package awsstep

import (
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/internal/words"
)

// The attributes of a target group that say how a target leaves it.
const (
	DelayAttribute = "deregistration_delay.timeout_seconds"
	// TerminationAttribute exists only for Network Load Balancers.
	TerminationAttribute = "deregistration_delay.connection_termination.enabled"
)

// A Deregistration is what a target group does with a target that leaves.
type Deregistration struct {
	Delay time.Duration
	// KeepsConnections is true for a Network Load Balancer that goes on sending over open
	// connections after the delay.
	KeepsConnections bool
}

// ReadDeregistration reads a target group's attributes.
func ReadDeregistration(ctx context.Context, client *elb.Client, arn string) (d Deregistration, err error) {
	out, err := cloud.Retry(ctx, client.DescribeTargetGroupAttributes, &elb.DescribeTargetGroupAttributesInput{TargetGroupArn: &arn})
	if err != nil {
		return d, err
	}
	for _, attribute := range out.Attributes {
		switch value := aws.ToString(attribute.Value); aws.ToString(attribute.Key) {
		case DelayAttribute:
			d.Delay, _ = time.ParseDuration(value + "s")
		case TerminationAttribute:
			d.KeepsConnections = value == "false"
		}
	}
	return d, nil
}

// SetAttributeCommand returns the command that changes an attribute of a target group.
func SetAttributeCommand(region, arn, key, value string) string {
	return fmt.Sprintf("aws elbv2 modify-target-group-attributes --region %s --target-group-arn %s --attributes Key=%s,Value=%s",
		words.Quote(region), words.Quote(arn), key, value)
}
