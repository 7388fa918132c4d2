package agent

import (
	"errors"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/hooks"
)

// A launch is one wait of the instance for its group's launch hooks.
type launch struct {
	in    hooks.Lifecycle // the state that it waits in, or none
	stage launchStage
	call
}

type launchStage int

const (
	launchHookUnknown launchStage = iota
	launchHookOpen
	launchHookDone // or the group has none of our name
)

// launchAwaitsBoot reports whether our launch hook is to be completed when the boot has
// finished. In a warm pool no workload need run.
func (m *Machine) launchAwaitsBoot() bool {
	return m.launch.stage == launchHookOpen && (len(m.cfg.Ready) == 0 || m.launch.in.Target().Pooled())
}

// advanceLaunch completes our launch hook when the instance is fit for where it is going.
// It sends no heartbeat: the hook's own timeout deals with an instance that never is.
func (m *Machine) advanceLaunch() {
	l, in := &m.launch, m.whereabouts.lifecycle
	// The termination hook of an instance that goes back to the pool waits in the same state,
	// and the last look-up can still show that when IMDS says that the instance has left the pool.
	if !in.WaitsToLaunch() || m.state.Departure != nil || in.Target().Pooled() != m.state.Target.Pooled() {
		in = ""
	}
	if in != l.in && !l.busy {
		*l = launch{in: in}
		m.fault(problemLaunchHook, nil)
	}
	booted := !m.launchAwaitsBoot() || len(m.probes.yetToAnswer(BootedProbe, true, 0)) == 0
	switch {
	case in == "" || l.stage == launchHookDone || !m.due(&l.call, l.slowedIfThrottled(whileAwaited, inBackground.Limit)):
	case l.stage == launchHookUnknown:
		m.send(&l.call, ReadLaunchHook)
	case booted && (m.state.Ready || in.Target().Pooled()):
		m.send(&l.call, CompleteLaunch)
	}
}

func (m *Machine) launchAnswered(e CallAnswered) {
	l := &m.launch
	m.answered(&l.call, e.Err, true)
	// The hook was seen waiting, so it has been completed before or has timed out.
	closed := errors.Is(e.Err, hooks.ErrNoAction)
	switch {
	case e.Err != nil && !closed:
		m.fault(problemLaunchHook, e.Err)
		return
	case e.Op == ReadLaunchHook && e.Hook.Found:
		l.stage = launchHookOpen
	case e.Op == CompleteLaunch && !closed:
		m.publish(api.Event{Type: api.EventHook, Outcome: api.HookLaunched, Message: "the launch hook is completed"})
		m.whereabouts.raise(mayHaveMoved)
		m.whereabouts.lookUp.misses = 0
		fallthrough
	default:
		l.stage = launchHookDone
	}
	m.fault(problemLaunchHook, nil)
}
