package loop

import (
	"context"

	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/agent/api"
)

// Settled is closed once IMDS has been asked, so that the state is no mere guess.
func (l *Loop) Settled() <-chan struct{} { return l.settled }

// Summary returns at once, without asking the loop.
func (l *Loop) Summary() api.Summary { return *l.summary.Load() }

// Ping returns once the loop has taken a turn.
func (l *Loop) Ping() error { return l.apply(nil, nil) }

// Fault reports that something beside the loop is failing or, with nil, that it works.
func (l *Loop) Fault(code string, err error) {
	l.post(func(m *agent.Machine) { m.Fault(code, err) })
}

// Status describes the instance.
func (l *Loop) Status() (api.Status, error) {
	return l.change(func(*agent.Machine) *api.Error { return nil })
}

// Overview is the Status without its lists of jobs.
func (l *Loop) Overview() (status api.Status, err error) {
	err = l.apply(nil, func(m *agent.Machine) { status = m.Overview() })
	return status, err
}

// Drain starts a manual or shutdown drain.
func (l *Loop) Drain(request api.DrainRequest) (api.Status, error) {
	return l.change(func(m *agent.Machine) *api.Error { return m.RequestDrain(request) })
}

// Resume undoes a drain that AWS has not ordered, and a pause.
func (l *Loop) Resume() (api.Status, error) { return l.change((*agent.Machine).Resume) }

func (l *Loop) change(request func(*agent.Machine) *api.Error) (status api.Status, err error) {
	err = l.ask(request, func(m *agent.Machine) { status = m.Status() })
	return status, err
}

func (l *Loop) ask(request func(*agent.Machine) *api.Error, look func(*agent.Machine)) error {
	var refusal *api.Error
	if err := l.apply(func(m *agent.Machine) { refusal = request(m) }, look); err != nil || refusal == nil {
		return err
	}
	return refusal
}

// Report returns the report of the drain that is under way, or else of the last.
func (l *Loop) Report() (report api.Report, err error) {
	found := false
	if err = l.apply(nil, func(m *agent.Machine) { report, found = m.Report() }); err == nil && !found {
		err = api.Errorf(api.CodeNotFound, "this instance has had no drain")
	}
	return report, err
}

// StartJob starts or renews a job for the user with this uid, and waits for the
// answer. A hold lasts until its Stream is closed; other requests get a nil one.
func (l *Loop) StartJob(ctx context.Context, uid uint32, id string, request api.JobRequest) (api.Grant, *Stream, error) {
	key, c := agent.Client(l.serial.Add(1)), &client{answer: make(chan agent.Answer, 1)}
	leave := func() {
		l.post(func(m *agent.Machine) {
			l.hangUp(key)
			m.ClientLeft(key)
		})
	}
	if request.Hold {
		c.stream = newStream(holderBacklog, leave)
	}
	if !l.post(func(m *agent.Machine) {
		l.clients[key] = c
		m.StartJob(key, uid, id, request)
	}) {
		return api.Grant{}, nil, ErrStopped
	}
	select {
	case answer := <-c.answer:
		if answer.Refusal != nil {
			return api.Grant{}, nil, answer.Refusal
		}
		return answer.Grant, c.stream, nil
	case <-ctx.Done():
		leave()
		return api.Grant{}, nil, ctx.Err()
	case <-l.stopped:
		return api.Grant{}, nil, ErrStopped
	}
}

// EndJob ends a job for the user with this uid.
func (l *Loop) EndJob(uid uint32, id string) error {
	return l.ask(func(m *agent.Machine) *api.Error { return m.EndJob(uid, id) }, nil)
}

// Follow returns the stream of all events, which starts with the current state if
// that is known.
func (l *Loop) Follow() (*Stream, error) {
	var stream *Stream
	stream = newStream(followerBacklog, func() { l.post(func(*agent.Machine) { l.unfollow(stream) }) })
	return stream, l.apply(nil, func(m *agent.Machine) {
		l.followers[stream] = struct{}{}
		if state, known := m.StateEvent(); known {
			stream.offer(state)
		}
	})
}
