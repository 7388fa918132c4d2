package cloud

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
)

// maxMetadataReply caps what is read of one IMDS reply. Role credentials, the
// largest item, are under 4 KiB.
const maxMetadataReply = 64 << 10

var errReplyTooLarge = fmt.Errorf("the reply is larger than %d KiB", maxMetadataReply>>10)

// directClient sends each request on a connection of its own, never through a
// proxy. IMDS closes every connection, so http.Transport's pool and its three
// goroutines a request would only cost idle CPU.
type directClient struct{}

func (directClient) Do(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	dialer := net.Dialer{KeepAlive: -1}
	conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(req.URL.Hostname(), cmp.Or(req.URL.Port(), "80")))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()

	var request bytes.Buffer
	if err := req.Write(&request); err != nil {
		return nil, err
	}
	if _, err := conn.Write(request.Bytes()); err != nil {
		return nil, err
	}
	wire := &io.LimitedReader{R: conn, N: maxMetadataReply}
	resp, err := http.ReadResponse(bufio.NewReaderSize(wire, 512), req)
	var body []byte
	if err == nil {
		body, err = io.ReadAll(resp.Body)
	}
	if wire.N == 0 {
		err = errReplyTooLarge
	}
	if err != nil {
		return nil, err
	}
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return resp, nil
}

// An observation is the last request of a call as the wire saw it.
type observation struct {
	forToken bool
	status   int
	date     string
	err      error
}

type observationKey struct{}

// observedClient fills in the observation in a request's context.
type observedClient struct{ next aws.HTTPClient }

func (c observedClient) Do(req *http.Request) (*http.Response, error) {
	resp, err := c.next.Do(req)
	if seen, ok := req.Context().Value(observationKey{}).(*observation); ok {
		*seen = observation{forToken: req.Method == http.MethodPut, err: err}
		if err == nil {
			seen.status, seen.date = resp.StatusCode, resp.Header.Get("Date")
		}
	}
	return resp, err
}

// ErrNoToken is what a hop limit that is too low looks like.
var ErrNoToken = errors.New("no answer to the token request; in a container, the instance's metadata hop limit must be at least 2")

// explain replaces the SDK's long error with its cause.
func (o *observation) explain(sdkErr error) error {
	timedOut := errors.Is(o.err, os.ErrDeadlineExceeded) || errors.Is(o.err, context.DeadlineExceeded)
	switch {
	case timedOut && o.forToken:
		return ErrNoToken
	case timedOut:
		return errors.New("no answer in time")
	case o.err != nil:
		return fmt.Errorf("%.200w", o.err) // net/http quotes whatever it cannot parse
	case o.status >= http.StatusMultipleChoices:
		return fmt.Errorf("HTTP %d %s", o.status, http.StatusText(o.status))
	default:
		return sdkErr
	}
}
