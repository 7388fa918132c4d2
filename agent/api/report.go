package api

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// A Report is the story of one drain, so far. Its JSON is a public format.
type Report struct {
	ID           string `json:"id"`
	InstanceID   string `json:"instance_id"`
	Group        string `json:"group,omitempty"`
	Zone         string `json:"zone,omitempty"`
	InstanceType string `json:"instance_type,omitempty"`
	// Reason is that of the notice which set the deadline, or else of the first.
	Reason   Reason        `json:"reason"`
	Notices  []Notice      `json:"notices"`
	Started  time.Time     `json:"started"`
	Deadline time.Time     `json:"deadline,omitzero"`
	Ended    time.Time     `json:"ended,omitzero"`
	Phases   []PhaseReport `json:"phases"` // those that have begun
	Steps    []StepReport  `json:"steps"`
	Jobs     JobsReport    `json:"jobs"`
	// CalledOff is set if the instance returned to service before the drain ended.
	CalledOff     bool      `json:"called_off,omitempty"`
	HookCompleted time.Time `json:"hook_completed,omitzero"`
}

// A Notice says that the instance may or will go.
type Notice struct {
	Reason   Reason    `json:"reason"`
	Seen     time.Time `json:"seen"`
	Deadline time.Time `json:"deadline,omitzero"`
	// Lapsed is when the notice stopped being a reason to drain.
	Lapsed time.Time `json:"lapsed,omitzero"`
}

// A PhaseReport says when a phase ran.
type PhaseReport struct {
	Phase   Phase     `json:"phase"`
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended,omitzero"`
}

// A StepStatus says how far a step has come.
type StepStatus string

// The statuses. All but the first two are final.
const (
	StepPending StepStatus = "pending"
	StepRunning StepStatus = "running"
	StepDone    StepStatus = "done"
	StepFailed  StepStatus = "failed"
	StepCutOff  StepStatus = "cut_off" // it ran out of time
	StepSkipped StepStatus = "skipped" // it was not needed; Detail says why
)

// Final reports whether the step is over.
func (s StepStatus) Final() bool { return s != StepPending && s != StepRunning }

// A StepReport says what one step did.
type StepReport struct {
	Name   string     `json:"name"`
	Type   string     `json:"type"`
	Phase  Phase      `json:"phase"`
	Status StepStatus `json:"status"`
	// Prepared is when an early step began to work ahead of its turn.
	Prepared time.Time `json:"prepared,omitzero"`
	Started  time.Time `json:"started,omitzero"`
	Ended    time.Time `json:"ended,omitzero"`
	Detail   string    `json:"detail,omitempty"`
	Error    string    `json:"error,omitempty"`
}

// A JobsReport says what became of the jobs that ran during a drain.
type JobsReport struct {
	Finished     int       `json:"finished"`
	Failed       int       `json:"failed,omitempty"`
	HandedBack   int       `json:"handed_back,omitempty"`
	Disconnected int       `json:"disconnected,omitempty"`
	Expired      int       `json:"expired,omitempty"`
	CutOff       []string  `json:"cut_off,omitempty"` // ids
	LastEnded    time.Time `json:"last_ended,omitzero"`
	// MessagesReturned counts the SQS messages that the daemon or a consumer returned to their queue.
	MessagesReturned int `json:"messages_returned,omitempty"`
}

// Clone returns a copy that the running drain will not change.
func (r Report) Clone() Report {
	r.Notices, r.Phases, r.Steps = slices.Clone(r.Notices), slices.Clone(r.Phases), slices.Clone(r.Steps)
	r.Jobs.CutOff = slices.Clone(r.Jobs.CutOff)
	return r
}

// StepsWith returns the names of the steps that have one of these statuses.
func (r Report) StepsWith(statuses ...StepStatus) (names []string) {
	for _, step := range r.Steps {
		if slices.Contains(statuses, step.Status) {
			names = append(names, step.Name)
		}
	}
	return names
}

// Stopped counts a job as cut off from the moment that it is told to stop.
func (r *JobsReport) Stopped(id string) {
	if i, listed := slices.BinarySearch(r.CutOff, id); !listed {
		r.CutOff = slices.Insert(r.CutOff, i, id)
	}
}

// Count adds a job that has ended.
func (r *JobsReport) Count(id string, outcome Outcome, now time.Time) {
	switch r.LastEnded = now; outcome {
	case JobFinished:
		r.Finished++
	case JobFailed:
		r.Failed++
	case JobLetGo:
		r.Disconnected++
	case JobExpired:
		r.Expired++
	case JobHandedBack:
		r.HandedBack++
		if i, listed := slices.BinarySearch(r.CutOff, id); listed {
			r.CutOff = slices.Delete(r.CutOff, i, i+1)
		}
	default:
		r.Stopped(id)
	}
}

// String words the counts, as in "2 finished, 1 handed back, 0 cut off".
func (r JobsReport) String() string {
	counts := []string{fmt.Sprint(r.Finished, " finished")}
	addIfAny := func(n int, outcome string) {
		if n > 0 {
			counts = append(counts, fmt.Sprint(n, " ", outcome))
		}
	}
	addIfAny(r.Failed, "failed")
	addIfAny(r.HandedBack, "handed back")
	addIfAny(r.Disconnected, "disconnected")
	addIfAny(r.Expired, "expired")
	return strings.Join(append(counts, fmt.Sprint(len(r.CutOff), " cut off")), ", ")
}

// Total counts the jobs, whatever became of them.
func (r JobsReport) Total() int {
	return r.Finished + r.Failed + r.HandedBack + r.Disconnected + r.Expired + len(r.CutOff)
}
