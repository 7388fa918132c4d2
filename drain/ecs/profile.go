package ecs

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain/internal/awsstep"
)

// relayTime is for ECS to pass a stop on to the agent.
const relayTime = 5 * time.Second

// A profile is what decides how a task stops.
type profile struct {
	name    string        // "service web", or "task batch:3"
	service types.Service // zero for a standalone task
	// ECS sends SIGTERM only when the service's target groups have let the task go.
	delay       time.Duration
	targetGroup string        // the one with that delay
	stopTimeout time.Duration // the longest of its containers'
}

// lead is how long before a deadline the task has to be stopped.
func (p profile) lead() time.Duration { return p.delay + p.stopTimeout + relayTime }

func (p profile) daemon() bool { return p.service.SchedulingStrategy == types.SchedulingStrategyDaemon }

// profiles returns each task's profile, by ARN. What it cannot read keeps its default, so
// the result is of use despite an error.
func (s *Step) profiles(ctx context.Context, cfg aws.Config, c cluster, tasks []task) (map[string]profile, error) {
	profiles := map[string]profile{}
	for _, t := range tasks {
		profiles[t.ARN] = profile{name: "task " + lastPart(t.ARN), stopTimeout: s.StopTimeout}
	}
	described, tasksErr := c.describeTasks(ctx, slices.Collect(maps.Keys(profiles)))
	services, servicesErr := c.describeServices(ctx, described)
	stopTimeouts, delays := map[string]time.Duration{}, map[string]time.Duration{}
	errs := []error{tasksErr, servicesErr}
	for _, t := range described {
		definition := aws.ToString(t.TaskDefinitionArn)
		if _, read := stopTimeouts[definition]; !read {
			var err error
			stopTimeouts[definition], err = c.stopTimeout(ctx, definition, s.StopTimeout)
			errs = append(errs, err)
		}
		p := profile{name: "task " + lastPart(definition), stopTimeout: stopTimeouts[definition]}
		if name, ok := serviceName(t); ok {
			p.name, p.service = "service "+name, services[name]
		}
		for _, arn := range targetGroups(p.service) {
			if _, read := delays[arn]; !read {
				found, err := awsstep.ReadDeregistration(ctx, elb.NewFromConfig(cfg), arn)
				delays[arn], errs = found.Delay, append(errs, err)
			}
			if delays[arn] > p.delay {
				p.delay, p.targetGroup = delays[arn], arn
			}
		}
		profiles[aws.ToString(t.TaskArn)] = p
	}
	return profiles, errors.Join(distinct(errs)...)
}

// distinct keeps one of each error: a missing permission fails every call of a kind.
func distinct(errs []error) []error {
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	slices.SortFunc(errs, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	return slices.CompactFunc(errs, func(a, b error) bool { return a.Error() == b.Error() })
}

func serviceName(t types.Task) (string, bool) {
	return strings.CutPrefix(aws.ToString(t.Group), "service:")
}

func targetGroups(service types.Service) (arns []string) {
	balancers := slices.Clone(service.LoadBalancers)
	for _, set := range service.TaskSets { // as in a blue/green deployment
		balancers = append(balancers, set.LoadBalancers...)
	}
	for _, balancer := range balancers {
		if balancer.TargetGroupArn != nil {
			arns = append(arns, *balancer.TargetGroupArn)
		}
	}
	return arns
}

// stopTimeout returns the longest time that a task's containers get after SIGTERM.
func (c cluster) stopTimeout(ctx context.Context, definition string, usual time.Duration) (longest time.Duration, err error) {
	out, err := cloud.Retry(ctx, c.client.DescribeTaskDefinition, &ecs.DescribeTaskDefinitionInput{TaskDefinition: &definition})
	if err != nil || out.TaskDefinition == nil {
		return usual, err
	}
	for _, container := range out.TaskDefinition.ContainerDefinitions {
		timeout := usual
		if container.StopTimeout != nil {
			timeout = time.Duration(*container.StopTimeout) * time.Second
		}
		longest = max(longest, timeout)
	}
	return longest, nil
}
