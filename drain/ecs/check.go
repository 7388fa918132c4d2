package ecs

import (
	"context"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/finding"
	"github.com/lastcalld/lastcall/internal/words"
)

// Check implements drain.Step.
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
	return append([]finding.Finding{c.checkStatus(ctx, env.AWS.Region)}, c.checkTasks(ctx, env.AWS.Region, tasks)...)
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

// checkTasks names what DRAINING alone will never move.
func (c cluster) checkTasks(ctx context.Context, region string, tasks []task) (findings []finding.Finding) {
	serviceOf, err := c.services(ctx, tasks)
	if err != nil {
		return []finding.Finding{finding.Unreadable("this instance's tasks", err)}
	}
	stuck := map[string]bool{}
	for _, service := range serviceOf {
		if limits := service.DeploymentConfiguration; limits != nil && !isDaemon(service) &&
			aws.ToInt32(limits.MinimumHealthyPercent) >= 100 && aws.ToInt32(limits.MaximumPercent) == 100 {
			stuck[aws.ToString(service.ServiceName)] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(stuck)) {
		findings = append(findings, finding.Warn("service %s may run neither more nor fewer tasks than it does, so ECS cannot move one off this instance", name).
			FixWith("aws ecs update-service %s --service %s --deployment-configuration minimumHealthyPercent=100,maximumPercent=200", c.flags(region), words.Quote(name)))
	}
	if standalone := len(tasks) - len(serviceOf); standalone > 0 {
		findings = append(findings, finding.Pass("a drain waits for %s, and stops any that is left %s before its time is up",
			words.Count(standalone, "standalone task"), stopLead))
	}
	return findings
}

func (c cluster) flags(region string) string {
	return "--region " + words.Quote(region) + " --cluster " + words.Quote(c.self.Cluster)
}
