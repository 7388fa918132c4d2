package cloud

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
)

// maxMetadataReply caps what is read of one IMDS reply. Role credentials, the
// largest item, are under 4 KiB.
const maxMetadataReply = 64 << 10

// directClient never uses a proxy and follows no redirect. IMDS closes every
// connection, so none is kept.
var directClient = &http.Client{
	Transport:     &http.Transport{DisableKeepAlives: true, MaxResponseHeaderBytes: maxMetadataReply},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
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
	if err == nil {
		resp.Body = http.MaxBytesReader(nil, resp.Body, maxMetadataReply)
	}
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
	timedOut := errors.Is(sdkErr, context.DeadlineExceeded) || errors.Is(o.err, context.DeadlineExceeded)
	switch {
	case timedOut && o.forToken:
		return ErrNoToken
	case timedOut:
		return errors.New("no answer in time")
	case o.err != nil:
		return fmt.Errorf("%.200w", cmp.Or(errors.Unwrap(o.err), o.err)) // net/http quotes whatever it cannot parse
	case o.status >= http.StatusMultipleChoices:
		return fmt.Errorf("HTTP %d %s", o.status, http.StatusText(o.status))
	default:
		return sdkErr
	}
}
