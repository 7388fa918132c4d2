package api

import (
	"time"
)

// An EventType says what happened.
type EventType string

// Events on a job's own stream.
const (
	EventGranted EventType = "granted"
	// EventNotice has Reason and Deadline. It is information, and is also on GET
	// /v1/events. It comes once for each reason, and again if the deadline moves.
	EventNotice EventType = "notice"
	// EventStop says that time has run out: end the work now, and kill it by Deadline.
	// The holder may go on saving its result until Until.
	EventStop EventType = "stop"
	// EventStopReceiving tells a consumer to finish its open poll and end its hold.
	EventStopReceiving EventType = "stop_receiving"
)

// Events on GET /v1/events. The first is the current state, once IMDS has answered.
const (
	EventState          EventType = "state"           // State, Reason, Deadline
	EventReady          EventType = "ready"           // all ready probes have been true
	EventPhase          EventType = "phase"           // Phase has begun
	EventStep           EventType = "step"            // Step has started or ended
	EventDrained        EventType = "drained"         // Report
	EventProtection     EventType = "protection"      // Protected
	EventJobStarted     EventType = "job_started"     // Job, Protected
	EventJobEnded       EventType = "job_ended"       // Job, Outcome
	EventJobRefused     EventType = "job_refused"     // Job, Message
	EventMessage        EventType = "message"         // Job's message went back to its queue
	EventHook           EventType = "hook"            // Outcome
	EventRestored       EventType = "restored"        // Step.Name was undone
	EventProblem        EventType = "problem"         // Problem has begun
	EventProblemCleared EventType = "problem_cleared" // Problem is over
)

// An Outcome refines an event's type.
type Outcome string

// Outcomes of a job, and of the hook.
const (
	JobFinished   Outcome = "finished"
	JobFailed     Outcome = "failed"       // it exited non-zero by itself
	JobHandedBack Outcome = "handed_back"  // it left at a notice, for another instance to go on with
	JobLetGo      Outcome = "disconnected" // its holder left without ending it
	JobExpired    Outcome = "expired"
	JobCutOff     Outcome = "cut_off"

	HookOpen      Outcome = "open"
	HookHeartbeat Outcome = "heartbeat"
	HookLaunched  Outcome = "launched" // the launch hook is completed
	HookCompleted Outcome = "completed"
)

// An Event is one line of a stream. Its type says which other fields are set.
type Event struct {
	Type         EventType   `json:"type"`
	Time         time.Time   `json:"time"`
	Message      string      `json:"message,omitempty"` // the event as a sentence
	State        State       `json:"state,omitempty"`
	Reason       Reason      `json:"reason,omitempty"`
	Deadline     time.Time   `json:"deadline,omitzero"`
	Until        time.Time   `json:"until,omitzero"`
	Phase        Phase       `json:"phase,omitempty"`
	Job          string      `json:"job,omitempty"`
	Outcome      Outcome     `json:"outcome,omitempty"`
	AlsoFinished int         `json:"also_finished,omitempty"`
	Protected    *bool       `json:"protected,omitempty"`
	Step         *StepReport `json:"step,omitempty"`
	Problem      *Problem    `json:"problem,omitempty"`
	Report       *Report     `json:"report,omitempty"`
}
