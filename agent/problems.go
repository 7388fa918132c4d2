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
	problemTermination = "termination"
)

const (
	// lasting is how long a fault that may pass goes on before it is a problem.
	lasting = 3 * time.Second
	// lostNotice is how long the loss of saved state stays among the problems, and
	// protection is kept for the jobs that may have been in it.
	lostNotice = time.Hour
)

type fault struct {
	api.Problem
	shown bool
	due   time.Time
}

// Fault says that something is failing or, with a nil err, that it works.
func (m *Machine) Fault(code string, err error) {
	m.fault(code, err, err != nil && (code == ProblemState || cloud.Permanent(err)))
}

func (m *Machine) fault(code string, err error, certain bool) {
	i := slices.IndexFunc(m.faults, func(f *fault) bool { return f.Code == code })
	switch {
	case err == nil && i >= 0:
		if f := m.faults[i]; f.shown {
			m.publish(api.Event{Type: api.EventProblemCleared, Problem: &f.Problem, Message: "problem cleared"})
		}
		m.faults = slices.Delete(m.faults, i, i+1)
	case err != nil && i >= 0:
		m.faults[i].Message = err.Error()
	case err != nil:
		f := &fault{Problem: api.Problem{Code: code, Message: err.Error(), Since: m.now()}, due: m.now()}
		if !certain {
			f.due = f.due.Add(lasting)
		}
		m.faults = append(m.faults, f)
	}
}

// advanceProblems announces each fault once, when it has lasted.
func (m *Machine) advanceProblems() {
	if lost := m.jobs.lostAt; !lost.IsZero() && m.reached(lost.Add(lostNotice)) {
		m.Fault(problemStateLost, nil)
	}
	for _, f := range m.faults {
		if !f.shown && m.reached(f.due) {
			f.shown = true
			problem := f.Problem
			m.publish(api.Event{Type: api.EventProblem, Problem: &problem, Message: "problem"})
		}
	}
}
