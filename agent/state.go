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

	// OwnsProtection is set once the flag is the daemon's to clear.
	OwnsProtection bool `json:"owns_protection,omitempty"`
	// MayBeProtected is set before a call that protects, and cleared once AWS has
	// confirmed the opposite.
	MayBeProtected bool `json:"may_be_protected,omitempty"`

	Target    hooks.Target `json:"target,omitempty"`
	Hook      *hooks.Hook  `json:"hook,omitempty"` // nil until it has been looked up
	Departure *Departure   `json:"departure,omitempty"`

	Hint        *Hint        `json:"hint,omitempty"`
	Maintenance Maintenance  `json:"maintenance,omitzero"`
	Termination *Termination `json:"termination,omitempty"`

	Drain      *drain.Drain `json:"drain,omitempty"`
	LastReport *api.Report  `json:"last_report,omitempty"`
	// Rebooted is set if there has been a boot since the drain began, which has
	// started again what the drain had stopped.
	Rebooted bool `json:"rebooted,omitempty"`
	// Changes is what drains have taken away, oldest first.
	Changes []Change `json:"changes,omitempty"`
	// Entered is set once this boot's entry into service has been put among the Changes.
	Entered bool `json:"entered,omitempty"`
}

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
	Message  *api.Message `json:"message,omitempty"`
}

// A Departure is one way out of service that Auto Scaling has chosen, to the warm
// pool or for good. Each opens our hook once.
type Departure struct {
	Target hooks.Target `json:"target"`
	// Closed is the last moment at which the hook is known not to have been open.
	// Its timeouts are counted from there, which errs on the early side.
	Closed time.Time `json:"closed"`
	// Late is set instead if Closed is only when the departure was found. The hook
	// may have opened up to a heartbeat timeout before.
	Late bool `json:"late,omitempty"`
	Open bool `json:"open,omitempty"`
	Done bool `json:"done,omitempty"`
}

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

// A Termination is the wish to have the instance replaced once it has drained.
type Termination struct {
	FirstTried time.Time `json:"first_tried,omitzero"`
	Accepted   bool      `json:"accepted,omitempty"`
}

// A Change is one step's record of what it took away. One with no DrainID stands
// for the step's entry into service.
type Change struct {
	DrainID string          `json:"drain_id,omitempty"`
	Reason  drain.Reason    `json:"reason,omitempty"`
	Step    string          `json:"step"`
	Type    string          `json:"type"`
	Record  json.RawMessage `json:"record,omitempty"`
}

// Found is what a new process finds in the state folder.
type Found struct {
	State *State // nil on a first start
	Jobs  []Job
	// Lost says why something that was saved, or should have been, may be missing.
	Lost error
}
