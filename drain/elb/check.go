package elb

import (
	"context"
	"time"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"

	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/finding"
	"github.com/lastcalld/lastcall/drain/internal/awsstep"
	"github.com/lastcalld/lastcall/internal/words"
)

// Check implements drain.Checker.
func (s *Step) Check(ctx context.Context, env *drain.Env) (findings []finding.Finding) {
	arns, _, err := s.targetGroups(ctx, env)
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
		findings = append(findings, checkDeregistration(ctx, env, client, arn)...)
	}
	return findings
}

func checkDeregistration(ctx context.Context, env *drain.Env, client *elb.Client, arn string) []finding.Finding {
	name := "target group " + shortName(arn)
	settings, err := awsstep.ReadDeregistration(ctx, client, arn)
	if err != nil {
		return []finding.Finding{finding.Unreadable("the deregistration delay of "+name, err)}
	}
	findings := []finding.Finding{checkDelay(env, arn, settings.Delay)}
	if settings.KeepsConnections {
		findings = append(findings, finding.Warn("%s is a Network Load Balancer's, without connection termination: "+
			"open connections still bring requests after the delay, until the service is stopped under them", name).
			FixWith("%s", awsstep.SetAttributeCommand(env.AWS.Region, arn, awsstep.TerminationAttribute, "true")))
	}
	return findings
}

func checkDelay(env *drain.Env, arn string, delay time.Duration) finding.Finding {
	name := "target group " + shortName(arn)
	switch {
	case delay <= awsstep.SpotCordon:
		return finding.Pass("%s drains connections for %s, which fits in a Spot notice", name, delay)
	case env.Instance.OnDemand:
		return finding.Pass("%s drains connections for %s; this instance is On-Demand, so no Spot notice cuts that short", name, delay)
	}
	return finding.Warn("%s drains connections for %s, and the two minutes of a Spot notice leave %s for cordon: longer requests will be cut off",
		name, delay, awsstep.SpotCordon).
		FixWith("%s", awsstep.SetAttributeCommand(env.AWS.Region, arn, awsstep.DelayAttribute, "60"))
}
