package api

import (
	"context"
	"fmt"
	"iter"
)

// Follow is Events across restarts of the daemon. Its last item is an error.
func (c *Client) Follow(ctx context.Context) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		var stream *Stream
		open := func() (err error) {
			stream, err = c.Events(ctx)
			return err
		}
		err := Patiently(ctx, open)
		for err == nil {
			var event Event
			if event, err = stream.Next(); err != nil {
				stream.Close()
				awaitRetry(ctx)
				err = Patiently(ctx, open)
			} else if !yield(event, nil) {
				stream.Close()
				return
			}
		}
		yield(Event{}, err)
	}
}

// WaitFor returns once the instance is in a state, or has drained if the state
// is Draining. It waits for the daemon for as long as ctx lasts.
func (c *Client) WaitFor(ctx context.Context, want State) error {
	var away error
	for {
		var state State
		stream, err := c.Events(ctx)
		if err == nil {
			away = nil
			state, err = stream.until(want)
			stream.Close()
		}
		switch {
		case err == nil:
			return nil
		case Away(err):
			away = err
		case ctx.Err() == nil:
			return err
		case state != "":
			return fmt.Errorf("%w: the instance is %s", err, state)
		case away != nil:
			return fmt.Errorf("%w: %w", err, away)
		default:
			return err
		}
		awaitRetry(ctx)
	}
}

// until reads up to the wanted state, and returns the last state it saw.
func (s *Stream) until(want State) (state State, err error) {
	for state != want && (want != Draining || state != Drained) {
		event, err := s.Next()
		if err != nil {
			return state, err
		}
		if event.Type == EventState {
			state = event.State
		}
	}
	return state, nil
}

// PollStatus returns the first status that is done, across restarts of the daemon.
func (c *Client) PollStatus(ctx context.Context, done func(Status) bool) (status Status, err error) {
	for {
		err = Patiently(ctx, func() (err error) {
			status, err = c.Status(ctx)
			return err
		})
		if err != nil || done(status) {
			return status, err
		}
		awaitRetry(ctx)
	}
}
