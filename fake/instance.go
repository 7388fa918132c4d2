package fake

import (
	"cmp"
	"container/list"
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	"github.com/lastcalld/lastcall/cloud"
)

// InstanceOptions sets up an instance. The zero value is a Spot instance that
// has just started.
type InstanceOptions struct {
	ID         string // default a new one
	Zone       string // default the region's "a"
	Age        time.Duration
	OnDemand   bool
	NoPublicIP bool
	Tags       map[string]string
	TagsInIMDS bool
	SpotFleet  string // the request id, sfr-…, which shows only as a tag
	Protected  bool   // at launch, whatever the group's setting
	Warm       bool   // launch into the group's warm pool
	Weight     int    // the capacity that it counts for; zero is a group without weights
	// Just after a launch, IMDS has no target state and Auto Scaling does not list
	// the instance. These say for how long.
	TargetDelay, ListingDelay time.Duration
}

// Power is EC2's state of an instance. The fake keeps answering an instance
// that is not running: ending its processes is up to the test.
type Power string

// The power states.
const (
	Running    Power = "running"
	Stopped    Power = "stopped"
	Hibernated Power = "hibernated"
	Gone       Power = "terminated"
)

// An InstanceState is an instance as AWS sees it.
type InstanceState struct {
	ID        string    `json:"id"`
	Zone      string    `json:"zone"`
	PrivateIP string    `json:"private_ip"`
	PublicIP  string    `json:"public_ip,omitempty"`
	Started   time.Time `json:"started"`
	Power     Power     `json:"power"`
	Group     string    `json:"group,omitempty"`
	Lifecycle Lifecycle `json:"lifecycle,omitempty"`
	Target    Lifecycle `json:"target,omitempty"` // what IMDS shows
	Protected bool      `json:"protected"`
	Cause     Cause     `json:"cause,omitempty"` // why the group picked it
}

// An Instance is one EC2 instance.
type Instance struct {
	cloud  *Cloud
	id     string
	opts   InstanceOptions
	state  InstanceState
	counts map[string]int
	ecs    *ContainerInstance
	uplink atomic.Pointer[Uplink]

	launched  time.Time
	elasticIP string

	tokenEpoch  int
	overrides   map[string]override
	spot        *spotNotice
	reclaim     *time.Timer
	rebalanced  time.Time
	maintenance []*Maintenance

	group      *Group
	transition *time.Timer // the next step of its lifecycle
	actions    []*action
	afterHooks func(abandoned bool)
	evicted    Cause         // it goes as soon as it is unprotected
	surplus    bool          // it no longer counts as capacity
	replaces   *Instance     // which goes when this one is in service
	counted    bool          // in group.capacity
	candidate  *list.Element // in group.candidates
}

// AddInstance starts an instance outside any group.
func (c *Cloud) AddInstance(opts InstanceOptions) *Instance {
	defer c.lock()()
	i := c.newInstance(opts)
	i.emit(Launched, "", "launched")
	return i
}

func (c *Cloud) newInstance(opts InstanceOptions) *Instance {
	n := c.next()
	opts.Tags = maps.Clone(opts.Tags)
	i := &Instance{cloud: c, id: cmp.Or(opts.ID, fmt.Sprintf("i-0fa4e%012x", n)), opts: opts, launched: time.Now()}
	i.counts, i.overrides = map[string]int{}, map[string]override{}
	i.state = InstanceState{
		ID: i.id, Zone: cmp.Or(opts.Zone, c.opts.Region+"a"), PrivateIP: address(10, n), Power: Running,
		Started: c.awsNow().Add(-opts.Age).Truncate(time.Second),
	}
	i.assignPublicIP()
	c.instances[i.id] = i
	return i
}

func address(first, n int) string {
	return fmt.Sprintf("%d.%d.%d.%d", first, n/250/256, n/250%256, n%250+4)
}

func (i *Instance) assignPublicIP() {
	if i.state.PublicIP = i.elasticIP; i.elasticIP == "" && !i.opts.NoPublicIP {
		i.state.PublicIP = i.cloud.newPublicIP()
	}
}

// newPublicIP returns an address from a reserved range, so that it is nobody's.
func (c *Cloud) newPublicIP() string { return address(240, c.next()) }

// AttachElasticIP replaces the instance's public address with one that outlasts a
// stop and start, and returns it.
func (i *Instance) AttachElasticIP() string {
	defer i.cloud.lock()()
	i.elasticIP = i.cloud.newPublicIP()
	i.assignPublicIP()
	return i.elasticIP
}

func (i *Instance) weight() int { return max(i.opts.Weight, 1) }

// listed reports whether Auto Scaling's look-ups know of the instance.
func (i *Instance) listed() bool {
	return i.group != nil && time.Since(i.launched) >= i.opts.ListingDelay
}

// ID returns the instance's id.
func (i *Instance) ID() string { return i.id }

// Cloud returns the cloud that the instance is in.
func (i *Instance) Cloud() *Cloud { return i.cloud }

// Group returns the instance's group, or nil.
func (i *Instance) Group() *Group {
	defer i.cloud.lock()()
	return i.cloud.groups[i.state.Group]
}

// State returns the instance as it is now.
func (i *Instance) State() InstanceState {
	defer i.cloud.lock()()
	return i.state
}

// Protected reports whether the instance is protected from scale-in.
func (i *Instance) Protected() bool { return i.State().Protected }

// Identity returns the instance as the daemon would find it, group included.
func (i *Instance) Identity() cloud.Instance {
	s := i.State()
	return cloud.Instance{
		ID: s.ID, Account: i.cloud.opts.Account, Region: i.cloud.opts.Region, Zone: s.Zone, Type: instanceType,
		PrivateIP: s.PrivateIP, PublicIP: s.PublicIP, Group: s.Group, Started: s.Started, OnDemand: i.opts.OnDemand,
	}
}

// Session returns a session that reaches the fake in memory, as this instance.
func (i *Instance) Session() *cloud.Session { return cloud.Local(MemoryEndpoint, i.Client()) }

func (i *Instance) arn() string { return i.cloud.arn("ec2", "instance/"+i.id) }

func (i *Instance) tags() map[string]string {
	tags := map[string]string{}
	if i.group != nil {
		maps.Copy(tags, i.group.opts.Tags)
		tags["aws:autoscaling:groupName"] = i.group.opts.Name
	}
	if i.opts.SpotFleet != "" {
		tags["aws:ec2spot:fleet-request-id"] = i.opts.SpotFleet
	}
	maps.Copy(tags, i.opts.Tags)
	return tags
}

// SetPower stops, hibernates, starts or terminates the instance through EC2,
// which no hook or protection holds back. A start brings a new start time and
// public address, and takes the notices and IMDS tokens away.
func (i *Instance) SetPower(power Power) {
	defer i.cloud.lock()()
	i.setPower(power)
}

func (i *Instance) setPower(power Power) {
	if i.state.Power == power || i.state.Power == Gone {
		return
	}
	i.state.Power, i.state.PublicIP = power, ""
	i.cloud.cancel(i.reclaim)
	if power == Running {
		// IMDS tells the time in seconds, and two starts never share one.
		later := i.state.Started.Add(time.Second)
		if i.state.Started = i.cloud.awsNow().Truncate(time.Second); i.state.Started.Before(later) {
			i.state.Started = later
		}
		i.assignPublicIP()
		i.spot, i.rebalanced = nil, time.Time{}
		i.tokenEpoch++
	}
	i.emit(PowerChanged, string(power), "is %s", power)
	if power == Gone && i.group != nil {
		i.quitGroup(Terminated)
	}
}
