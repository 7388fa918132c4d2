package api

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"
)

// A Client calls the daemon. It makes each call once, on a connection of its
// own; only Hold and the methods that wait go on through a restart. A call fails
// with an [*Error] if the daemon said no, with an [*UnreachableError] if it did
// not answer, or with the context's error.
type Client struct {
	socket    string
	transport *http.Transport
	holds     holds
}

// NewClient returns a client of the daemon at socket. It contacts nothing.
func NewClient(socket string) *Client {
	return &Client{socket: socket, transport: &http.Transport{
		DisableKeepAlives:  true,
		DisableCompression: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}}
}

// StartJob starts or renews a job that has a TTL.
func (c *Client) StartJob(ctx context.Context, id string, request JobRequest) (Grant, error) {
	grant, events, err := c.PutJob(ctx, id, request)
	if err == nil {
		events.Close()
	}
	return grant, err
}

// PutJob sends a job request as it is. A hold made this way ends with its one
// connection, so use [Client.Hold]. The daemon's protection.timeout limits the wait.
func (c *Client) PutJob(ctx context.Context, id string, request JobRequest) (grant Grant, events *Stream, err error) {
	body, err := c.open(ctx, http.MethodPut, jobPath(id), request)
	if err != nil {
		return grant, nil, err
	}
	if err := body.decode(&grant); err != nil {
		body.Close()
		return grant, nil, err
	}
	return grant, body.stream(), nil
}

// EndJob ends a job as finished. An unknown id is no error.
func (c *Client) EndJob(ctx context.Context, id string) error { return c.EndJobAs(ctx, id, JobEnd{}) }

// EndJobAs ends a job, and says how it went.
func (c *Client) EndJobAs(ctx context.Context, id string, how JobEnd) error {
	c.holds.ending(id)
	ctx, cancel := c.promptly(ctx)
	defer cancel()
	body, err := c.open(ctx, http.MethodDelete, jobPath(id), how)
	if err == nil {
		body.Close()
	}
	return err
}

// Status returns the daemon's status.
func (c *Client) Status(ctx context.Context) (Status, error) {
	return call[Status](ctx, c, http.MethodGet, "/v1/status", nil)
}

// Report returns the report of the current or last drain, or CodeNotFound.
func (c *Client) Report(ctx context.Context) (Report, error) {
	return call[Report](ctx, c, http.MethodGet, "/v1/report", nil)
}

// Events follows the daemon's events, starting with its current state.
func (c *Client) Events(ctx context.Context) (*Stream, error) {
	body, err := c.open(ctx, http.MethodGet, "/v1/events", nil)
	if err != nil {
		return nil, err
	}
	return body.stream(), nil
}

// Drain starts a drain, and does not wait for it.
func (c *Client) Drain(ctx context.Context, request DrainRequest) (Status, error) {
	return call[Status](ctx, c, http.MethodPost, "/v1/drain", request)
}

// Resume returns the instance to service, and does not wait for the restore.
func (c *Client) Resume(ctx context.Context) (Status, error) {
	return call[Status](ctx, c, http.MethodPost, "/v1/resume", nil)
}

// jobPath escapes dots too, or the ids "." and ".." would be read as folders.
func jobPath(id string) string {
	return "/v1/jobs/" + strings.ReplaceAll(url.PathEscape(id), ".", "%2E")
}

func call[Reply any](ctx context.Context, c *Client, method, path string, request any) (answer Reply, err error) {
	ctx, cancel := c.promptly(ctx)
	defer cancel()
	body, err := c.open(ctx, method, path, request)
	if err != nil {
		return answer, err
	}
	defer body.Close()
	err = body.decode(&answer)
	return answer, err
}

// promptly limits a call that the daemon answers at once unless it hangs.
func (c *Client) promptly(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, 10*time.Second, &UnreachableError{c.socket, os.ErrDeadlineExceeded})
}

// open sends a request, and returns the body of a successful reply.
func (c *Client) open(ctx context.Context, method, path string, request any) (*reply, error) {
	var body bytes.Buffer
	if request != nil {
		if err := json.NewEncoder(&body).Encode(request); err != nil {
			return nil, err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, "http://lastcall"+path, &body)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return nil, unreachable(ctx, c.socket, err)
	}
	answer := &reply{resp.Body, ctx, c.socket, json.NewDecoder(resp.Body)}
	if resp.StatusCode < http.StatusMultipleChoices {
		return answer, nil
	}
	defer answer.Close()
	refusal := new(Error)
	if err := answer.decode(refusal); err != nil || refusal.Code == "" {
		return nil, fmt.Errorf("%s answered %s, which is not the lastcall API", c.socket, resp.Status)
	}
	return nil, refusal
}

// A reply is the body of an answer: one JSON value a line.
type reply struct {
	io.Closer
	ctx    context.Context
	socket string
	lines  *json.Decoder
}

func (r *reply) decode(line any) error {
	if err := r.lines.Decode(line); err != nil {
		return unreachable(r.ctx, r.socket, err)
	}
	return nil
}

// stream reads the rest of the reply as events.
func (r *reply) stream() *Stream {
	return NewStream(func() (event Event, err error) {
		err = r.decode(&event)
		return event, err
	}, func() { _ = r.Close() })
}

// A Stream is a series of events.
type Stream struct {
	next  func() (Event, error)
	close func()
	hold  *hold // nil unless it reconnects
}

// NewStream returns a stream that calls these two functions, for a [Daemon] other than a [Client].
func NewStream(next func() (Event, error), closeStream func()) *Stream {
	return &Stream{next: next, close: closeStream}
}

// Next waits for the next event. The stream's end is an [*UnreachableError], or
// the error of its context.
func (s *Stream) Next() (Event, error) { return s.next() }

// Close closes the connection.
func (s *Stream) Close() { s.close() }
