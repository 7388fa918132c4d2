package api

// A Reason names the kind of notice behind a drain.
type Reason string

// The reasons.
const (
	ReasonSpot        Reason = "spot"
	ReasonHibernate   Reason = "hibernate"
	ReasonLifecycle   Reason = "lifecycle"
	ReasonRebalance   Reason = "rebalance"
	ReasonMaintenance Reason = "maintenance"
	ReasonShutdown    Reason = "shutdown"
	ReasonManual      Reason = "manual"
)

// A Phase is one of the three parts of a drain.
type Phase string

// The phases.
const (
	PhaseCordon Phase = "cordon" // turn new work away, and let running work finish
	PhaseStop   Phase = "stop"   // stop what still runs
	PhaseFlush  Phase = "flush"  // ship logs and the report
)
