package fake

import "slices"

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

// ScaleIn lowers the desired capacity by the instance's weight, at this instance's cost. It is
// picked the moment it is unprotected.
func (i *Instance) ScaleIn() {
	i.inGroup(func(g *Group) {
		if i.counted {
			g.setDesired(g.desired - i.weight())
			i.surplus = true
			g.recount(i)
		}
		i.evict(CauseScaleIn)
	}, InService)
}

// ForceTerminate has the group terminate the instance despite protection, hooks
// and all, as after a failed health check. It also ends a retention.
func (i *Instance) ForceTerminate() { i.inGroup(func(*Group) { i.leave(CauseForced) }) }

// ReplaceRootVolume does what an instance refresh with that strategy does, despite
// protection. The termination hooks open, and IMDS says InService throughout. At
// [RootVolumeReplaced] the instance has rebooted from a new disk, and goes through
// Pending again. It keeps its id, its start time and its flag.
func (i *Instance) ReplaceRootVolume() {
	i.inGroup(func(g *Group) {
		i.setLifecycle(ReplacingRootVolume)
		i.then(i.deregister(), func() {
			i.runHooks(false, ReplacingRootVolumeWait, func(bool) {
				i.setLifecycle(ReplacingRootVolume + ":Proceed")
				i.then(g.opts.ShutdownDelay, func() {
					i.setLifecycle(RootVolumeReplaced)
					i.passLaunchHooks(g.opts.LaunchDelay)
				})
			})
		})
	}, InService)
}

// EnterStandby puts the instance in Standby and lowers the desired capacity.
func (i *Instance) EnterStandby() {
	i.inGroup(func(g *Group) {
		g.setDesired(g.desired - i.weight())
		i.state.Target = Standby
		i.deregister()
		i.setLifecycle(Standby)
	}, InService)
}

// ReturnToService brings the instance back from Standby or the warm pool, and
// raises the desired capacity.
func (i *Instance) ReturnToService() {
	i.inGroup(func(g *Group) {
		g.setDesired(g.desired + i.weight())
		if i.state.Lifecycle != Standby {
			i.leavePool()
			return
		}
		i.state.Target = InService
		i.becomeInService()
	}, Standby, WarmedStopped, WarmedRunning, WarmedHibernated)
}

// Detach takes the instance out of its group and leaves it running.
func (i *Instance) Detach() {
	i.inGroup(func(g *Group) {
		if i.counted {
			g.setDesired(g.desired - i.weight())
		}
		i.state.Target, i.state.Group = Detached, ""
		i.deregister()
		i.quitGroup(Detached)
	}, InService, Standby)
}
