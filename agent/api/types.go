// Package api is the daemon's local API, HTTP and JSON on a Unix socket: its
// types, which are a public format, and a client.
package api

import (
	"fmt"
	"time"
)

// DefaultSocket is where the daemon listens unless told otherwise.
const DefaultSocket = "/run/lastcall/lastcall.sock"

// Limits. A request past one is refused at once.
const (
	MaxTTL         = 48 * time.Hour
	MaxJobs        = 10_000
	MaxJobID       = 256 // bytes
	MaxRequestBody = 16 << 10
)

// A State says whether the instance takes work.
type State string

// The states.
const (
	Waiting  State = "waiting" // in a warm pool
	Serving  State = "serving"
	Paused   State = "paused" // no new jobs, traffic still served
	Draining State = "draining"
	Drained  State = "drained"
)

// States lists every state.
var States = []State{Waiting, Serving, Paused, Draining, Drained}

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

// A Place says where the instance is in its Auto Scaling group.
type Place string

// The places.
const (
	PlaceUnknown   Place = "unknown"
	PlaceOutside   Place = "outside" // it is in no group
	PlaceLaunching Place = "launching"
	PlaceInService Place = "in_service"
	PlaceStandby   Place = "standby"
	PlacePooled    Place = "pooled" // in a warm pool
	PlaceLeaving   Place = "leaving"
)

// A JobRequest is the body of PUT /v1/jobs/{id}. It has a TTL or a hold.
type JobRequest struct {
	TTL Duration `json:"ttl,omitzero"`
	// Hold makes the job last as long as the connection. The reply streams its
	// events, starting with "granted".
	Hold bool `json:"hold,omitempty"`
	// Assigned marks work that this instance already has. It is granted until the
	// stop phase begins, protected or not.
	Assigned bool `json:"assigned,omitempty"`
	// Consumer marks a hold for receiving work and not for doing it. It keeps no
	// protection, a drain waits for it, and it gets "stop_receiving" when the
	// instance stops serving or protection is failing.
	Consumer bool     `json:"consumer,omitempty"`
	SQS      *Message `json:"sqs,omitempty"`
	// Grace is how long the job needs between "stop" and its kill.
	Grace Duration `json:"grace,omitzero"`
	// PID ends a job with a TTL when this process exits.
	PID int `json:"pid,omitempty"`
	// Problem, on a consumer's hold, is shown among the daemon's problems.
	Problem string `json:"problem,omitempty"`
}

// A JobEnd is the body of DELETE /v1/jobs/{id}, which may be left out.
type JobEnd struct {
	// Outcome is "finished", the default, "failed", "handed_back" or "cut_off". A job
	// that was told to stop is cut off, unless it is handed back.
	Outcome Outcome `json:"outcome,omitempty"`
	// MessagesReturned counts the SQS messages that the holder returned to their queue.
	MessagesReturned int `json:"messages_returned,omitempty"`
	// AlsoFinished counts other pieces of work that finished under this job.
	AlsoFinished int `json:"also_finished,omitempty"`
}

// A Message is the SQS message that a job works on.
type Message struct {
	QueueURL      string `json:"queue_url"`
	ReceiptHandle string `json:"receipt_handle"`
}

// A Grant is the reply to a JobRequest, and the first line of a hold's stream.
type Grant struct {
	Type      EventType `json:"type"` // always "granted"
	ID        string    `json:"id"`
	Protected bool      `json:"protected"`
	Renewed   bool      `json:"renewed,omitempty"` // the job already existed
	Expires   time.Time `json:"expires,omitzero"`
}

// A DrainRequest is the body of POST /v1/drain, which replies with the Status.
type DrainRequest struct {
	Reason    Reason   `json:"reason,omitempty"` // "manual", the default, or "shutdown"
	Within    Duration `json:"within,omitzero"`
	Terminate bool     `json:"terminate,omitempty"`
}

// A Summary is the part of the Status whose size is fixed. The read-only port
// serves it at /summary.
type Summary struct {
	State      State  `json:"state"`
	InstanceID string `json:"instance_id,omitempty"`
	Group      string `json:"group,omitempty"`
	Place      Place  `json:"place,omitempty"`
	Protected  bool   `json:"protected"`
	// Starting is set while an instance that takes jobs is not ready for traffic yet.
	Starting bool `json:"starting,omitempty"`
	// JobCount counts jobs that run or wait for protection, and no consumers.
	JobCount int `json:"job_count"`
	// AtRisk is set once a notice, even a rebalance hint, says the instance may go.
	AtRisk   bool      `json:"at_risk,omitempty"`
	Reason   Reason    `json:"reason,omitempty"`
	Deadline time.Time `json:"deadline,omitzero"`
	Phase    Phase     `json:"phase,omitempty"`
}

// Status is the reply to GET /v1/status.
type Status struct {
	Summary
	Jobs      []Job     `json:"jobs"`
	Consumers int       `json:"consumers,omitempty"`
	Problems  []Problem `json:"problems"`
	// Lifecycle is the Auto Scaling lifecycle state, as last heard.
	Lifecycle string `json:"lifecycle,omitempty"`
	// WaitingFor says in words what keeps the drain or a hook open, or the instance from being ready.
	WaitingFor string   `json:"waiting_for,omitempty"`
	CutOff     []string `json:"cut_off,omitempty"`   // ids of jobs that the drain stopped
	Restoring  []string `json:"restoring,omitempty"` // steps still to be undone
}

// A Job is one entry of Status.Jobs.
type Job struct {
	ID       string    `json:"id"`
	UID      uint32    `json:"uid"`
	Started  time.Time `json:"started"`
	Expires  time.Time `json:"expires,omitzero"`
	Held     bool      `json:"held,omitempty"`
	QueueURL string    `json:"queue_url,omitempty"`
	Probe    string    `json:"probe,omitempty"` // the busy probe that it stands for
}

// A Problem is a lasting fault.
type Problem struct {
	Code    string    `json:"code"` // stable, such as "imds" or "protection"
	Message string    `json:"message"`
	Since   time.Time `json:"since"`
}

// A Duration is a time.Duration written as "90s" or "6h".
type Duration time.Duration

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if err != nil {
		return fmt.Errorf("%q is not a duration such as \"90s\" or \"6h\"", text)
	}
	*d = Duration(parsed)
	return nil
}
