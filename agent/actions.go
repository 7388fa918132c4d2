package agent

import (
	"encoding/json"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
)

// An Action is something that the machine has decided. Where one names an event,
// that event must follow exactly once.
type Action interface{ action() }

// A Client is one request for a job, and then its connection if it holds the job.
type Client uint64

// Save stores a change. State points into the machine: encode it before the next Step.
type Save struct {
	Reset bool   // forget all that was saved before
	State *State // nil if it is unchanged
	Jobs  []JobChange
}

// A JobChange is a job that started or was renewed or, with a nil Job, that ended.
type JobChange struct {
	ID  string
	Job *Job
}

// Connect says that the instance is known, before any action that needs AWS.
type Connect struct{ Instance cloud.Instance }

// Publish passes an event to the log and to everyone who follows.
type Publish struct{ Event api.Event }

// Warn logs advice that is not a lasting fault.
type Warn struct{ Message string }

// Answer replies to StartJob with the grant, or else the refusal.
type Answer struct {
	Client  Client
	Grant   api.Grant
	Refusal *api.Error
}

// Tell sends a job's holder an event.
type Tell struct {
	Client Client
	Event  api.Event
}

// HangUp ends the stream of a holder whose job is over.
type HangUp struct{ Client Client }

// Call makes one attempt at an Auto Scaling call. Each Op names its event.
type Call struct {
	Op    Op
	Group string
}

// An Op is one of the calls in package hooks.
type Op int

// The calls, and the events that report them.
const (
	ReadMembership Op = iota // MembershipRead
	ReadGroup                // GroupRead
	ReadHook                 // HookRead
	TakeCensus               // CensusTaken
	Protect                  // ProtectionAnswered
	Unprotect                // ProtectionAnswered
	Heartbeat                // HeartbeatAnswered
	Complete                 // CompletionAnswered
	Terminate                // TerminationAnswered
)

// KeepMessage keeps a message invisible until it is released. A repeat changes nothing.
type KeepMessage struct{ Message api.Message }

// ReleaseMessage stops keeping a message. With Return it also goes back to its
// queue, and MessageReturned follows.
type ReleaseMessage struct {
	Job     string
	Message api.Message
	Return  bool
}

// OrderStep passes on one of the drain's orders for a step. StepReturned follows
// a Launch, and the other fields are for that.
type OrderStep struct {
	drain.Order
	DrainID  string
	Reason   drain.Reason
	Instance cloud.Instance
	Saved    json.RawMessage
}

// CallOff ends every running step and restore with drain.ErrCalledOff.
type CallOff struct{}

// Restore makes one attempt to undo a change. Restored follows.
type Restore struct {
	Change   Change
	Instance cloud.Instance
}

func (Save) action()           {}
func (Connect) action()        {}
func (Publish) action()        {}
func (Warn) action()           {}
func (Answer) action()         {}
func (Tell) action()           {}
func (HangUp) action()         {}
func (Call) action()           {}
func (KeepMessage) action()    {}
func (ReleaseMessage) action() {}
func (OrderStep) action()      {}
func (CallOff) action()        {}
func (Restore) action()        {}
