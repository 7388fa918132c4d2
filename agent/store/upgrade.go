package store

import (
	"encoding/json"
	"slices"

	"github.com/lastcalld/lastcall/agent"
)

// version1 is what a state of that format has, and today's keeps in another way.
type version1 struct {
	State struct {
		OwnsProtection    bool `json:"owns_protection"`
		MayBeProtected    bool `json:"may_be_protected"`
		Departure         struct{ Open, Done bool }
		Rebooted, Entered bool
	}
}

// upgrade completes a state that was read from a line of version 1.
func upgrade(state *agent.State, line []byte) {
	var read version1
	_ = json.Unmarshal(line, &read) // the line has been read once already
	old := read.State

	state.Ready = old.Entered && state.Drain == nil
	switch {
	case old.MayBeProtected:
		state.Claim = agent.ClaimSet
	case old.OwnsProtection:
		state.Claim = agent.ClaimOwned
	}
	switch {
	case state.Departure == nil:
	case old.Departure.Done:
		state.Departure.Hook = agent.HookClosed
	case old.Departure.Open:
		state.Departure.Hook = agent.HookOpen
	}
	if d := state.Drain; d != nil {
		if !old.Rebooted {
			d.Boot = state.Boot
		}
		if len(d.Phases) > 1 {
			d.JobsStopped = d.Phases[1].Started
		}
	}
	// A change without a drain stood for an entry into service, which is owed anyway.
	state.Changes = slices.DeleteFunc(state.Changes, func(change agent.Change) bool { return change.DrainID == "" })
}
