package checkpointtest

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing/iotest"
)

// A fate is what becomes of one request.
type fate int

const (
	delivered    fate = iota
	throttled         // 503, with no effect
	conflict          // 409 to a conditional write, with no effect
	reset             // the connection breaks before the request arrives
	answerLost        // it breaks after the request has had its effect
	answerCut         // it breaks halfway through the answer's body
	heldUp            // it breaks, and the request arrives when the test says so
	forbidden         // 403, which is not retried
	killedBefore      // the host dies, and the request never arrives
	killedAfter       // the request has its effect, and the host dies
)

// A link carries one host's requests, and makes them go wrong.
type link struct {
	next http.RoundTripper
	kill func()

	mu       sync.Mutex
	decide   func(req *http.Request, n int) fate
	requests int
	sent     int64
	dead     bool
	held     []func()
}

// plan has decide give the fate of each later request, counted from zero. It also starts the count of bytes anew.
func (l *link) plan(decide func(req *http.Request, n int) fate) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.decide, l.requests, l.sent = decide, 0, 0
}

// at is a plan for one request.
func at(which int, f fate) func(*http.Request, int) fate {
	return func(_ *http.Request, n int) fate {
		if n == which {
			return f
		}
		return delivered
	}
}

func (l *link) counts() (requests int, sent int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.requests, l.sent
}

// deliverHeld lets the requests that were held up arrive.
func (l *link) deliverHeld() {
	l.mu.Lock()
	held := l.held
	l.held = nil
	l.mu.Unlock()
	for _, deliver := range held {
		deliver()
	}
}

func (l *link) RoundTrip(req *http.Request) (*http.Response, error) {
	var body []byte
	if req.Body != nil {
		body, _ = io.ReadAll(req.Body)
		req.Body.Close()
	}
	// A request that has left arrives whether or not its sender still waits.
	send := func() (*http.Response, error) {
		out := req.Clone(context.Background())
		if out.Body = nil; len(body) > 0 {
			out.Body = io.NopCloser(bytes.NewReader(body))
		}
		return l.next.RoundTrip(out)
	}
	sendAndForget := func() {
		if resp, err := send(); err == nil {
			resp.Body.Close()
		}
	}
	switch f := l.fateOf(req, len(body)); f {
	case delivered:
		return send()
	case throttled:
		return refusal(req, http.StatusServiceUnavailable, "SlowDown"), nil
	case forbidden:
		return refusal(req, http.StatusForbidden, "AllAccessDisabled"), nil
	case conflict:
		if req.Header.Get("If-Match")+req.Header.Get("If-None-Match") == "" {
			return send()
		}
		return refusal(req, http.StatusConflict, "ConditionalRequestConflict"), nil
	case answerCut:
		resp, err := send()
		if err == nil && resp.StatusCode == http.StatusOK {
			whole, _ := io.ReadAll(resp.Body)
			resp.Body.Close()
			resp.Body = io.NopCloser(io.MultiReader(bytes.NewReader(whole[:len(whole)/2]), iotest.ErrReader(syscall.ECONNRESET)))
		}
		return resp, err
	case heldUp:
		l.mu.Lock()
		l.held = append(l.held, sendAndForget)
		l.mu.Unlock()
	case answerLost, killedAfter:
		sendAndForget()
	}
	return nil, syscall.ECONNRESET
}

func (l *link) fateOf(req *http.Request, size int) (f fate) {
	l.mu.Lock()
	decide, n, dead := l.decide, l.requests, l.dead
	l.requests, l.sent = n+1, l.sent+int64(size)
	l.mu.Unlock()
	if dead {
		return forbidden
	}
	if decide != nil {
		f = decide(req, n)
	}
	if f == killedBefore || f == killedAfter {
		l.mu.Lock()
		l.dead = true
		l.mu.Unlock()
		l.kill()
	}
	return f
}

func refusal(req *http.Request, status int, code string) *http.Response {
	body := fmt.Sprintf("<Error><Code>%s</Code><Message>Not now.</Message></Error>", code)
	return &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body)), ContentLength: int64(len(body)), Request: req}
}
