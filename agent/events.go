package agent

import (
	"encoding/json"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/hooks"
	"github.com/lastcalld/lastcall/internal/proc"
)

// An Event is a fact for the machine. Each is plain data, so the same events at the same
// times give the same actions. Its apply method is in the file of what it concerns.
type Event interface{ apply(*Machine) }

// What IMDS shows. The machine drops a reading that comes before the instance is known,
// so each is repeated after Identified, and after Woke.
type (
	// Identified says who this instance is. It is repeated as the answer changes.
	Identified struct{ Instance cloud.Instance }
	// Unidentified says that IMDS does not tell who this instance is.
	Unidentified struct{}
	// Woke says that the instance is back from hibernation.
	Woke struct{}
	// SpotRead has the reason Spot or Hibernate, or none if there is no notice.
	SpotRead struct {
		Reason   drain.Reason
		Deadline time.Time
	}
	// TargetRead has the target lifecycle state, or none if IMDS shows none or does not answer.
	TargetRead struct{ Target hooks.Target }
	// HintRead says whether there is a rebalance notice.
	HintRead struct{ Shown bool }
	// MaintenanceRead lists the scheduled events that are active.
	MaintenanceRead struct{ Events []ScheduledEvent }
)

// What clients ask. An Answer follows each, unless ClientLeft comes first.
type (
	// JobAsked starts or renews a job.
	JobAsked struct {
		Caller
		ID string
		api.JobRequest
		Origin Origin
	}
	// JobEnded ends a job. Ending an unknown one is fine.
	JobEnded struct {
		Caller
		ID string
		api.JobEnd
	}
	// DrainAsked is a manual or shutdown notice.
	DrainAsked struct {
		Caller
		api.DrainRequest
	}
	// ResumeAsked ends a pause, and a drain that AWS has not ordered.
	ResumeAsked struct{ Caller }
	// ClientLeft says that a client's connection has ended.
	ClientLeft struct{ Client Client }
)

// A Client is one request, and then its connection if it holds a job.
type Client uint64

// A Caller is who makes a request.
type Caller struct {
	Client Client
	UID    uint32
}

// What becomes of actions.
type (
	// CallAnswered reports a Call. Its Op says which result is set.
	CallAnswered struct {
		Op         Op
		Err        error
		Membership hooks.Membership
		Group      hooks.Group
		Hook       hooks.Hook
	}
	// MessageReturned reports a ReleaseMessage with Return.
	MessageReturned struct {
		Job string
		Err error
	}
	// Looked reports a Look. With an error there is no answer.
	Looked struct {
		Probe
		Answer bool
		Err    error
	}
	// ProcessExited reports a WatchProcess.
	ProcessExited struct{ Process proc.ID }
	// Fault says that something is failing or, with a nil Err, that it works.
	Fault struct {
		Code string
		Err  error
	}
)

// What tasks say, through their drain.Host.
type (
	// TaskReturned reports a StartTask. Exited is Quiet's result.
	TaskReturned struct {
		drain.Task
		Exited bool
		Err    error
	}
	// TaskPanicked fails a task that has yet to return.
	TaskPanicked struct {
		drain.Task
		Err error
	}
	// TaskSaved replaces a step's record; nil removes it.
	TaskSaved struct {
		drain.Task
		Record json.RawMessage
	}
	// TaskDescribed sets a step's line in the report.
	TaskDescribed struct {
		drain.Task
		Detail string
	}
	// TaskExtended moves a default timeout.
	TaskExtended struct {
		drain.Task
		Until time.Time
	}
	// WorkloadStopped names a unit, or else a process, that a step has seen end.
	WorkloadStopped struct {
		Unit string
		PID  int
	}
	// TaskTroubled has a step's problem, or nil once that is over.
	TaskTroubled struct {
		drain.Task
		Err error
	}
)
