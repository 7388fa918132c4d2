package agent

import (
	"encoding/json"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/hooks"
)

// State is all but the jobs that outlives the process. Its JSON, and that of every
// type in this file, is part of the state file's format: see agent/store.
type State struct {
	Instance cloud.Instance `json:"instance"`
	Boot     string         `json:"boot"`

	Claim Claim `json:"claim,omitempty"`

	Target    hooks.Target `json:"target,omitempty"`
	Hook      *hooks.Hook  `json:"hook,omitempty"` // nil until it has been looked up
	Departure *Departure   `json:"departure,omitempty"`

	Hint        *Hint        `json:"hint,omitempty"`
	Maintenance Maintenance  `json:"maintenance,omitzero"`
	Termination *Termination `json:"termination,omitempty"`

	Drain      *drain.Drain `json:"drain,omitempty"`
	LastReport *api.Report  `json:"last_report,omitempty"`
	// Changes is what drains have taken away, oldest first.
	Changes []Change `json:"changes,omitempty"`
	// Ready lasts from when the instance is fit for traffic until its next drain or boot.
	Ready bool `json:"ready,omitempty"`
	// Entries is what steps have done to bring traffic, by their names.
	Entries map[string]Entry `json:"entries,omitempty"`
}

// fingerprint changes when the state must be saved. The count of a drain's jobs goes along
// once a second at most, as it is not worth a write for each of thousands.
func (s State) fingerprint() []byte {
	s.LastReport = nil // it changes only along with the drain
	if s.Drain != nil {
		s.Drain = new(*s.Drain)
		s.Drain.Jobs = api.JobsReport{LastEnded: s.Drain.Jobs.LastEnded.Truncate(time.Second)}
	}
	encoded, _ := json.Marshal(s) // the store reports a state that cannot be encoded
	return encoded
}

// A Claim says how far the scale-in flag is the daemon's.
type Claim string

// The claims.
const (
	Unclaimed  Claim = ""
	ClaimOwned Claim = "owned" // it is the daemon's to clear
	// ClaimSet lasts from before a call that protects until AWS has confirmed the opposite.
	ClaimSet Claim = "set"
)

// Valid reports whether a state that was read from disk holds together.
func (s *State) Valid() bool {
	if s.Drain == nil {
		return s.Instance.ID != "" && s.Departure == nil
	}
	return s.Instance.ID != "" && s.Drain.Valid() && (s.Departure == nil || s.Drain.Standing(drain.Lifecycle) != nil)
}

// A Job is a granted job.
type Job struct {
	ID       string       `json:"id"`
	UID      uint32       `json:"uid"`
	Started  time.Time    `json:"started"`
	Expires  time.Time    `json:"expires,omitzero"`
	Held     bool         `json:"held,omitempty"`
	Consumer bool         `json:"consumer,omitempty"`
	Probe    string       `json:"probe,omitempty"` // the busy probe that it stands for
	Origin   Origin       `json:"origin,omitzero"`
	Grace    api.Duration `json:"grace,omitzero"`
	Message  *api.Message `json:"message,omitempty"`
}

// A Departure is one way out of service that Auto Scaling has chosen: to the warm
// pool, for a new root volume or for good. Each opens our hook once.
type Departure struct {
	Target hooks.Target `json:"target"`
	// Closed is the last moment at which the hook is known not to have been open.
	// Its timeouts are counted from there, which errs on the early side.
	Closed time.Time `json:"closed"`
	// Late is set instead if Closed is only when the departure was found. The hook
	// may have opened up to a heartbeat timeout before.
	Late bool      `json:"late,omitempty"`
	Hook HookState `json:"hook,omitempty"`
}

// A HookState is how far a departure's hook has come.
type HookState string

// The states of the hook, in order.
const (
	HookAwaited  HookState = ""
	HookOpen     HookState = "open"
	HookClosed   HookState = "closed"   // ours is; another's may still hold the instance
	HookRetained HookState = "retained" // all are, and terminating the instance opens them again
)

// A Hint is the rebalance notice that IMDS shows.
type Hint struct {
	Seen    time.Time `json:"seen"`
	Replace time.Time `json:"replace"`         // when the action "replace" starts
	Paused  time.Time `json:"paused,omitzero"` // since when new jobs are refused
	Spent   bool      `json:"spent,omitempty"` // its action is over, and is not repeated
}

// Maintenance names scheduled events by their keys.
type Maintenance struct {
	Draining []string `json:"draining,omitempty"`
	Handled  []string `json:"handled,omitempty"`
}

// A Termination is the request to have the instance replaced once it has drained.
type Termination struct {
	FirstTried time.Time `json:"first_tried,omitzero"`
	Accepted   bool      `json:"accepted,omitempty"`
}

// A Change is one step's record of what it took away.
type Change struct {
	DrainID string          `json:"drain_id"`
	Reason  drain.Reason    `json:"reason,omitempty"`
	Step    string          `json:"step"`
	Type    string          `json:"type"`
	Record  json.RawMessage `json:"record,omitempty"`
	// Quieted is set while the step has only quieted its workload, which may still be at work.
	Quieted bool `json:"quieted,omitempty"`
}

// An Entry is what a step's Enter has saved.
type Entry struct {
	Type   string          `json:"type"`
	Record json.RawMessage `json:"record,omitempty"`
}

// Found is what a new process finds of earlier ones.
type Found struct {
	// Restarted says that there was one in this boot. It may have granted jobs and made calls that
	// it could not save, and even the boot that the state names may be out of date.
	Restarted bool

	State *State // nil on a first start
	Jobs  []Job
	// Protecting names the instance whose flag the daemon has claimed. It is kept apart from the
	// state, and so outlasts a full disk and a deleted file.
	Protecting string
	// Ended has the ids of drains that are over, although the state may still have one of them.
	Ended []string
	// Lost says why something that was saved, or should have been, may be missing.
	Lost error
}
