// Package server serves the local API on a Unix socket. The kernel says who is
// calling, so there are no tokens.
package server

import (
	"cmp"
	"errors"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/loop"
)

const (
	// clientTimeout is how long a client may take to send a request, or to read a reply
	// or an event.
	clientTimeout = 10 * time.Second
	// idleTimeout is how long a connection is kept between requests.
	idleTimeout = 2 * time.Minute
)

// New returns the server for a listener made by Listen. It refuses a request that
// would keep more than this many connections waiting or streaming.
func New(agent *loop.Loop, streams int) *http.Server {
	return &http.Server{
		Handler: handlers{agent, make(chan struct{}, streams)}, ConnContext: withCaller,
		ReadTimeout: clientTimeout, WriteTimeout: clientTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: api.MaxRequestBody,
	}
}

type handlers struct {
	agent   *loop.Loop
	streams chan struct{} // holds a token for each request that may last
}

func (h handlers) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// Read to the end: only then does net/http notice a client that leaves.
	body, err := readBody(w, r)
	if err == nil {
		err = h.route(w, r, body)
	}
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		reply(w, refusal.HTTPStatus(), refusal)
	} else if err != nil {
		// The client has left or the daemon is stopping. To a client, a broken
		// connection means "away, try again", where any reply would be a verdict.
		panic(http.ErrAbortHandler)
	}
	extendWriteDeadline(w) // net/http writes the last bytes
}

// route returns an error only if it has written nothing. It is no http.ServeMux,
// which redirects untidy paths: curl --fail would take that for a grant.
func (h handlers) route(w http.ResponseWriter, r *http.Request, body []byte) error {
	path := r.URL.Path
	id, isJob := strings.CutPrefix(path, "/v1/jobs/")
	if isJob {
		path = "/v1/jobs/{id}"
	}
	switch r.Method + " " + path {
	case "PUT /v1/jobs/{id}":
		return h.withStreamSlot(func() error { return h.startJob(w, r, id, body) })
	case "DELETE /v1/jobs/{id}":
		return h.endJob(w, r, id, body)
	case "GET /v1/status":
		return answer(w, h.agent.Status)
	case "GET /v1/report":
		return answer(w, h.agent.Report)
	case "GET /v1/events":
		return h.withStreamSlot(func() error { return h.events(w, r) })
	case "POST /v1/drain":
		request, err := parse[api.DrainRequest](body)
		if err := cmp.Or(privileged(r), err); err != nil {
			return err
		}
		return answer(w, func() (api.Status, error) { return h.agent.Drain(request) })
	case "POST /v1/resume":
		if err := privileged(r); err != nil {
			return err
		}
		return answer(w, h.agent.Resume)
	}
	return api.Errorf(api.CodeNotFound, "there is no %.20s %.100s; the API has PUT and DELETE /v1/jobs/{id}, "+
		"GET /v1/status, /v1/report and /v1/events, and POST /v1/drain and /v1/resume", r.Method, r.URL.Path)
}

// withStreamSlot serves a request that may keep its connection. However many there are,
// some connections are left for ending jobs and for asking for a drain.
func (h handlers) withStreamSlot(serve func() error) error {
	select {
	case h.streams <- struct{}{}:
		defer func() { <-h.streams }()
		return serve()
	default:
		return api.Errorf(api.CodeTooManyJobs, "%d connections already hold jobs or follow events, "+
			"the most that the daemon takes with its limit on open files", cap(h.streams))
	}
}

func (h handlers) startJob(w http.ResponseWriter, r *http.Request, id string, body []byte) error {
	request, err := parse[api.JobRequest](body)
	if err != nil {
		return err
	}
	origin, err := originOf(int(caller(r).Pid), request)
	if err != nil {
		return err
	}
	grant, stream, err := h.agent.StartJob(r.Context(), caller(r).Uid, origin, id, request)
	switch {
	case err != nil:
		return err
	case stream == nil:
		reply(w, http.StatusOK, grant)
	default:
		defer stream.Close()
		w.Header().Set("Content-Type", streamType)
		// A holder need not read: it keeps its job for as long as it is connected.
		_ = http.NewResponseController(w).SetWriteDeadline(time.Time{})
		if send(w, grant) == nil {
			relay(r.Context(), stream, func(event *api.Event) error { return send(w, event) })
		}
	}
	return nil
}

func (h handlers) endJob(w http.ResponseWriter, r *http.Request, id string, body []byte) error {
	end, err := parse[api.JobEnd](body)
	if err == nil {
		err = h.agent.EndJob(caller(r).Uid, id, end)
	}
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

func (h handlers) events(w http.ResponseWriter, r *http.Request) error {
	stream, err := h.agent.Follow()
	if err == nil {
		defer stream.Close()
		w.Header().Set("Content-Type", streamType)
		_ = http.NewResponseController(w).Flush() // the first event may be long in coming
		relay(r.Context(), stream, func(event *api.Event) error {
			extendWriteDeadline(w)
			return send(w, event)
		})
	}
	return err
}

func answer[Reply any](w http.ResponseWriter, get func() (Reply, error)) error {
	body, err := get()
	if err == nil {
		reply(w, http.StatusOK, body)
	}
	return err
}

func privileged(r *http.Request) error {
	if uid := caller(r).Uid; uid != 0 && uid != uint32(os.Geteuid()) {
		return api.Errorf(api.CodeForbidden, "only root or the daemon's own user may drain or resume the instance; try sudo")
	}
	return nil
}
