package loop

import (
	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/internal/newest"
)

// How many events may wait for a reader. The loop never waits for one.
const (
	// A holder gets a handful in all. If it reads none, it loses the oldest, and keeps its job.
	holderBacklog = 16
	// A follower that falls this far behind is cut off, and so knows that it missed some.
	followerBacklog = 4096
)

// A Stream delivers events to one reader.
type Stream struct {
	events chan *api.Event
	leave  func()
}

func newStream(backlog int, leave func()) *Stream {
	return &Stream{make(chan *api.Event, backlog), leave}
}

// Events is closed when the loop ends the stream.
func (s *Stream) Events() <-chan *api.Event { return s.events }

// Close says that the reader has gone. For a hold, that is the end of its holder.
func (s *Stream) Close() { s.leave() }

func (s *Stream) offer(event api.Event) bool {
	select {
	case s.events <- &event:
		return true
	default:
		return false
	}
}

// A client is a request for a job, and then its holder.
type client struct {
	answer chan agent.Answer
	stream *Stream // nil without a hold
}

func (c *client) close() {
	if c.stream != nil {
		close(c.stream.events)
	}
}

func (l *Loop) answer(answer agent.Answer) {
	c := l.clients[answer.Client]
	if c == nil {
		return
	}
	c.answer <- answer
	if answer.Refusal != nil || c.stream == nil {
		l.hangUp(answer.Client)
	}
}

func (l *Loop) tell(tell agent.Tell) {
	if c := l.clients[tell.Client]; c != nil {
		newest.Put(c.stream.events, &tell.Event)
	}
}

func (l *Loop) hangUp(key agent.Client) {
	if c := l.clients[key]; c != nil {
		c.close()
		delete(l.clients, key)
	}
}

func (l *Loop) publish(event api.Event) {
	logEvent(l.opts.Log, event)
	for _, observe := range l.opts.Observers {
		observe(event)
	}
	for follower := range l.followers {
		if !follower.offer(event) {
			l.unfollow(follower)
		}
	}
}

func (l *Loop) unfollow(follower *Stream) {
	if _, following := l.followers[follower]; following {
		close(follower.events)
		delete(l.followers, follower)
	}
}
