package webhook

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/internal/when"
)

// Five attempts take at most 40 s, so a notice that cannot be delivered is out of
// the way before a Spot drain ends.
const (
	maxAttempts    = 5
	attemptTimeout = 5 * time.Second
)

var backoff = when.Backoff{First: time.Second, Limit: 8 * time.Second}

// A target is one URL. Each has its own queue, so a hung one delays no other.
type target struct {
	url    string
	client *http.Client
	log    *zap.Logger
	queue  chan []byte
}

func (t *target) run(ctx context.Context) {
	for body := range t.queue {
		var attempts int
		var last *failure
		err := when.Retry{
			Wait: func(failures int, chance float64) time.Duration {
				return backoff.Wait(failures, chance) + last.retryAfter
			},
			Final:   func(error) bool { return last.final },
			Timeout: attemptTimeout, Attempts: maxAttempts,
		}.Do(ctx, func(ctx context.Context) error {
			attempts++
			if last = t.post(ctx, body); last != nil {
				return errors.New(last.cause)
			}
			return nil
		})
		if err != nil {
			t.log.Warn("webhook message not delivered", zap.String("cause", err.Error()), zap.Int("attempts", attempts))
		}
	}
}

type failure struct {
	cause      string
	final      bool
	retryAfter time.Duration
}

func (t *target) post(ctx context.Context, body []byte) *failure {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, t.url, bytes.NewReader(body))
	if err != nil {
		return &failure{cause: "the URL is not valid", final: true}
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("User-Agent", "lastcall")
	resp, err := t.client.Do(req)
	if err != nil {
		return &failure{cause: withoutURL(err)}
	}
	resp.Body.Close()
	status := resp.StatusCode
	if status < http.StatusMultipleChoices {
		return nil
	}
	seconds, _ := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16)
	return &failure{
		cause:      fmt.Sprintf("HTTP %d %s", status, http.StatusText(status)),
		final:      status < http.StatusInternalServerError && status != http.StatusTooManyRequests && status != http.StatusRequestTimeout,
		retryAfter: min(time.Duration(seconds)*time.Second, backoff.Limit),
	}
}

// withoutURL words an error afresh. net/http quotes the URL, and the errors inside
// quote the host, which for some services is the secret.
func withoutURL(err error) string {
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return "the host name could not be resolved"
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "the server's certificate is not trusted"
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return "no answer in time"
	}
	return "the connection failed"
}
