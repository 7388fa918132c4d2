package fake

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// TargetGroupOptions sets up a load balancer's target group.
type TargetGroupOptions struct {
	Name   string        // a name, "web" by default, or a whole ARN
	ByIP   bool          // targets are addresses, not instance ids
	Port   int           // of a target that names none; default 80
	Delay  time.Duration // the deregistration delay: 300s by default, none if negative
	Warmup time.Duration // how long a new target is "initial"
	// Network makes it a Network Load Balancer's. That leaves connections open after
	// the delay, unless it is set to EndConnections.
	Network, EndConnections bool
}

// A Target is one port of an instance or address in a target group.
type Target struct {
	ID    string `json:"id" xml:"Target>Id"`
	Port  int    `json:"port" xml:"Target>Port"`
	State string `json:"state" xml:"TargetHealth>State"` // initial, healthy or draining
}

type target struct {
	Target
	timer *time.Timer
}

// A TargetGroup is an ELBv2 target group.
type TargetGroup struct {
	cloud     *Cloud
	opts      TargetGroupOptions
	name, arn string
	targets   map[string]map[int]*target // by id and port
}

// AddTargetGroup creates an empty target group.
func (c *Cloud) AddTargetGroup(opts TargetGroupOptions) *TargetGroup {
	defer c.lock()()
	return c.addTargetGroup(opts)
}

func (c *Cloud) addTargetGroup(opts TargetGroupOptions) *TargetGroup {
	opts.Port, opts.Delay = cmp.Or(opts.Port, 80), orNone(opts.Delay, 5*time.Minute)
	tg := &TargetGroup{cloud: c, opts: opts, name: cmp.Or(opts.Name, "web"), arn: opts.Name, targets: map[string]map[int]*target{}}
	if parts := strings.Split(opts.Name, "/"); len(parts) > 1 {
		tg.name = parts[1]
	} else {
		tg.arn = c.arn("elasticloadbalancing", fmt.Sprintf("targetgroup/%s/%016x", tg.name, c.next()))
	}
	c.targetGroups[tg.arn] = tg
	return tg
}

// ARN returns the target group's ARN.
func (tg *TargetGroup) ARN() string { return tg.arn }

// Register adds an instance id or address on these ports, or on the default one.
func (tg *TargetGroup) Register(id string, ports ...int) {
	defer tg.cloud.lock()()
	if len(ports) == 0 {
		ports = []int{tg.opts.Port}
	}
	for _, port := range ports {
		tg.register(id, port)
	}
}

// Targets returns the targets, draining ones included, by id and port.
func (tg *TargetGroup) Targets() []Target {
	defer tg.cloud.lock()()
	return tg.all()
}

func (tg *TargetGroup) all() (all []Target) {
	for _, id := range slices.Sorted(maps.Keys(tg.targets)) {
		for _, port := range slices.Sorted(maps.Keys(tg.targets[id])) {
			all = append(all, tg.targets[id][port].Target)
		}
	}
	return all
}

func (tg *TargetGroup) setState(t *target, state string) {
	tg.cloud.cancel(t.timer)
	t.State = state
	tg.cloud.emit(TargetChanged, t.ID, "target group %s: %s:%d is %s", tg.name, t.ID, t.Port, state)
}

func (tg *TargetGroup) register(id string, port int) {
	if tg.targets[id] == nil {
		tg.targets[id] = map[int]*target{}
	}
	t := cmp.Or(tg.targets[id][port], &target{Target: Target{ID: id, Port: port}})
	if tg.targets[id][port] = t; t.State == "" || t.State == "draining" {
		tg.setState(t, "initial")
		t.timer = tg.cloud.after(tg.opts.Warmup, func() { tg.setState(t, "healthy") })
	}
}

func (tg *TargetGroup) deregister(id string, port int) {
	if t := tg.targets[id][port]; t != nil && t.State != "draining" {
		tg.setState(t, "draining")
		t.timer = tg.cloud.after(tg.opts.Delay, func() {
			delete(tg.targets[id], port)
			tg.setState(t, "unused")
		})
	}
}

func (tg *TargetGroup) idOf(i *Instance) string {
	if tg.opts.ByIP {
		return i.state.PrivateIP
	}
	return i.id
}

// register adds the instance to its group's target groups.
func (i *Instance) register() {
	for _, tg := range i.group.opts.TargetGroups {
		tg.register(tg.idOf(i), tg.opts.Port)
	}
}

// deregister undoes register, and returns how long the group waits for that.
func (i *Instance) deregister() time.Duration {
	drain := i.group.opts.BalancerDrain
	for _, tg := range i.group.opts.TargetGroups {
		if tg.targets[tg.idOf(i)][tg.opts.Port] != nil {
			tg.deregister(tg.idOf(i), tg.opts.Port)
			drain = max(drain, tg.opts.Delay)
		}
	}
	return drain
}

func (r *request) targetGroup(arn string) (*TargetGroup, *apiError) {
	c := r.cloud
	if c.targetGroups[arn] == nil && c.opts.AutoCreate && strings.Contains(arn, "/") {
		c.addTargetGroup(TargetGroupOptions{Name: arn, Delay: time.Second}).register(r.caller.id, 80)
	}
	if tg := c.targetGroups[arn]; tg != nil {
		return tg, nil
	}
	return nil, badRequest("TargetGroupNotFound", "Target groups '%s' not found", arn)
}

func serveELB(r *request) (*reply, *apiError) {
	resource := r.form.Get("TargetGroupArn")
	if strings.HasPrefix(r.operation, "Describe") {
		resource = "*"
	}
	if err := r.authorize(r.operation, conditionKeys{}, resource); err != nil {
		return nil, err
	}
	if r.operation == "DescribeTargetGroups" {
		return describeTargetGroups(r)
	}
	tg, err := r.targetGroup(r.form.Get("TargetGroupArn"))
	if err != nil {
		return nil, err
	}
	var named []Target
	for n, id := range r.list("Targets.member.#.Id") {
		port := cmp.Or(number(r.form.Get(fmt.Sprintf("Targets.member.%d.Port", n+1))), tg.opts.Port)
		if strings.HasPrefix(id, "i-") == tg.opts.ByIP {
			return nil, badRequest("InvalidTarget", "The target '%s' is not of this target group's type", id)
		}
		named = append(named, Target{id, port, "unused"})
	}
	switch r.operation {
	case "DescribeTargetHealth":
		return tg.describeHealth(r, named)
	case "DescribeTargetGroupAttributes":
		attributes := []xmlTag{{"stickiness.enabled", "false"}, {"deregistration_delay.timeout_seconds", strconv.Itoa(int(tg.opts.Delay.Seconds()))}}
		if tg.opts.Network {
			attributes = append(attributes, xmlTag{"deregistration_delay.connection_termination.enabled", strconv.FormatBool(tg.opts.EndConnections)})
		}
		return r.result(struct {
			Attributes []xmlTag `xml:"Attributes>member"`
		}{attributes})
	case "RegisterTargets":
		for _, t := range named {
			tg.register(t.ID, t.Port)
		}
	case "DeregisterTargets": // an unknown target or port is no error
		for _, t := range named {
			tg.deregister(t.ID, t.Port)
		}
	default:
		return nil, r.unknownOperation()
	}
	return r.result(struct{}{})
}

func (tg *TargetGroup) describeHealth(r *request, named []Target) (*reply, *apiError) {
	type xmlHealth struct {
		Target
		Reason string `xml:"TargetHealth>Reason,omitempty"`
	}
	var out struct {
		Targets []xmlHealth `xml:"TargetHealthDescriptions>member"`
	}
	if len(named) == 0 {
		named = tg.all()
	}
	reasons := map[string]string{"initial": "Elb.RegistrationInProgress", "draining": "Target.DeregistrationInProgress", "unused": "Target.NotRegistered"}
	for _, t := range named {
		if known := tg.targets[t.ID][t.Port]; known != nil {
			t = known.Target
		}
		out.Targets = append(out.Targets, xmlHealth{t, reasons[t.State]})
	}
	return r.result(out)
}

func describeTargetGroups(r *request) (*reply, *apiError) {
	type xmlTargetGroup struct {
		TargetGroupArn, TargetGroupName, TargetType string
		Port                                        int
	}
	var out struct {
		Groups []xmlTargetGroup `xml:"TargetGroups>member"`
	}
	arns := r.list("TargetGroupArns.member.#")
	if len(arns) == 0 {
		arns = slices.Sorted(maps.Keys(r.cloud.targetGroups))
	}
	for _, arn := range arns {
		tg, err := r.targetGroup(arn)
		if err != nil {
			return nil, err
		}
		kind := "instance"
		if tg.opts.ByIP {
			kind = "ip"
		}
		out.Groups = append(out.Groups, xmlTargetGroup{arn, tg.name, kind, tg.opts.Port})
	}
	return r.result(out)
}
