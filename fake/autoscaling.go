package fake

import (
	"maps"
	"slices"
	"strings"
)

func invalid(format string, args ...any) *apiError {
	return badRequest("ValidationError", format, args...)
}

func serveAutoScaling(r *request) (*reply, *apiError) {
	c := r.cloud
	name, i := r.form.Get("AutoScalingGroupName"), c.instances[r.form.Get("InstanceId")]
	if name == "" && i != nil && i.group != nil {
		name = i.group.opts.Name
	}
	g, resource, keys := c.groups[name], "*", conditionKeys{}
	switch {
	case strings.HasPrefix(r.operation, "Describe"):
	case g != nil:
		resource, keys = g.arn, keys.addTags("autoscaling", g.opts.Tags)
	default:
		resource = c.arn("autoscaling", "autoScalingGroup:*:autoScalingGroupName/"+name)
	}
	if err := r.authorize(r.operation, keys, resource); err != nil {
		return nil, err
	}
	switch r.operation {
	case "DescribeAutoScalingInstances":
		return describeInstances(r)
	case "DescribeAutoScalingGroups":
		return describeGroups(r)
	case "TerminateInstanceInAutoScalingGroup":
		return terminateInGroup(r, i)
	}
	operation := map[string]func(*Group, *request) (*reply, *apiError){
		"DescribeLifecycleHooks":         (*Group).describeHooks,
		"SetInstanceProtection":          (*Group).setProtection,
		"RecordLifecycleActionHeartbeat": (*Group).answerHook,
		"CompleteLifecycleAction":        (*Group).answerHook,
	}[r.operation]
	switch {
	case operation == nil:
		return nil, r.unknownOperation()
	case g == nil:
		return nil, invalid("AutoScalingGroup name not found - AutoScalingGroup '%s' not found", name)
	}
	return operation(g, r)
}

type xmlInstance struct {
	ID                   string `xml:"InstanceId"`
	AutoScalingGroupName string `xml:",omitempty"`
	AvailabilityZone     string
	InstanceType         string
	HealthStatus         string
	LifecycleState       Lifecycle
	ProtectedFromScaleIn bool
	WeightedCapacity     int `xml:",omitempty"`
}

func (i *Instance) describe(group, health string) xmlInstance {
	return xmlInstance{i.id, group, i.state.Zone, instanceType, health, i.state.Lifecycle, i.state.Protected, i.opts.Weight}
}

const maxInstanceIDs = 50

func describeInstances(r *request) (*reply, *apiError) {
	ids := r.list("InstanceIds.member.#")
	if len(ids) > maxInstanceIDs {
		return nil, invalid("The number of instance ids that may be passed in is limited to %d", maxInstanceIDs)
	}
	if len(ids) == 0 {
		ids = slices.Sorted(maps.Keys(r.cloud.instances))
	}
	var out struct {
		Instances []xmlInstance `xml:"AutoScalingInstances>member"`
		NextToken string        `xml:",omitempty"`
	}
	ids, out.NextToken = page(ids, r.form.Get("NextToken"), pageSize(r.form.Get("MaxRecords"), maxInstanceIDs, maxInstanceIDs))
	for _, id := range ids {
		if i := r.cloud.instances[id]; i != nil && i.listed() {
			out.Instances = append(out.Instances, i.describe(i.state.Group, "HEALTHY"))
		}
	}
	return r.result(out)
}

type xmlTag struct{ Key, Value string }

type xmlTrafficSource struct{ Identifier, Type string }

type xmlGroup struct {
	AutoScalingGroupName, AutoScalingGroupARN           string
	MinSize, MaxSize, DesiredCapacity                   int
	CapacityRebalance, NewInstancesProtectedFromScaleIn bool

	Instances       []xmlInstance `xml:"Instances>member"`
	Tags            []xmlTag      `xml:"Tags>member"`
	TargetGroupARNs []string      `xml:"TargetGroupARNs>member"`

	LoadBalancerNames []string           `xml:"LoadBalancerNames>member"`
	TrafficSources    []xmlTrafficSource `xml:"TrafficSources>member"`

	OnAbandon string `xml:"InstanceLifecyclePolicy>RetentionTriggers>TerminateHookAbandon"`

	WarmPoolConfiguration *xmlWarmPool
}

type xmlWarmPool struct{ PoolState string }

func describeGroups(r *request) (*reply, *apiError) {
	names := r.list("AutoScalingGroupNames.member.#")
	if len(names) == 0 {
		names = slices.Sorted(maps.Keys(r.cloud.groups))
	}
	var out struct {
		Groups    []xmlGroup `xml:"AutoScalingGroups>member"`
		NextToken string     `xml:",omitempty"`
	}
	names, out.NextToken = page(names, r.form.Get("NextToken"), pageSize(r.form.Get("MaxRecords"), 50, 100))
	for _, name := range names {
		if g := r.cloud.groups[name]; g != nil {
			out.Groups = append(out.Groups, g.describe(r.form.Get("IncludeInstances") != "false"))
		}
	}
	return r.result(out)
}

func (g *Group) describe(withInstances bool) xmlGroup {
	out := xmlGroup{
		AutoScalingGroupName: g.opts.Name, AutoScalingGroupARN: g.arn,
		MinSize: g.opts.MinSize, MaxSize: max(g.desired, 10_000), DesiredCapacity: g.desired,
		CapacityRebalance: g.opts.CapacityRebalance, NewInstancesProtectedFromScaleIn: g.opts.ProtectNew,
		OnAbandon: "terminate",
	}
	if state, pooled := strings.CutPrefix(string(g.opts.WarmPool), "Warmed:"); pooled {
		out.WarmPoolConfiguration = &xmlWarmPool{state}
	}
	if g.opts.Retain {
		out.OnAbandon = "retain"
	}
	for _, key := range slices.Sorted(maps.Keys(g.opts.Tags)) {
		out.Tags = append(out.Tags, xmlTag{key, g.opts.Tags[key]})
	}
	for _, tg := range g.opts.TargetGroups {
		out.TargetGroupARNs = append(out.TargetGroupARNs, tg.arn)
		out.TrafficSources = append(out.TrafficSources, xmlTrafficSource{tg.arn, "elbv2"})
	}
	for _, name := range g.opts.ClassicBalancers {
		out.LoadBalancerNames = append(out.LoadBalancerNames, name)
		out.TrafficSources = append(out.TrafficSources, xmlTrafficSource{name, "elb"})
	}
	for _, id := range g.opts.LatticeTargetGroups {
		out.TrafficSources = append(out.TrafficSources, xmlTrafficSource{g.cloud.arn("vpc-lattice", "targetgroup/"+id), "vpc-lattice"})
	}
	if withInstances {
		for _, i := range g.sorted() {
			if i.listed() && !i.state.Lifecycle.pooled() {
				out.Instances = append(out.Instances, i.describe("", "Healthy"))
			}
		}
	}
	return out
}

func (g *Group) describeHooks(r *request) (*reply, *apiError) {
	type xmlHook struct {
		LifecycleHookName, AutoScalingGroupName, LifecycleTransition, DefaultResult string
		HeartbeatTimeout, GlobalTimeout                                             int
	}
	var out struct {
		Hooks []xmlHook `xml:"LifecycleHooks>member"`
	}
	names := r.list("LifecycleHookNames.member.#")
	for _, h := range g.opts.Hooks {
		transition := "autoscaling:EC2_INSTANCE_TERMINATING"
		if h.Launch {
			transition = "autoscaling:EC2_INSTANCE_LAUNCHING"
		}
		if h = h.withDefaults(); len(names) == 0 || slices.Contains(names, h.Name) {
			out.Hooks = append(out.Hooks, xmlHook{h.Name, g.opts.Name, transition, h.DefaultResult, int(h.Heartbeat.Seconds()), int(h.Global.Seconds())})
		}
	}
	return r.result(out)
}

func (g *Group) setProtection(r *request) (*reply, *apiError) {
	ids := r.list("InstanceIds.member.#")
	if len(ids) == 0 || len(ids) > maxInstanceIDs {
		return nil, invalid("Between 1 and %d instance ids must be passed in", maxInstanceIDs)
	}
	for _, id := range ids {
		switch i := g.members[id]; {
		case i == nil:
			return nil, invalid("The instance %s is not part of Auto Scaling group %s.", id, g.opts.Name)
		case i.state.Lifecycle != InService && i.state.Lifecycle != Standby:
			return nil, invalid("The instance %s is not in InService or EnteringStandby or Standby.", id)
		}
	}
	for _, id := range ids {
		if i := g.members[id]; i != nil {
			i.protect(r.form.Get("ProtectedFromScaleIn") == "true")
		}
	}
	g.balance()
	return r.result(struct{}{})
}

func (g *Group) answerHook(r *request) (*reply, *apiError) {
	id, result := r.form.Get("InstanceId"), r.form.Get("LifecycleActionResult")
	completing := r.operation == "CompleteLifecycleAction"
	if completing && result != "CONTINUE" && result != abandon {
		return nil, invalid("Valid values for LifecycleActionResult are CONTINUE and ABANDON")
	}
	var a *action
	i := g.members[id]
	if i != nil {
		a = i.openAction(r.form.Get("LifecycleHookName"))
	}
	switch {
	case a == nil:
		return nil, noAction(id)
	case completing:
		i.complete(a, result)
	default:
		i.heartbeat(a)
	}
	return r.result(struct{}{})
}

func terminateInGroup(r *request, i *Instance) (*reply, *apiError) {
	if i == nil || i.group == nil {
		return nil, invalid("Instance Id not found - No managed instance found for instance ID: %s", r.form.Get("InstanceId"))
	}
	g := i.group
	if i.state.Lifecycle.pooled() && !i.state.Lifecycle.retained() {
		return nil, invalid("The instance %s is in a warm pool.", i.id)
	}
	if r.form.Get("ShouldDecrementDesiredCapacity") == "true" && i.counted {
		if g.desired <= g.opts.MinSize {
			return nil, invalid("Currently, desiredSize equals minSize (%d). Terminating instance without replacement will violate group's min size constraint. "+
				"Either set shouldDecrementDesiredCapacity flag to false or lower group's min size.", g.opts.MinSize)
		}
		g.setDesired(g.desired - i.weight())
	}
	i.leave(CauseRequested)
	return r.result(struct {
		ID     string `xml:"Activity>ActivityId"`
		Group  string `xml:"Activity>AutoScalingGroupName"`
		Status string `xml:"Activity>StatusCode"`
	}{r.cloud.uuid(), g.opts.Name, "InProgress"})
}

func noAction(id string) *apiError {
	return invalid("No active Lifecycle Action found with instance ID %s", id)
}
