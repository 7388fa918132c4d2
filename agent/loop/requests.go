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
func (l *Loop) Fault(code string, err error) { l.post(agent.Fault{Code: code, Err: err}) }

// Status describes the instance.
func (l *Loop) Status() (status api.Status, err error) {
	err = l.apply(nil, func() { status = l.machine.Status() })
	return status, err
}

// Overview is the Status without its lists of jobs.
func (l *Loop) Overview() (status api.Status, err error) {
	err = l.apply(nil, func() { status = l.machine.Overview() })
	return status, err
}

// Report returns the report of the drain that is under way, or else of the last.
func (l *Loop) Report() (report api.Report, err error) {
	found := false
	if err = l.apply(nil, func() { report, found = l.machine.Report() }); err == nil && !found {
		err = api.Errorf(api.CodeNotFound, "this instance has had no drain")
	}
	return report, err
}

// Drain starts a manual or shutdown drain.
func (l *Loop) Drain(request api.DrainRequest) (api.Status, error) {
	caller := l.newCaller(0)
	return l.change(caller, agent.DrainAsked{Caller: caller, DrainRequest: request})
}

// Resume undoes a drain that AWS has not ordered, and a pause.
func (l *Loop) Resume() (api.Status, error) {
	caller := l.newCaller(0)
	return l.change(caller, agent.ResumeAsked{Caller: caller})
}

func (l *Loop) change(caller agent.Caller, request agent.Event) (api.Status, error) {
	if _, err := l.ask(context.Background(), caller, request, nil); err != nil {
		return api.Status{}, err
	}
	return l.Status()
}

// StartJob starts or renews a job for the user with this uid, and waits for the
// answer. A hold lasts until its Stream is closed; other requests get a nil one,
// and end with their origin.
func (l *Loop) StartJob(ctx context.Context, uid uint32, origin agent.Origin, id string, request api.JobRequest) (api.Grant, *Stream, error) {
	caller := l.newCaller(uid)
	var stream *Stream
	if request.Hold {
		stream = newStream(holderBacklog, func() { l.leave(caller.Client) })
	}
	grant, err := l.ask(ctx, caller, agent.JobAsked{Caller: caller, ID: id, JobRequest: request, Origin: origin}, stream)
	if err != nil {
		return api.Grant{}, nil, err
	}
	return grant, stream, nil
}

// EndJob ends a job for the user with this uid.
func (l *Loop) EndJob(uid uint32, id string, end api.JobEnd) error {
	caller := l.newCaller(uid)
	_, err := l.ask(context.Background(), caller, agent.JobEnded{Caller: caller, ID: id, JobEnd: end}, nil)
	return err
}

func (l *Loop) newCaller(uid uint32) agent.Caller {
	return agent.Caller{Client: agent.Client(l.serial.Add(1)), UID: uid}
}

// ask makes a request and waits for its answer. The stream is for a hold, and otherwise nil.
func (l *Loop) ask(ctx context.Context, caller agent.Caller, request agent.Event, stream *Stream) (api.Grant, error) {
	c := &client{answer: make(chan agent.Answer, 1), stream: stream}
	if !l.deliver(delivery{before: func() { l.clients[caller.Client] = c }, event: request}) {
		return api.Grant{}, ErrStopped
	}
	select {
	case answer := <-c.answer:
		if answer.Refusal != nil {
			return api.Grant{}, answer.Refusal
		}
		return answer.Grant, nil
	case <-ctx.Done():
		l.leave(caller.Client)
		return api.Grant{}, ctx.Err()
	case <-l.stopped:
		return api.Grant{}, ErrStopped
	}
}

func (l *Loop) leave(key agent.Client) {
	l.deliver(delivery{before: func() { l.hangUp(key) }, event: agent.ClientLeft{Client: key}})
}

// Follow returns the stream of all events, which starts with the current state if
// that is known.
func (l *Loop) Follow() (*Stream, error) {
	var stream *Stream
	stream = newStream(followerBacklog, func() { l.deliver(delivery{before: func() { l.unfollow(stream) }}) })
	return stream, l.apply(nil, func() {
		l.followers[stream] = struct{}{}
		if state, known := l.machine.StateEvent(); known {
			stream.offer(state)
		}
	})
}
