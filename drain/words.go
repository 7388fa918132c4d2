// Package drain gets work off an instance before a deadline: its phases, its
// time budget and its report. Each step type is a subpackage, listed in
// drain/steps.
//
// A [Drain] only decides. It is told the time and what has finished, and says
// which steps should be running, so all of it can be saved and resumed. It can
// reopen: a step is due whenever a notice calls for it, and it has not had its try
// since the last new notice or boot.
package drain

import (
	"slices"

	"github.com/lastcalld/lastcall/agent/api"
)

// Reasons and phases are part of the API. They are named here too, so that a step needs
// only this package.
type (
	// A Reason names the kind of notice behind a drain.
	Reason = api.Reason
	// A Phase is one of the three parts of a drain.
	Phase = api.Phase
)

// The reasons.
const (
	Spot        = api.ReasonSpot
	Hibernate   = api.ReasonHibernate
	Lifecycle   = api.ReasonLifecycle
	Rebalance   = api.ReasonRebalance
	Maintenance = api.ReasonMaintenance
	Shutdown    = api.ReasonShutdown
	Manual      = api.ReasonManual
)

// Reasons lists every reason.
var Reasons = []Reason{Spot, Hibernate, Lifecycle, Rebalance, Maintenance, Shutdown, Manual}

// The phases.
const (
	Cordon = api.PhaseCordon
	Stop   = api.PhaseStop
	Flush  = api.PhaseFlush
)

// Phases lists the phases in the order they run.
var Phases = []Phase{Cordon, Stop, Flush}

// before reports whether phase a comes before b.
func before(a, b Phase) bool { return slices.Index(Phases, a) < slices.Index(Phases, b) }
