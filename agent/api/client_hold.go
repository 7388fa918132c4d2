package api

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Hold starts a job, or attaches to it, and returns its events. The hold lasts
// until the stream is closed, ctx ends, or this client ends the job.
//
// Once granted, it outlives restarts of the daemon, whether or not anyone reads
// the stream. After a restart, events may come again. A job that the daemon will
// not take back gets a stop without a deadline.
func (c *Client) Hold(ctx context.Context, id string, request JobRequest) (Grant, *Stream, error) {
	grant, stream, err := Hold(ctx, c, id, request)
	if err == nil {
		c.holds.add(id, stream)
	}
	return grant, stream, err
}

// A Daemon is what a hold needs of a [Client]. A simulation has its own.
type Daemon interface {
	PutJob(ctx context.Context, id string, request JobRequest) (Grant, *Stream, error)
	Status(ctx context.Context) (Status, error)
}

// Hold is [Client.Hold] for any Daemon. Call [Stream.StopReconnecting] before ending the job.
func Hold(ctx context.Context, daemon Daemon, id string, request JobRequest) (Grant, *Stream, error) {
	request.Hold = true
	ctx, release := context.WithCancel(ctx)
	grant, connection, err := daemon.PutJob(ctx, id, request)
	if err != nil {
		release()
		return grant, nil, err
	}
	// The work is under way now, so a daemon that has forgotten it must still take it.
	request.Assigned = !request.Consumer
	h := &hold{ctx: ctx, daemon: daemon, id: id, request: request, events: make(chan Event, holdBacklog)}
	go h.keep(connection)
	return grant, &Stream{next: h.next, close: release, hold: h}, nil
}

// Attached reports whether the daemon has the hold at this moment.
func (s *Stream) Attached() bool { return s.hold != nil && !s.hold.detached.Load() }

// StopReconnecting keeps a hold from starting its job again, when the daemon hangs
// up because the job has ended. [Client.EndJob] calls it.
func (s *Stream) StopReconnecting() {
	if s.hold != nil {
		s.hold.ending.Store(true)
	}
}

// OnOutage has a hold call report with the cause once the daemon has been away for
// [Patience], and with nil when it is back. An ordinary restart is not reported.
func (s *Stream) OnOutage(report func(error)) {
	if s.hold != nil {
		s.hold.report.Store(&report)
	}
}

// holdBacklog is how many events wait for a reader. After that the oldest are dropped.
const holdBacklog = 16

type hold struct {
	ctx              context.Context
	daemon           Daemon
	id               string
	request          JobRequest
	events           chan Event
	err              error // why events was closed
	detached, ending atomic.Bool
	report           atomic.Pointer[func(error)]
}

func (h *hold) next() (Event, error) {
	if event, open := <-h.events; open {
		return event, nil
	}
	return Event{}, h.err
}

// keep delivers the events of one connection after another.
func (h *hold) keep(connection *Stream) {
	defer close(h.events)
	for connection != nil {
		h.detached.Store(false)
		var event Event
		for event, h.err = connection.Next(); h.err == nil; event, h.err = connection.Next() {
			h.deliver(event)
		}
		h.detached.Store(true)
		connection.Close()
		connection = h.reconnect()
	}
}

func (h *hold) deliver(event Event) {
	if len(h.events) == holdBacklog {
		select {
		case <-h.events:
		default:
		}
	}
	h.events <- event
}

// reconnect takes the hold again. It returns nil if the job is over.
func (h *hold) reconnect() *Stream {
	lost, reported := time.Now(), false
	for ; !h.ending.Load() && h.ctx.Err() == nil; awaitRetry(h.ctx) {
		_, connection, err := h.daemon.PutJob(h.ctx, h.id, h.request)
		if Refused(err, CodeNotTaking) {
			status, _ := h.daemon.Status(h.ctx)
			h.deliver(Event{Type: EventStop, Time: time.Now(), Reason: status.Reason, Message: err.Error()})
			return nil
		}
		if report := h.report.Load(); report != nil && reported != (err != nil) && time.Since(lost) > Patience {
			reported = !reported
			(*report)(err)
		}
		if err == nil {
			return connection
		}
	}
	if h.ctx.Err() != nil {
		h.err = context.Cause(h.ctx)
	}
	return nil
}

// holds are a client's open holds, by job.
type holds struct {
	mu   sync.Mutex
	byID map[string][]*Stream
}

func (hs *holds) add(id string, stream *Stream) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.byID == nil {
		hs.byID = map[string][]*Stream{}
	}
	hs.byID[id] = append(hs.byID[id], stream)
	context.AfterFunc(stream.hold.ctx, func() {
		hs.mu.Lock()
		defer hs.mu.Unlock()
		if hs.byID[id] = slices.DeleteFunc(hs.byID[id], func(s *Stream) bool { return s == stream }); len(hs.byID[id]) == 0 {
			delete(hs.byID, id)
		}
	})
}

// ending is for a job that is about to be ended. One that has several holders goes on.
func (hs *holds) ending(id string) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	open := slices.DeleteFunc(slices.Clone(hs.byID[id]), func(s *Stream) bool { return s.hold.ctx.Err() != nil })
	if len(open) == 1 {
		open[0].StopReconnecting()
	}
}
