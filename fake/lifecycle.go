package fake

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// A Lifecycle is an Auto Scaling lifecycle state.
type Lifecycle string

// The lifecycle states that the fake knows.
const (
	Pending           Lifecycle = "Pending"
	PendingWait       Lifecycle = "Pending:Wait"
	InService         Lifecycle = "InService"
	Standby           Lifecycle = "Standby"
	Detached          Lifecycle = "Detached"
	Terminating       Lifecycle = "Terminating"
	TerminatingWait   Lifecycle = "Terminating:Wait"
	Terminated        Lifecycle = "Terminated"
	WarmedPending     Lifecycle = "Warmed:Pending"
	WarmedPendingWait Lifecycle = "Warmed:Pending:Wait"
	WarmedStopped     Lifecycle = "Warmed:Stopped"
	WarmedRunning     Lifecycle = "Warmed:Running"
	WarmedHibernated  Lifecycle = "Warmed:Hibernated"
	WarmedTerminating Lifecycle = "Warmed:Terminating"
	WarmedTerminated  Lifecycle = "Warmed:Terminated"

	TerminatingRetained     Lifecycle = "Terminating:Retained"
	ReplacingRootVolume     Lifecycle = "ReplacingRootVolume"
	ReplacingRootVolumeWait Lifecycle = "ReplacingRootVolume:Wait"
	RootVolumeReplaced      Lifecycle = "RootVolumeReplaced"
)

func (l Lifecycle) pooled() bool   { return strings.HasPrefix(string(l), "Warmed:") }
func (l Lifecycle) retained() bool { return strings.HasSuffix(string(l), ":Retained") }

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

func (i *Instance) setLifecycle(state Lifecycle) {
	i.state.Lifecycle = state
	i.group.recount(i)
	i.emit(LifecycleChanged, string(state), "is %s", state)
}

// then schedules the next step of the instance's lifecycle, in place of any other.
func (i *Instance) then(d time.Duration, step func()) { i.cloud.schedule(&i.transition, d, step) }

func (i *Instance) protect(protected bool) {
	if i.state.Protected == protected {
		return
	}
	i.state.Protected = protected
	i.group.recount(i)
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
		g.recount(i)
		g.grow(i)
	}
	return true
}

func (i *Instance) enterService(delay time.Duration) {
	i.state.Target, i.state.Cause = InService, ""
	i.state.Protected = i.group.opts.ProtectNew || i.opts.Protected
	i.passLaunchHooks(delay)
}

// passLaunchHooks takes the instance through Pending and the launch hooks.
func (i *Instance) passLaunchHooks(delay time.Duration) {
	i.setLifecycle(Pending)
	i.then(delay, func() {
		i.runHooks(true, PendingWait, func(abandoned bool) {
			if abandoned {
				i.leave(CauseForced)
			} else {
				i.becomeInService()
			}
		})
	})
}

func (i *Instance) becomeInService() {
	g := i.group
	i.setLifecycle(InService)
	i.register()
	if old := i.replaces; old != nil && old.group == g {
		old.evict(CauseRebalance)
	}
	if i.replaces = nil; i.evicted != "" {
		i.evict(i.evicted)
	}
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
		i.runHooks(isNew, WarmedPendingWait, func(abandoned bool) {
			if abandoned && isNew {
				i.leave(CauseForced)
				return
			}
			if abandoned && g.opts.Retain {
				i.setLifecycle(WarmedPending + ":Retained")
				return
			}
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

func (i *Instance) unpool() {
	i.group.pool = slices.DeleteFunc(i.group.pool, func(other *Instance) bool { return other == i })
}

// leave takes the instance out of service in AWS's order: IMDS says so, the
// balancers drain, and only then do the hooks open.
func (i *Instance) leave(cause Cause) {
	g := i.group
	if going := i.state.Target == Terminated || i.state.Target == WarmedTerminated; going && !i.state.Lifecycle.retained() {
		return
	}
	i.dropActions()
	reuse, leaving := cause == CauseScaleIn && g.opts.Reuse, Terminating
	i.state.Cause, i.evicted, i.state.Target = cause, "", Terminated
	if reuse {
		i.state.Target = cmp.Or(g.opts.WarmPool, WarmedStopped)
	} else if i.unpool(); i.state.Lifecycle.pooled() {
		i.state.Target, leaving = WarmedTerminated, WarmedTerminating
	}
	g.recount(i)
	i.emit(Picked, string(cause), "is leaving %s: %s", g.opts.Name, cause)
	i.then(g.opts.IMDSLead, func() {
		if reuse {
			i.enterPool(false)
			return
		}
		i.setLifecycle(leaving)
		i.then(i.deregister(), func() {
			i.runHooks(false, leaving+":Wait", func(abandoned bool) {
				if abandoned && g.opts.Retain {
					i.setLifecycle(leaving + ":Retained")
					return
				}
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
	g.recount(i)
	i.emit(LifecycleChanged, string(as), "is %s", as)
	g.balance()
}
