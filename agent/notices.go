package agent

import (
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
)

const (
	// SpotReprieve is how long after a Spot deadline the instance is taken to stay.
	SpotReprieve = 5 * time.Minute
	// longestShutdown ends a drain before systemd, which forces a power-off after half an hour.
	longestShutdown = 28 * time.Minute
)

func (e SpotRead) apply(m *Machine) {
	switch {
	case !m.identified():
	case e.Reason != "":
		m.notify(e.Reason, e.Deadline)
	default:
		// Hibernation follows its notice at once, so it is over. A notice with a deadline
		// stands until that is well past.
		m.lapse(drain.Hibernate)
	}
}

func (e DrainAsked) apply(m *Machine) {
	m.do(Answer{Client: e.Client, Refusal: m.startDrain(e.DrainRequest)})
}

func (m *Machine) startDrain(request api.DrainRequest) *api.Error {
	var deadline time.Time
	switch within := time.Duration(request.Within); {
	case within < 0:
		return api.Errorf(api.CodeInvalid, `"within" must not be negative`)
	case !m.identified():
		return api.Errorf(api.CodeConflict, "cannot drain yet: IMDS has not said which instance this is")
	case request.Reason == drain.Shutdown:
		m.notify(drain.Shutdown, m.now().Add(min(m.cfg.Drain.Budget, longestShutdown)))
		return nil
	case request.Reason != "" && request.Reason != drain.Manual:
		return api.Errorf(api.CodeInvalid, `"reason" is "manual" or "shutdown"; the others come only from AWS`)
	case within > 0:
		deadline = m.now().Add(within)
	}
	m.notify(drain.Manual, deadline)
	if request.Terminate {
		m.wantTermination()
	}
	return nil
}

func (e ResumeAsked) apply(m *Machine) { m.do(Answer{Client: e.Client, Refusal: m.withdrawNotices()}) }

func (m *Machine) withdrawNotices() *api.Error {
	for _, reason := range []drain.Reason{drain.Spot, drain.Lifecycle} {
		if m.standing(reason) != nil {
			return api.Errorf(api.CodeConflict, "cannot resume: a %s notice stands, and AWS is taking this instance", reason)
		}
	}
	if t := m.state.Termination; t != nil && (t.Accepted || m.termination.busy) {
		return api.Errorf(api.CodeConflict, "cannot resume: this instance has asked to be terminated")
	}
	for _, reason := range drain.Reasons {
		m.lapse(reason)
	}
	m.retireMaintenance()
	m.endHintAction()
	m.fault(problemTermination, nil)
	return nil
}

// advanceNotices lets go of the notices that time has overtaken.
func (m *Machine) advanceNotices() {
	m.advanceMaintenance()
	// A soft reboot is a shutdown that no new boot follows.
	for _, reason := range []drain.Reason{drain.Spot, drain.Shutdown} {
		if notice := m.standing(reason); notice != nil && m.reached(notice.Deadline.Add(SpotReprieve)) {
			m.lapse(reason)
		}
	}
	if notice := m.standing(drain.Hibernate); notice != nil && m.reached(notice.Seen.Add(SpotReprieve)) {
		m.lapse(drain.Hibernate)
	}
}

// standing returns the notice with this reason, or nil if none stands.
func (m *Machine) standing(reason drain.Reason) *api.Notice {
	if m.state.Drain == nil {
		return nil
	}
	return m.state.Drain.Standing(reason)
}

func (m *Machine) lapse(reason drain.Reason) {
	if m.state.Drain != nil {
		m.state.Drain.Lapse(reason, m.now())
	}
}

// goesSoon reports whether the instance goes soon, whatever anyone does.
func (m *Machine) goesSoon() bool {
	return m.standing(drain.Spot) != nil || m.standing(drain.Shutdown) != nil
}
