package fake

import (
	"cmp"
	"slices"
	"time"
)

// A Lifecycle is an Auto Scaling lifecycle state.
type Lifecycle string

// The lifecycle states that the fake knows.
const (
	Pending            Lifecycle = "Pending"
	PendingWait        Lifecycle = "Pending:Wait"
	InService          Lifecycle = "InService"
	Standby            Lifecycle = "Standby"
	Detached           Lifecycle = "Detached"
	Terminating        Lifecycle = "Terminating"
	TerminatingWait    Lifecycle = "Terminating:Wait"
	TerminatingProceed Lifecycle = "Terminating:Proceed"
	Terminated         Lifecycle = "Terminated"
	WarmedPending      Lifecycle = "Warmed:Pending"
	WarmedPendingWait  Lifecycle = "Warmed:Pending:Wait"
	WarmedStopped      Lifecycle = "Warmed:Stopped"
	WarmedRunning      Lifecycle = "Warmed:Running"
	WarmedHibernated   Lifecycle = "Warmed:Hibernated"
	WarmedTerminating  Lifecycle = "Warmed:Terminating"
	WarmedTerminated   Lifecycle = "Warmed:Terminated"
)

// A Cause is why a group picked an instance.
type Cause string

// The causes.
const (
	CauseScaleIn   Cause = "scale-in"
	CauseRefresh   Cause = "instance refresh"
	CauseRebalance Cause = "capacity rebalancing"
	CauseForced    Cause = "forced termination" // a failed health check or launch
	CauseRequested Cause = "a call to terminate it"
)

// inGroup runs f under the lock if the instance is in a group and, where any
// are given, in one of these states.
func (i *Instance) inGroup(f func(*Group), states ...Lifecycle) {
	defer i.cloud.lock()()
	if g := i.group; g != nil && (len(states) == 0 || slices.Contains(states, i.state.Lifecycle)) {
		f(g)
		g.balance()
	}
}

// SetProtected sets the scale-in flag, as someone other than the daemon would.
func (i *Instance) SetProtected(protected bool) { i.inGroup(func(*Group) { i.protect(protected) }) }

// ScaleIn lowers the desired capacity by one, at this instance's cost. It is
// picked the moment it is unprotected.
func (i *Instance) ScaleIn() {
	i.inGroup(func(g *Group) {
		if i.counted {
			g.setDesired(g.desired - 1)
			i.surplus = true
			g.tally(i)
		}
		i.evict(CauseScaleIn)
	}, InService)
}

// ForceTerminate has the group terminate the instance despite protection, hooks
// and all, as after a failed health check.
func (i *Instance) ForceTerminate() { i.inGroup(func(*Group) { i.leave(CauseForced) }) }

// EnterStandby puts the instance in Standby and lowers the desired capacity.
func (i *Instance) EnterStandby() {
	i.inGroup(func(g *Group) {
		g.setDesired(g.desired - 1)
		i.state.Target = Standby
		i.deregister()
		i.setLifecycle(Standby)
	}, InService)
}

// ReturnToService brings the instance back from Standby or the warm pool, and
// raises the desired capacity.
func (i *Instance) ReturnToService() {
	i.inGroup(func(g *Group) {
		g.setDesired(g.desired + 1)
		if i.state.Lifecycle != Standby {
			i.leavePool()
			return
		}
		i.state.Target = InService
		i.serveGroup()
	}, Standby, WarmedStopped, WarmedRunning, WarmedHibernated)
}

// Detach takes the instance out of its group and leaves it running.
func (i *Instance) Detach() {
	i.inGroup(func(g *Group) {
		if i.counted {
			g.setDesired(g.desired - 1)
		}
		i.state.Target, i.state.Group = Detached, ""
		i.deregister()
		i.quitGroup(Detached)
	}, InService, Standby)
}

func (i *Instance) setLifecycle(state Lifecycle) {
	i.state.Lifecycle = state
	i.group.tally(i)
	i.emit(LifecycleChanged, string(state), "is %s", state)
}

// then schedules the next step of the instance's lifecycle, in place of any other.
func (i *Instance) then(d time.Duration, step func()) { i.cloud.schedule(&i.transition, d, step) }

func (i *Instance) protect(protected bool) {
	if i.state.Protected == protected {
		return
	}
	i.state.Protected = protected
	i.group.tally(i)
	if protected {
		i.emit(ProtectionChanged, "", "is protected from scale-in")
		return
	}
	i.emit(ProtectionChanged, "", "is no longer protected from scale-in")
	if i.evicted != "" {
		i.evict(i.evicted)
	}
}

// evict has the instance leave as soon as it is unprotected.
func (i *Instance) evict(cause Cause) {
	i.evicted = cause
	if !i.state.Protected && i.state.Lifecycle == InService {
		i.leave(cause)
	}
}

// replaceAtRisk does what Capacity Rebalancing does on a notice, and reports
// whether that applies to the instance.
func (i *Instance) replaceAtRisk() bool {
	g := i.group
	if g == nil || !g.opts.CapacityRebalance || i.state.Lifecycle != InService {
		return false
	}
	if i.counted && !g.opts.NoReplacements {
		i.surplus = true
		g.tally(i)
		g.grow(i)
	}
	return true
}

func (i *Instance) enterService(delay time.Duration) {
	i.state.Target, i.state.Cause = InService, ""
	i.state.Protected = i.group.opts.ProtectNew || i.opts.Protected
	i.setLifecycle(Pending)
	i.then(delay, func() {
		i.runHooks(true, PendingWait, func(abandoned bool) {
			if abandoned {
				i.leave(CauseForced)
			} else {
				i.serveGroup()
			}
		})
	})
}

func (i *Instance) serveGroup() {
	g := i.group
	i.setLifecycle(InService)
	i.register()
	if old := i.replaces; old != nil && old.group == g {
		old.evict(CauseRebalance)
	}
	i.replaces = nil
	g.balance()
}

// enterPool takes a new or a returning instance into the warm pool.
func (i *Instance) enterPool(isNew bool) {
	g := i.group
	resting := cmp.Or(g.opts.WarmPool, WarmedStopped)
	i.state.Target = resting
	i.setLifecycle(WarmedPending)
	var drain time.Duration
	if !isNew {
		drain = i.deregister()
	}
	i.then(drain, func() {
		i.runHooks(isNew, WarmedPendingWait, func(bool) {
			i.state.Protected, i.surplus = false, false
			i.setLifecycle(resting)
			i.setPower(map[Lifecycle]Power{WarmedStopped: Stopped, WarmedHibernated: Hibernated, WarmedRunning: Running}[resting])
			g.pool = append(g.pool, i)
			g.balance()
		})
	})
}

func (i *Instance) leavePool() {
	i.unpool()
	i.setPower(Running)
	i.enterService(0)
}

func (i *Instance) unpool() (wasPooled bool) {
	n := slices.Index(i.group.pool, i)
	if n >= 0 {
		i.group.pool = slices.Delete(i.group.pool, n, n+1)
	}
	return n >= 0
}

// leave takes the instance out of service in AWS's order: IMDS says so, the
// balancers drain, and only then do the hooks open.
func (i *Instance) leave(cause Cause) {
	g := i.group
	if i.state.Target == Terminated || i.state.Target == WarmedTerminated {
		return
	}
	i.dropActions()
	reuse, leaving := cause == CauseScaleIn && g.opts.Reuse, Terminating
	i.state.Cause, i.evicted, i.state.Target = cause, "", Terminated
	if reuse {
		i.state.Target = cmp.Or(g.opts.WarmPool, WarmedStopped)
	} else if i.unpool() {
		i.state.Target, leaving = WarmedTerminated, WarmedTerminating
	}
	g.tally(i)
	i.emit(Picked, string(cause), "is leaving %s: %s", g.opts.Name, cause)
	i.then(g.opts.IMDSLead, func() {
		if reuse {
			i.enterPool(false)
			return
		}
		i.setLifecycle(leaving)
		i.then(i.deregister(), func() {
			i.runHooks(false, leaving+":Wait", func(bool) {
				i.setLifecycle(leaving + ":Proceed")
				i.then(g.opts.ShutdownDelay, func() { i.setPower(Gone) })
			})
		})
	})
	g.balance()
}

func (i *Instance) quitGroup(as Lifecycle) {
	g := i.group
	i.cloud.cancel(i.transition)
	i.dropActions()
	i.unpool()
	delete(g.members, i.id)
	i.group, i.state.Lifecycle = nil, as
	i.state.Protected = i.state.Protected && as != Detached
	g.tally(i)
	i.emit(LifecycleChanged, string(as), "is %s", as)
	g.balance()
}
