package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/lastcalld/lastcall/internal/proc"
)

const (
	// connectTimeout also limits a health check.
	connectTimeout = 5 * time.Second
	// idleTimeout is below that of common servers, such as gunicorn's 2 s. A request on
	// a connection that the worker is just closing would count as a failure.
	idleTimeout = time.Second
	// readyFor is how long a worker that was ready is taken to stay so, unless it fails.
	readyFor = time.Second

	// A message in hand takes a connection to the worker and two to the daemon.
	filesPerMessage = 3
	otherFiles      = 64
)

// ServerOptions says how to reach a worker that is an HTTP server.
type ServerOptions struct {
	URL         *url.URL
	Health      *url.URL // may be nil
	ContentType string
	Timeout     time.Duration // zero is none
}

// A Server is the Worker that posts each message to an HTTP server, as Elastic
// Beanstalk's sqsd does. It uses no proxy, and follows no redirect.
type Server struct {
	ServerOptions
	dialer    net.Dialer
	client    http.Client
	maxInHand int

	mu       sync.Mutex
	unready  error // what the last look found
	nextLook time.Time
}

// NewServer returns a Server. It contacts nothing.
func NewServer(opts ServerOptions) *Server {
	s := &Server{ServerOptions: opts, dialer: net.Dialer{Timeout: connectTimeout}}
	s.maxInHand = max((proc.MaxFiles()-otherFiles)/filesPerMessage, 1)
	s.client = http.Client{
		Transport: &http.Transport{
			DialContext: s.dialer.DialContext, DisableCompression: true,
			IdleConnTimeout: idleTimeout, MaxIdleConnsPerHost: MaxConcurrency,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return s
}

func (*Server) warm() bool { return true }

func (s *Server) room(ctx context.Context, now load) (int, error) {
	return s.maxInHand - now.inHand - now.asked, s.ready(ctx)
}

func (s *Server) work(t *task) result {
	// The poll may have been open for 20 s since the last look.
	if err := s.ready(t.stopping); err != nil {
		return result{verdict: notReady, why: err}
	}
	closing := t.stopping
	if t.folder != "" {
		// Such a job is stopped early, often along with its notice. The worker needs time to save and answer.
		closing = t.job.Load().Halfway()
	}
	ctx := closing
	if s.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.Timeout)
		defer cancel()
	}
	status, err := s.request(ctx, http.MethodPost, s.URL, s.headers(t), aws.ToString(t.Body))
	if err == nil && (status == http.StatusOK || status == http.StatusNoContent) {
		return result{verdict: done}
	}
	s.lookAgain()
	network, _ := errors.AsType[*net.OpError](err)
	switch {
	case err == nil && status == http.StatusServiceUnavailable && t.job.Load().Noticed():
		return result{verdict: handedBack, why: errors.New("the worker answered 503 after a notice"), unfinished: true}
	case err == nil:
		return result{verdict: failed, why: fmt.Errorf("the worker answered %s", describe(status))}
	case closing.Err() != nil:
		return result{verdict: cutOff, why: context.Cause(closing), unfinished: true}
	case network != nil && network.Op == "dial":
		return result{verdict: notReady, why: notListening(err)}
	case ctx.Err() != nil:
		return result{verdict: failed, why: fmt.Errorf("the worker did not answer within %s", s.Timeout)}
	case t.job.Load().Noticed(): // a drain's step may have stopped the worker
		return result{verdict: cutOff, why: fmt.Errorf("the worker went away after a notice: %w", err)}
	default:
		return result{verdict: failed, why: fmt.Errorf("the worker gave no whole answer: %w", err)}
	}
}

// request returns the status once the whole reply has arrived, since a worker may send
// its headers before it has done the work.
func (s *Server) request(ctx context.Context, method string, to *url.URL, header http.Header, body string) (status int, err error) {
	req, err := http.NewRequestWithContext(ctx, method, to.String(), strings.NewReader(body))
	if err != nil {
		return 0, err
	}
	req.Header = header
	reply, err := s.client.Do(req)
	if err != nil {
		return 0, errors.Unwrap(err) // without the URL, which may hold a secret
	}
	defer reply.Body.Close()
	_, err = io.Copy(io.Discard, reply.Body)
	return reply.StatusCode, err
}

// ready returns why the worker should get no message now, or nil.
func (s *Server) ready(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Now().After(s.nextLook) {
		s.unready = s.look(ctx)
		if s.nextLook = time.Now().Add(readyFor); s.unready != nil {
			s.nextLook = time.Now().Add(lookEvery)
		}
	}
	return s.unready
}

func (s *Server) lookAgain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.nextLook = time.Time{}
}

func (s *Server) look(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err := s.dialer.DialContext(ctx, "tcp", net.JoinHostPort(s.URL.Hostname(), cmp.Or(s.URL.Port(), s.URL.Scheme)))
	if err != nil {
		return notListening(err)
	}
	_ = conn.Close()
	if s.Health == nil {
		return nil
	}
	status, err := s.request(ctx, http.MethodGet, s.Health, http.Header{}, "")
	switch {
	case err != nil:
		return fmt.Errorf("the worker's health check failed: %w", err)
	case status/100 != 2:
		return fmt.Errorf("the worker's health check answered %s", describe(status))
	}
	return nil
}

func notListening(err error) error { return fmt.Errorf("the worker takes no connection: %w", err) }

func describe(status int) string {
	return strings.TrimSpace(fmt.Sprint(status, " ", http.StatusText(status)))
}
