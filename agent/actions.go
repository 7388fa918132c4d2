package agent

import (
	"encoding/json"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/proc"
)

// An Action is something that the machine has decided. Where one names an event,
// that event must follow exactly once.
type Action interface{ action() }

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

// Answer replies to a request. It has a refusal, or for a job the grant.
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

// Call makes one attempt at an Auto Scaling call. CallAnswered follows.
type Call struct {
	Op      Op
	Group   string
	Timeout time.Duration
}

// An Op is one of the calls in package hooks.
type Op int

// The calls.
const (
	ReadMembership Op = iota
	ReadGroup
	ReadHook
	TakeCensus
	Protect
	Unprotect
	Heartbeat
	Complete
	Abandon
	Terminate
	ReadLaunchHook
	CompleteLaunch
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

// StartTask calls a step's method. TaskReturned follows.
type StartTask struct {
	drain.Assignment
	Instance     cloud.Instance
	Saved, Entry json.RawMessage
}

// MoveTask gives a running task another slot.
type MoveTask struct {
	drain.Task
	Slot drain.Slot
}

// StopTask ends a task's context and its Env.Kill: with drain.ErrCalledOff, unless it is out of time.
type StopTask struct {
	drain.Task
	OutOfTime bool
}

// Look asks a probe once. Looked follows.
type Look struct{ Probe }

// WatchProcess has ProcessExited follow when the process exits. A repeat changes nothing.
type WatchProcess struct{ Process proc.ID }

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
func (StartTask) action()      {}
func (MoveTask) action()       {}
func (StopTask) action()       {}
func (Look) action()           {}
func (WatchProcess) action()   {}
