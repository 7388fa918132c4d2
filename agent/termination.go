package agent

import (
	"cmp"
	"fmt"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/when"
)

// terminationPatience is how long a drained instance tries to be terminated before
// it goes back to work, which is better than idling on the bill.
const terminationPatience = 5 * time.Minute

var terminationBackoff = when.Backoff{First: time.Second, Limit: 30 * time.Second}

func (m *Machine) wantTermination() {
	if m.state.Termination == nil {
		m.state.Termination = new(Termination)
		m.termination.misses = 0
	}
}

// advanceTermination has a drained instance replaced, if that was asked for and
// AWS is not already at it.
func (m *Machine) advanceTermination() {
	wanted := m.state.Termination
	if wanted != nil && m.state.Target.Terminal() {
		m.fault(problemTermination, nil)
		return
	}
	if wanted == nil || wanted.Accepted || !m.finished() || m.leaving() || m.termination.busy {
		return
	}
	wanted.FirstTried = cmp.Or(wanted.FirstTried, m.now())
	// Which API to use depends on the group, and not knowing is not being outside one.
	known := m.state.Instance.Group != "" || m.place() == api.PlaceOutside
	switch {
	case m.reached(wanted.FirstTried.Add(terminationPatience)):
		cause := cmp.Or(m.termination.err, m.whyUnprotected())
		m.passingProblem(problemTermination, fmt.Errorf("the instance could not be terminated, and returns to service: %w", cause))
		m.state.Termination = nil
		m.lapse(drain.Manual)
		m.lapse(drain.Rebalance)
	case known && m.due(&m.termination, terminationBackoff):
		m.send(&m.termination, Terminate)
	}
}

func (m *Machine) terminationAnswered(err error) {
	m.answered(&m.termination, err, true)
	m.fault(problemTermination, err)
	if err != nil {
		m.whereabouts.raise(mayHaveMoved) // it may have worked, or the group may have changed
	} else if wanted := m.state.Termination; wanted != nil {
		wanted.Accepted = true
	}
}
