package hooks

import "strings"

// A Lifecycle is an instance's current state in its group, such as
// "Terminating:Wait". IMDS never shows it.
type Lifecycle string

// A Target is the state that IMDS says the instance is heading for. It is empty
// while IMDS has none.
type Target string

// The targets that are told apart by name.
const (
	InService  Target = "InService"
	Terminated Target = "Terminated"
	Detached   Target = "Detached"
	Standby    Target = "Standby"
	// NewRootVolume is our own name for where an instance refresh can send the instance.
	// Only the API shows that.
	NewRootVolume Target = "NewRootVolume"
)

// Known reports whether t is one of the values that AWS documents.
func (t Target) Known() bool {
	switch t {
	case InService, Terminated, Detached, Standby,
		"Warmed:Stopped", "Warmed:Running", "Warmed:Hibernated", "Warmed:Terminated":
		return true
	}
	return false
}

// Terminal reports whether the instance is going for good.
func (t Target) Terminal() bool { return strings.HasSuffix(string(t), "Terminated") }

// Pooled reports whether the instance is in a warm pool, or going to one.
func (t Target) Pooled() bool { return strings.HasPrefix(string(t), "Warmed:") && !t.Terminal() }

// Like reports whether two targets differ in nothing that matters here.
func (t Target) Like(other Target) bool {
	return t == other || (t.Terminal() && other.Terminal()) || (t.Pooled() && other.Pooled())
}

// Target returns where an instance in this state is heading, as IMDS would say
// it. Which of the pool's states it will end in cannot be told, and is not needed.
func (l Lifecycle) Target() Target {
	state, pooled := strings.CutPrefix(string(l), "Warmed:")
	switch {
	case l == "", l == rebooting:
		return ""
	case strings.HasPrefix(state, "ReplacingRootVolume"):
		return NewRootVolume
	case strings.HasSuffix(state, "Standby"):
		return Standby
	case strings.HasPrefix(state, "Terminat"):
		return Terminated
	case pooled:
		return "Warmed:Stopped"
	case strings.HasPrefix(state, "Detach"):
		return Detached
	default:
		return InService
	}
}

// rebooting is the state in which the old root volume's system goes, and the new one's comes up.
const rebooting Lifecycle = "ReplacingRootVolume:Proceed"

// Pending reports whether the instance is still on its way into service.
func (l Lifecycle) Pending() bool {
	return strings.HasPrefix(string(l), "Pending") || l == rebooting || l == "RootVolumeReplaced"
}

// EnteringPool is the state before any hook opens on the way into a warm pool.
const EnteringPool Lifecycle = "Warmed:Pending"

// WaitsToLaunch reports whether this is a state in which launch hooks are open.
func (l Lifecycle) WaitsToLaunch() bool { return strings.HasSuffix(string(l), "Pending:Wait") }

// Retained reports whether the group keeps the instance for inspection, as a hook was abandoned.
func (l Lifecycle) Retained() bool { return strings.HasSuffix(string(l), ":Retained") }

// Final reports whether the instance is past all hooks, and being terminated.
func (l Lifecycle) Final() bool {
	return l.Target().Terminal() && l.Stage(Terminated) == Over && !l.Retained()
}

// A Stage is how far a departure has come, relative to its hooks.
type Stage int

// The stages, in order.
const (
	// NotBegun is a state from before the departure, which AWS can still report for
	// a moment after IMDS has changed.
	NotBegun Stage = iota
	// Deregistering lasts while Auto Scaling drains its own load balancers.
	Deregistering
	// Waiting lasts while any termination hook is open, ours or not.
	Waiting
	// Over means that no hook is open or will be.
	Over
)

// Stage places the state on the way to target, which is out of service.
func (l Lifecycle) Stage(target Target) Stage {
	heading := l.Target()
	switch {
	case heading == "" || heading == Detached || (heading.Terminal() && target.Pooled()):
		return Over
	case !heading.Like(target):
		return NotBegun
	case strings.HasSuffix(string(l), ":Wait"):
		return Waiting
	case strings.HasSuffix(string(l), "Terminating"), l == EnteringPool, l == "ReplacingRootVolume":
		return Deregistering
	default:
		return Over
	}
}
