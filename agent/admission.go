package agent

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/when"
)

// An admission is a request for a job that has not been answered yet.
type admission struct {
	JobAsked
	asked time.Time
}

func (e JobAsked) apply(m *Machine) {
	a := admission{e, m.now()}
	_, renewal := m.jobs.byID[a.ID]
	refusal := m.validate(a)
	if refusal == nil && !renewal {
		refusal = m.notTaking(a)
	}
	switch {
	case refusal != nil:
		m.refuse(a, refusal)
	case renewal:
		m.grant(a)
	case len(m.jobs.byID)+m.waitingJobs.len()+m.waitingConsumers.len() >= api.MaxJobs:
		m.refuse(a, api.Errorf(api.CodeTooManyJobs, "this instance already has %d jobs, the most that it takes", api.MaxJobs))
	case a.Consumer:
		m.waitingConsumers.add(a)
	default:
		m.waitingJobs.add(a)
		if a.SQS != nil {
			m.do(KeepMessage{*a.SQS})
		}
	}
}

func (m *Machine) validate(a admission) *api.Error {
	ttl := time.Duration(a.TTL)
	switch {
	case a.ID == "" || len(a.ID) > api.MaxJobID || !utf8.ValidString(a.ID) || strings.ContainsFunc(a.ID, unicode.IsControl):
		return api.Errorf(api.CodeInvalid, "a job's id is 1 to %d bytes of text without control characters", api.MaxJobID)
	case a.Hold == (ttl != 0):
		return api.Errorf(api.CodeInvalid, `give either a "ttl", such as "6h", or "hold": true`)
	case ttl < 0 || ttl > api.MaxTTL:
		return api.Errorf(api.CodeInvalid, "the ttl must be above zero and %.0fh at most; renew the job to go on longer", api.MaxTTL.Hours())
	case a.Grace < 0 || time.Duration(a.Grace) > api.MaxTTL || (a.Grace > 0 && !a.Hold):
		return api.Errorf(api.CodeInvalid, `"grace" is for a "hold", and from 0s to %.0fh`, api.MaxTTL.Hours())
	case a.PID < 0 || (a.PID > 0 && a.Hold):
		return api.Errorf(api.CodeInvalid, `"pid" is a process's id, for a job with a "ttl"`)
	case a.Problem != "" && !a.Consumer:
		return api.Errorf(api.CodeInvalid, `"problem" is for a consumer`)
	case a.Consumer && (!a.Hold || a.SQS != nil):
		return api.Errorf(api.CodeInvalid, `a consumer is a "hold" without a message`)
	case a.SQS == nil:
		return nil
	case a.SQS.ReceiptHandle == "":
		return api.Errorf(api.CodeInvalid, `"sqs" needs a "receipt_handle"`)
	case !m.namesQueue(a.SQS.QueueURL):
		return api.Errorf(api.CodeInvalid, "no sqs step in the daemon's config names the queue %q; add one with that queue_url", a.SQS.QueueURL)
	}
	return nil
}

func (m *Machine) namesQueue(url string) bool {
	return slices.ContainsFunc(m.cfg.Steps, func(spec drain.Spec) bool {
		step, ok := spec.Step.(drain.QueueKeeper)
		return ok && step.Queue() == url
	})
}

// notTaking returns the refusal for a new job that the state does not allow.
func (m *Machine) notTaking(a admission) *api.Error {
	state, d := m.State(), m.state.Drain
	if state == api.Serving || (a.Assigned && !m.jobsStopped()) {
		return nil
	}
	why := string(state)
	switch {
	case d != nil:
		why += fmt.Sprintf(" (%s)", d.Reason)
	case state == api.Paused:
		why += " (rebalance)"
	default:
		why += " in a warm pool"
	}
	return &api.Error{Code: api.CodeNotTaking, State: state, Message: "not taking jobs: the instance is " + why}
}

// wouldRefuse reports whether a message received now would probably not become a job.
func (m *Machine) wouldRefuse() bool {
	failing := !m.protection.confirmed() && (m.protection.failure != nil || m.cannotProtect() != nil)
	return m.State() != api.Serving || (failing && m.needsProtection() && m.cfg.Protection.OnFailure == config.Refuse)
}

// fitToReceive reports whether enough is known to let a consumer begin.
func (m *Machine) fitToReceive() bool {
	inService := m.state.Instance.Group != "" && m.place() != api.PlaceLaunching && !m.awaitingECSCheck()
	return !m.wouldRefuse() && (inService || m.cfg.Protection.OnFailure == config.Proceed)
}

// admit answers the requests that need wait no longer.
func (m *Machine) admit() {
	// While serving, all wait for the same thing and the first has waited longest,
	// so ten thousand cost no more than one.
	all := m.State() != api.Serving
	m.waitingJobs.serve(all, m.answer)
	m.waitingConsumers.serve(all, m.answer)
}

// awaited reports whether a client waits for an answer.
func (m *Machine) awaited() bool { return m.waitingJobs.len()+m.waitingConsumers.len() > 0 }

// withdraw forgets the request of a client that has left.
func (m *Machine) withdraw(client Client) {
	m.waitingConsumers.remove(client)
	if a, found := m.waitingJobs.remove(client); found {
		m.releaseMessageOf(a)
	}
}

// answer grants or refuses a request, and reports false if it must go on waiting.
func (m *Machine) answer(a admission) bool {
	if refusal := m.notTaking(a); refusal != nil {
		m.turnAway(a, refusal)
		return true
	}
	cause := m.cannotProtect()
	protected := m.protection.confirmed() && cause == nil && !m.awaitingECSCheck()
	if !m.needsProtection() || protected || (a.Consumer && m.fitToReceive()) {
		m.grant(a)
		return true
	}
	switch {
	case errors.Is(cause, errECS):
		m.problem(problemProtection, cause)
	case cause != nil:
	case m.goesSoon():
		cause = errors.New("the instance is about to go")
	case m.reached(m.waitLimit(a)):
		cause = m.whyUnprotected()
	default:
		return false
	}
	if a.Assigned || m.cfg.Protection.OnFailure == config.Proceed {
		m.grant(a)
	} else {
		m.protection.idleSince = m.now() // its client will ask again, so a flag that comes late should linger
		m.turnAway(a, api.Errorf(api.CodeUnprotected, "scale-in protection is not confirmed: %v", cause))
	}
	return true
}

// waitLimit returns until when a request waits. The time in which a new instance is
// not listed in any group does not count: it takes that long to be sure.
func (m *Machine) waitLimit(a admission) time.Time {
	limit := a.asked.Add(m.cfg.Protection.Timeout)
	if unlisted := m.whereabouts.unlistedAt; !unlisted.IsZero() {
		limit = when.Latest(limit, unlisted.Add(max(m.cfg.Protection.Timeout, 2*whileAwaited.Limit)))
	}
	return limit
}

// turnAway refuses a request that has waited. Its message stays its client's.
func (m *Machine) turnAway(a admission, refusal *api.Error) {
	m.releaseMessageOf(a)
	m.refuse(a, refusal)
}

func (m *Machine) releaseMessageOf(a admission) {
	if a.SQS != nil {
		m.do(ReleaseMessage{Job: a.ID, Message: *a.SQS})
	}
}

func (m *Machine) refuse(a admission, refusal *api.Error) {
	m.do(Answer{Client: a.Client, Refusal: refusal})
	// An idle consumer asks every second, and a malformed id is not fit to log.
	if !a.Consumer && refusal.Code != api.CodeInvalid {
		m.publish(api.Event{Type: api.EventJobRefused, Job: a.ID, Message: refusal.Message})
	}
}
