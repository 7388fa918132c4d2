package ecs

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/finding"
	"github.com/lastcalld/lastcall/drain/internal/awsstep"
	"github.com/lastcalld/lastcall/internal/words"
)

// Check implements drain.Checker.
func (s *Step) Check(ctx context.Context, env *drain.Env) []finding.Finding {
	agentCtx, cancel := context.WithTimeout(ctx, cloud.CallTimeout)
	defer cancel()
	self, err := s.identify(agentCtx)
	var tasks []task
	if err == nil {
		tasks, err = s.liveTasks(agentCtx)
	}
	if err != nil {
		return []finding.Finding{finding.Fail("%v", err).FixWith("sudo systemctl enable --now --no-block ecs")}
	}
	if s.Cluster != "" && s.Cluster != self.clusterName() {
		return []finding.Finding{finding.Fail("the step says cluster: %s, but this instance is in %s; correct the step and its IAM policy", s.Cluster, self.clusterName())}
	}
	c := cluster{ecs.NewFromConfig(env.AWS), self}
	return append([]finding.Finding{c.checkStatus(ctx, env.AWS.Region)}, s.checkTasks(ctx, env, c, tasks)...)
}

func (c cluster) checkStatus(ctx context.Context, region string) finding.Finding {
	status, err := c.status(ctx)
	switch {
	case err != nil:
		return finding.Unreadable("the container instance", err)
	case status != types.ContainerInstanceStatusActive:
		return finding.Warn("the container instance is %s in cluster %s, and gets no tasks", status, c.self.clusterName()).
			FixWith("aws ecs update-container-instances-state %s --container-instances %s --status ACTIVE", c.flags(region), words.Quote(c.self.ARN))
	default:
		return finding.Pass("the container instance is ACTIVE in cluster %s", c.self.clusterName())
	}
}

// checkTasks names what DRAINING alone will never move, and what cannot stop in time.
func (s *Step) checkTasks(ctx context.Context, env *drain.Env, c cluster, tasks []task) (findings []finding.Finding) {
	profiles, err := s.profiles(ctx, env.AWS, c, tasks)
	if err != nil {
		return []finding.Finding{finding.Unreadable("this instance's tasks", err)}
	}
	standalone, cordon := 0, awsstep.SpotCordon
	slowest := map[string]profile{} // a service's tasks differ during a deployment
	for _, p := range profiles {
		if p.service.ServiceName == nil {
			standalone++
		}
		if p.daemon() {
			cordon = awsstep.SpotCordon - daemonLead
		}
		if p.lead() >= slowest[p.name].lead() {
			slowest[p.name] = p
		}
	}
	for _, name := range slices.Sorted(maps.Keys(slowest)) {
		p := slowest[name]
		if limits := p.service.DeploymentConfiguration; limits != nil && !p.daemon() &&
			aws.ToInt32(limits.MinimumHealthyPercent) >= 100 && aws.ToInt32(limits.MaximumPercent) == 100 {
			findings = append(findings, finding.Warn("%s may run neither more nor fewer tasks than it does, so ECS cannot move one off this instance", name).
				FixWith("aws ecs update-service %s --service %s --deployment-configuration minimumHealthyPercent=100,maximumPercent=200",
					c.flags(env.AWS.Region), words.Quote(aws.ToString(p.service.ServiceName))))
		}
		findings = append(findings, p.checkLead(env, cordon))
	}
	if standalone > 0 {
		findings = append(findings, finding.Pass("a drain waits for %s, and stops any that is left in time for its deadline", words.Count(standalone, "standalone task")))
	}
	return findings
}

// checkLead says whether a task can stop within what a Spot notice leaves for it.
func (p profile) checkLead(env *drain.Env, cordon time.Duration) finding.Finding {
	sum := fmt.Sprintf("%s needs %s to stop (deregistration delay %s, stop timeout %s, and %s for ECS)", p.name, p.lead(), p.delay, p.stopTimeout, relayTime)
	switch {
	case p.lead() <= cordon:
		return finding.Pass("%s, which fits in a Spot notice", sum)
	case env.Instance.OnDemand:
		return finding.Pass("%s; this instance is On-Demand, so no Spot notice cuts that short", sum)
	}
	late := finding.Warn("%s, and a Spot notice leaves it %s: it may be lost before it has shut down", sum, cordon)
	if room := cordon - p.stopTimeout - relayTime; room > 0 {
		return late.FixWith("%s", awsstep.SetAttributeCommand(env.AWS.Region, p.targetGroup, awsstep.DelayAttribute, fmt.Sprint(min(room, 30*time.Second).Seconds())))
	}
	late.Message += "; lower its stopTimeout"
	return late
}

func (c cluster) flags(region string) string {
	return "--region " + words.Quote(region) + " --cluster " + words.Quote(c.self.Cluster)
}
