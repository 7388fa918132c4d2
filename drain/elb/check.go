package elb

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/finding"
	"github.com/lastcalld/lastcall/drain/internal/awsstep"
	"github.com/lastcalld/lastcall/internal/words"
)

const delayAttribute = "deregistration_delay.timeout_seconds"

// Check implements drain.Step.
func (s *Step) Check(ctx context.Context, env *drain.Env) (findings []finding.Finding) {
	arns, err := s.targetGroups(ctx, env)
	if err != nil {
		return []finding.Finding{finding.Unreadable("the target groups", err)}
	}
	if len(arns) == 0 {
		return []finding.Finding{finding.Warn(noTargetGroups)}
	}
	client := elb.NewFromConfig(env.AWS)
	for _, arn := range arns {
		name := "target group " + shortName(arn)
		registered, _, err := ownTargets(ctx, client, arn, env.Instance)
		switch {
		case err != nil:
			findings = append(findings, finding.Unreadable(name, err))
			continue
		case len(registered) == 0:
			findings = append(findings, finding.Warn("this instance is not registered in %s, so a drain has nothing to deregister", name).
				FixWith("aws elbv2 describe-target-health --region %s --target-group-arn %s", words.Quote(env.AWS.Region), words.Quote(arn)))
		default:
			findings = append(findings, finding.Pass("this instance is in %s on %s", name, ports(registered)))
		}
		findings = append(findings, checkDelay(ctx, env, client, arn))
	}
	return findings
}

func checkDelay(ctx context.Context, env *drain.Env, client *elb.Client, arn string) finding.Finding {
	name := "target group " + shortName(arn)
	out, err := cloud.Retry(ctx, client.DescribeTargetGroupAttributes, &elb.DescribeTargetGroupAttributesInput{TargetGroupArn: &arn})
	if err != nil {
		return finding.Unreadable("the deregistration delay of "+name, err)
	}
	var delay time.Duration
	for _, attribute := range out.Attributes {
		if aws.ToString(attribute.Key) == delayAttribute {
			delay, _ = time.ParseDuration(aws.ToString(attribute.Value) + "s")
		}
	}
	switch {
	case delay <= awsstep.SpotCordon:
		return finding.Pass("%s drains connections for %s, which fits in a Spot notice", name, delay)
	case env.Instance.OnDemand:
		return finding.Pass("%s drains connections for %s; this instance is On-Demand, so no Spot notice cuts that short", name, delay)
	}
	return finding.Warn("%s drains connections for %s, and the two minutes of a Spot notice leave %s for cordon: longer requests will be cut off",
		name, delay, awsstep.SpotCordon).
		FixWith("aws elbv2 modify-target-group-attributes --region %s --target-group-arn %s --attributes Key=%s,Value=60",
			words.Quote(env.AWS.Region), words.Quote(arn), delayAttribute)
}
