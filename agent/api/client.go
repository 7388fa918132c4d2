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
// own. A call fails with an [*Error] if the daemon said no, with an
// [*UnreachableError] if it did not answer, or with the context's error.
type Client struct {
	socket    string
	transport *http.Transport
}

// NewClient returns a client of the daemon at socket. It contacts nothing.
func NewClient(socket string) *Client {
	return &Client{socket, &http.Transport{
		DisableKeepAlives:  true,
		DisableCompression: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}}
}

// StartJob starts or renews a job that has a TTL.
func (c *Client) StartJob(ctx context.Context, id string, request JobRequest) (Grant, error) {
	grant, reply, err := c.putJob(ctx, id, request)
	if err == nil {
		reply.Close()
	}
	return grant, err
}

// Hold starts a job, or attaches to it, and returns its events. The hold lasts
// until the stream is closed or ctx ends.
func (c *Client) Hold(ctx context.Context, id string, request JobRequest) (Grant, *Stream, error) {
	request.Hold = true
	return c.putJob(ctx, id, request)
}

// putJob has no time limit: the daemon's protection.timeout is one.
func (c *Client) putJob(ctx context.Context, id string, request JobRequest) (grant Grant, events *Stream, err error) {
	if events, err = c.open(ctx, http.MethodPut, jobPath(id), request); err != nil {
		return grant, nil, err
	}
	if err := events.decode(&grant); err != nil {
		events.Close()
		return grant, nil, err
	}
	return grant, events, nil
}

// EndJob ends a job as finished. An unknown id is no error.
func (c *Client) EndJob(ctx context.Context, id string) error {
	ctx, cancel := c.promptly(ctx)
	defer cancel()
	reply, err := c.open(ctx, http.MethodDelete, jobPath(id), nil)
	if err == nil {
		reply.Close()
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
	return c.open(ctx, http.MethodGet, "/v1/events", nil)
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

func call[Reply any](ctx context.Context, c *Client, method, path string, request any) (reply Reply, err error) {
	ctx, cancel := c.promptly(ctx)
	defer cancel()
	stream, err := c.open(ctx, method, path, request)
	if err != nil {
		return reply, err
	}
	defer stream.Close()
	err = stream.decode(&reply)
	return reply, err
}

// promptly limits a call that the daemon answers at once unless it hangs.
func (c *Client) promptly(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, 10*time.Second, &UnreachableError{c.socket, os.ErrDeadlineExceeded})
}

// open sends a request, and returns the body of a successful reply.
func (c *Client) open(ctx context.Context, method, path string, request any) (*Stream, error) {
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
	stream := &Stream{ctx, c.socket, resp.Body, json.NewDecoder(resp.Body)}
	if resp.StatusCode < http.StatusMultipleChoices {
		return stream, nil
	}
	defer stream.Close()
	refusal := new(Error)
	if err := stream.decode(refusal); err != nil || refusal.Code == "" {
		return nil, fmt.Errorf("%s answered %s, which is not the lastcall API", c.socket, resp.Status)
	}
	return nil, refusal
}

// A Stream is a reply of one event a line.
type Stream struct {
	ctx    context.Context
	socket string
	body   io.Closer
	lines  *json.Decoder
}

// Next waits for the next event. The stream's end is an [*UnreachableError].
func (s *Stream) Next() (event Event, err error) {
	err = s.decode(&event)
	return event, err
}

// Close closes the connection.
func (s *Stream) Close() { _ = s.body.Close() }

func (s *Stream) decode(line any) error {
	if err := s.lines.Decode(line); err != nil {
		return unreachable(s.ctx, s.socket, err)
	}
	return nil
}
