package fake

import (
	"cmp"
	"container/list"
	"maps"
	"slices"
	"strings"
	"time"
)

// GroupOptions sets up an Auto Scaling group. Delays are zero unless set.
type GroupOptions struct {
	Name              string // default "workers"
	Hooks             []Hook
	Tags              map[string]string
	MinSize           int
	CapacityRebalance bool
	ProtectNew        bool // NewInstancesProtectedFromScaleIn
	// Retain parks an instance whose termination hook was abandoned, until it is
	// terminated again. That opens the hooks a second time.
	Retain bool
	// TargetGroups hold the instances in service. One that leaves stays
	// Terminating for the longest of their deregistration delays.
	TargetGroups []*TargetGroup
	// These are only listed, by name and by id: the fake has neither service.
	ClassicBalancers, LatticeTargetGroups []string
	// Zones are where the group launches, each time in the emptiest. It does not
	// rebalance them.
	Zones []string
	// WarmPool is the state in which pooled instances wait: WarmedStopped,
	// WarmedRunning or WarmedHibernated. With Reuse, scale-in returns them there.
	WarmPool Lifecycle
	Reuse    bool
	// NoReplacements keeps the group from launching instances by itself.
	NoReplacements bool
	Template       InstanceOptions // for those that it does launch

	LaunchDelay   time.Duration // Pending, for an instance that the group launches
	IMDSLead      time.Duration // from IMDS saying Terminated to the state Terminating
	BalancerDrain time.Duration // the least time in Terminating, before the hooks open
	ShutdownDelay time.Duration // Terminating:Proceed, or ReplacingRootVolume:Proceed

	// Choose stands in for a custom termination policy. It gets the unprotected
	// instances in service of the fullest zones, and the number that must go. It returns
	// ids, which may be of other zones too. If they are too few it is asked again, every
	// 10 s. It may use the cloud.
	Choose func(candidates []InstanceState, excess int) []string
}

// A Group is an Auto Scaling group.
type Group struct {
	cloud   *Cloud
	opts    GroupOptions
	arn     string
	desired int
	members map[string]*Instance

	// These keep a call about one instance from costing a look at all.
	capacity   int            // the weights of the members that count toward desired
	inZone     map[string]int // capacity, by zone
	candidates list.List      // members that scale-in may take, longest unprotected first
	pool       []*Instance
	balancing  bool
	choosing   bool
}

// AddGroup creates an empty group.
func (c *Cloud) AddGroup(opts GroupOptions) *Group {
	defer c.lock()()
	opts.Name, opts.Hooks, opts.Tags = cmp.Or(opts.Name, "workers"), slices.Clone(opts.Hooks), maps.Clone(opts.Tags)
	g := &Group{cloud: c, opts: opts, members: map[string]*Instance{}, inZone: map[string]int{}}
	g.arn = c.arn("autoscaling", "autoScalingGroup:"+c.uuid()+":autoScalingGroupName/"+opts.Name)
	c.groups[opts.Name] = g
	return g
}

// Name returns the group's name.
func (g *Group) Name() string { return g.opts.Name }

// Launch adds an instance and raises the desired capacity for it. It is in
// service at once, unless the group has a launch hook or the instance is Warm.
func (g *Group) Launch(opts InstanceOptions) *Instance {
	defer g.cloud.lock()()
	i := g.cloud.newInstance(opts)
	g.admit(i)
	if opts.Warm {
		i.enterPool(true)
	} else {
		g.desired += i.weight()
		i.enterService(0)
	}
	return i
}

func (g *Group) admit(i *Instance) {
	g.members[i.id] = i
	i.group, i.state.Group = g, g.opts.Name
	i.emit(Launched, "", "launched in %s", g.opts.Name)
}

// Instances returns the group's members, by id.
func (g *Group) Instances() []*Instance {
	defer g.cloud.lock()()
	return g.sorted()
}

func (g *Group) sorted() []*Instance {
	return slices.SortedFunc(maps.Values(g.members), func(a, b *Instance) int { return strings.Compare(a.id, b.id) })
}

// Desired returns the desired capacity.
func (g *Group) Desired() int {
	defer g.cloud.lock()()
	return g.desired
}

// SetDesired scales the group. Scale-in takes only unprotected instances, and
// waits for more to become so. Scale-out takes from the warm pool first.
func (g *Group) SetDesired(n int) {
	defer g.cloud.lock()()
	g.setDesired(n)
	g.balance()
}

func (g *Group) setDesired(n int) {
	g.desired = max(n, 0)
	g.cloud.emit(DesiredChanged, g.opts.Name, "group %s has a desired capacity of %d", g.opts.Name, g.desired)
}

// SetHooks replaces the group's hooks. Open actions keep their timeouts.
func (g *Group) SetHooks(hooks ...Hook) {
	defer g.cloud.lock()()
	g.opts.Hooks = slices.Clone(hooks)
}

// A RefreshMode says what an instance refresh does about protected instances.
type RefreshMode string

// The values of ScaleInProtectedInstances.
const (
	RefreshWait   RefreshMode = "Wait" // for an hour at most
	RefreshIgnore RefreshMode = "Ignore"
	RefreshAnyway RefreshMode = "Refresh"
)

// Refresh replaces every instance in service, all at once.
func (g *Group) Refresh(mode RefreshMode) {
	defer g.cloud.lock()()
	for _, i := range g.sorted() {
		switch {
		case i.state.Lifecycle != InService:
		case !i.state.Protected || mode == RefreshAnyway:
			i.leave(CauseRefresh)
		case mode == RefreshWait && i.evicted == "":
			i.evicted = CauseRefresh
			g.cloud.after(time.Hour, func() {
				if i.evicted == CauseRefresh {
					i.evicted = ""
				}
			})
		}
	}
}

// recount brings the group's counts up to date with a change to i.
func (g *Group) recount(i *Instance) {
	counts := i.group == g && i.state.Target == InService && !i.surplus
	if counts && !i.counted {
		g.capacity += i.weight()
		g.inZone[i.state.Zone] += i.weight()
	} else if !counts && i.counted {
		g.capacity -= i.weight()
		g.inZone[i.state.Zone] -= i.weight()
	}
	i.counted = counts

	free := counts && i.state.Lifecycle == InService && !i.state.Protected
	if free && i.candidate == nil {
		i.candidate = g.candidates.PushBack(i)
	} else if !free && i.candidate != nil {
		g.candidates.Remove(i.candidate)
		i.candidate = nil
	}
}

// balance moves the group's capacity toward the desired one.
func (g *Group) balance() {
	if g.balancing {
		return
	}
	g.balancing = true
	defer func() { g.balancing = false }()
	for g.capacity < g.desired && (len(g.pool) > 0 || !g.opts.NoReplacements) {
		g.grow(nil)
	}
	for g.capacity > g.desired && g.candidates.Len() > 0 {
		if g.opts.Choose != nil {
			g.chooseAfter(time.Nanosecond)
			return
		}
		spare := g.firstSpare()
		if spare == nil {
			return
		}
		spare.leave(CauseScaleIn)
	}
}

// canSpare reports whether the desired capacity is still met without i. That is why
// a group with weights can rest above it.
func (g *Group) canSpare(i *Instance) bool { return g.capacity-i.weight() >= g.desired }

func (g *Group) firstSpare() *Instance {
	for e := g.candidates.Front(); e != nil; e = e.Next() {
		if i := e.Value.(*Instance); g.canSpare(i) {
			return i
		}
	}
	return nil
}

func (g *Group) grow(replaces *Instance) {
	if len(g.pool) > 0 {
		i := g.pool[0]
		i.replaces = replaces
		i.leavePool()
		return
	}
	template := g.opts.Template
	template.ID = ""
	if len(g.opts.Zones) > 0 {
		template.Zone = slices.MinFunc(g.opts.Zones, g.compareZones)
	}
	i := g.cloud.newInstance(template)
	i.replaces = replaces
	g.admit(i)
	i.enterService(g.opts.LaunchDelay)
}
