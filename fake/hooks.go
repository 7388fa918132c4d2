package fake

import (
	"cmp"
	"slices"
	"time"
)

// A Hook is a lifecycle hook.
type Hook struct {
	Name          string
	Launch        bool          // not a termination hook
	Heartbeat     time.Duration // the heartbeat timeout; default 1h
	Global        time.Duration // default AWS's: 100 heartbeat timeouts, 48h at most
	DefaultResult string        // default ABANDON
}

const abandon = "ABANDON"

func (h Hook) withDefaults() Hook {
	h.Heartbeat = cmp.Or(h.Heartbeat, time.Hour)
	h.Global = cmp.Or(h.Global, min(100*h.Heartbeat, 48*time.Hour))
	h.DefaultResult = cmp.Or(h.DefaultResult, abandon)
	return h
}

// An Action is one opening of a hook for one instance.
type Action struct {
	Hook       string      `json:"hook"`
	Opened     time.Time   `json:"opened"`
	Heartbeats []time.Time `json:"heartbeats,omitempty"`
	Closed     time.Time   `json:"closed,omitzero"`
	// Completed is by a call, Expired by a timeout. An action that closed with
	// neither was cut short, by another's ABANDON or by the instance's end.
	Completed bool   `json:"completed,omitempty"`
	Expired   bool   `json:"expired,omitempty"`
	Result    string `json:"result,omitempty"`
}

// Open reports whether the action is waiting for its result.
func (a Action) Open() bool { return !a.Opened.IsZero() && a.Closed.IsZero() }

type action struct {
	Action
	hook  Hook
	timer *time.Timer
}

// Actions returns every opening of a hook for the instance, oldest first.
func (i *Instance) Actions() (all []Action) {
	defer i.cloud.lock()()
	for _, a := range i.actions {
		copied := a.Action
		copied.Heartbeats = slices.Clone(a.Heartbeats)
		all = append(all, copied)
	}
	return all
}

// Action returns the latest opening of a hook, or the zero Action.
func (i *Instance) Action(hook string) Action {
	for _, a := range slices.Backward(i.Actions()) {
		if a.Hook == hook {
			return a
		}
	}
	return Action{}
}

// CompleteHook completes a hook as its owner would, and reports whether it was open.
func (i *Instance) CompleteHook(hook, result string) bool {
	defer i.cloud.lock()()
	a := i.openAction(hook)
	if a != nil {
		i.complete(a, result)
	}
	return a != nil
}

func (i *Instance) openAction(hook string) *action {
	for _, a := range i.actions {
		if a.Open() && a.Hook == hook {
			return a
		}
	}
	return nil
}

// runHooks holds the instance in the state waiting until the group's launch or
// termination hooks have their results.
func (i *Instance) runHooks(launch bool, waiting Lifecycle, done func(abandoned bool)) {
	hooks := slices.DeleteFunc(slices.Clone(i.group.opts.Hooks), func(h Hook) bool { return h.Launch != launch })
	if len(hooks) == 0 {
		done(false)
		return
	}
	i.afterHooks = done
	i.setLifecycle(waiting)
	for _, hook := range hooks {
		a := &action{Action: Action{Hook: hook.Name, Opened: time.Now()}, hook: hook.withDefaults()}
		i.actions = append(i.actions, a)
		i.emit(HookOpened, a.Hook, "waits for the hook %s", a.Hook)
		i.startTimeout(a)
	}
}

func (i *Instance) startTimeout(a *action) {
	i.cloud.schedule(&a.timer, min(a.hook.Heartbeat, a.hook.Global-time.Since(a.Opened)), func() {
		a.Expired = true
		i.emit(HookExpired, a.Hook, "let the hook %s time out", a.Hook)
		i.closeAction(a, a.hook.DefaultResult)
	})
}

func (i *Instance) heartbeat(a *action) {
	a.Heartbeats = append(a.Heartbeats, time.Now())
	i.emit(HookHeartbeat, a.Hook, "sent a heartbeat for the hook %s", a.Hook)
	i.startTimeout(a)
}

func (i *Instance) complete(a *action, result string) {
	a.Completed = true
	i.emit(HookCompleted, a.Hook, "completed the hook %s with %s", a.Hook, result)
	i.closeAction(a, result)
}

func (i *Instance) closeAction(a *action, result string) {
	i.cloud.cancel(a.timer)
	a.Closed, a.Result = time.Now(), result
	if result == abandon {
		i.dropActions()
	}
	if !slices.ContainsFunc(i.actions, (*action).Open) {
		i.afterHooks(result == abandon)
	}
}

func (i *Instance) dropActions() {
	for _, a := range i.actions {
		if a.Open() {
			i.cloud.cancel(a.timer)
			a.Closed = time.Now()
		}
	}
}
