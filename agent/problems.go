package agent

import (
	"slices"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud"
)

// The codes of problems, which are a public format.
const (
	ProblemIMDS        = "imds"
	ProblemCredentials = "credentials"
	ProblemState       = "state"
	ProblemCloudWatch  = "cloudwatch"
	ProblemListen      = "listen"
	problemStateLost   = "state_lost"
	problemGroup       = "group"
	problemNoHook      = "hook_missing"
	problemHook        = "hook"
	problemProtection  = "protection"
	problemRestore     = "restore"
	problemProbe       = "probe"
	problemConsumer    = "consumer"
	problemLaunchHook  = "launch_hook"
	problemStep        = "step"
	problemTermination = "termination"
)

const (
	// faultGrace is how long a fault that may pass by itself lasts before it shows as a problem.
	faultGrace = 3 * time.Second
	// pastProblemTime is how long a past failure, such as the loss of saved state, stays among
	// the problems. Protection is kept as long for the jobs that may have been in that state.
	pastProblemTime = time.Hour
)

type fault struct {
	api.Problem
	due   time.Time // when it becomes a problem; zero once it has
	until time.Time // when it clears by itself, if ever
}

func (e Fault) apply(m *Machine) {
	if e.Code == ProblemState {
		m.problem(e.Code, e.Err)
	} else {
		m.fault(e.Code, e.Err)
	}
}

// fault says that something is failing or, with a nil err, that it works. It becomes a
// problem if it lasts, or cannot pass by itself.
func (m *Machine) fault(code string, err error) {
	if err != nil && cloud.Permanent(err) {
		m.problem(code, err)
	} else {
		m.noteFault(code, err, faultGrace)
	}
}

// problem is like fault, but shows the problem at once.
func (m *Machine) problem(code string, err error) { m.noteFault(code, err, 0) }

// passingProblem shows a failure that is over. Nothing would clear it, so it expires.
func (m *Machine) passingProblem(code string, err error) {
	m.noteFault(code, err, 0).until = m.now().Add(pastProblemTime)
}

func (m *Machine) noteFault(code string, err error, patience time.Duration) *fault {
	i := slices.IndexFunc(m.faults, func(f *fault) bool { return f.Code == code })
	switch {
	case err == nil && i >= 0:
		if f := m.faults[i]; f.due.IsZero() {
			m.publish(api.Event{Type: api.EventProblemCleared, Problem: &f.Problem, Message: "problem cleared"})
		}
		m.faults = slices.Delete(m.faults, i, i+1)
	case err != nil && i >= 0:
		m.faults[i].Message = err.Error()
		return m.faults[i]
	case err != nil:
		m.faults = append(m.faults, &fault{Problem: api.Problem{Code: code, Message: err.Error(), Since: m.now()}, due: m.now().Add(patience)})
		return m.faults[len(m.faults)-1]
	}
	return nil
}

// advanceProblems announces each fault once, when it has lasted.
func (m *Machine) advanceProblems() {
	m.problem(problemConsumer, m.consumerProblem())
	for _, f := range slices.Clone(m.faults) {
		if m.reached(f.until) {
			m.fault(f.Code, nil)
		} else if m.reached(f.due) {
			f.due = time.Time{}
			m.publish(api.Event{Type: api.EventProblem, Problem: new(f.Problem), Message: "problem"})
		}
	}
}
