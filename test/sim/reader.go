package sim

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/lastcalld/lastcall/agent/watcher"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/fake"
)

// CheapPolls has the daemon poll the fake's IMDS without the SDK, whose middleware
// is most of what a long simulation costs. Faults and overrides still apply.
func (n *Node) CheapPolls() {
	n.NewReader = func() watcher.Reader {
		return &cheapReader{Metadata: n.Session().Metadata(), transport: n.Client().Transport}
	}
}

type cheapReader struct {
	*cloud.Metadata // still identifies
	transport       http.RoundTripper
	poll            *http.Request // each reader has one path
}

func (r *cheapReader) Get(ctx context.Context, path string) (cloud.Item, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if r.poll == nil {
		ask := request(http.MethodPut, "/latest/api/token", "X-aws-ec2-metadata-token-ttl-seconds", "21600")
		token, err := r.send(ctx, ask)
		if err != nil {
			return token, err
		}
		r.poll = request(http.MethodGet, "/latest/meta-data/"+path, "X-aws-ec2-metadata-token", token.Body)
	}
	item, err := r.send(ctx, r.poll)
	if err != nil {
		r.poll = nil
	}
	return item, err
}

func request(method, path, header, value string) *http.Request {
	req, _ := http.NewRequest(method, fake.MemoryEndpoint+path, http.NoBody) // the URL is our own
	req.Header.Set(header, value)
	return req
}

func (r *cheapReader) send(ctx context.Context, req *http.Request) (cloud.Item, error) {
	resp, err := r.transport.RoundTrip(req.WithContext(ctx))
	if err != nil {
		return cloud.Item{}, err
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK:
		body, err := io.ReadAll(resp.Body)
		return cloud.Item{Found: true, Body: string(body)}, err
	case http.StatusNotFound:
		return cloud.Item{}, nil
	default:
		return cloud.Item{}, fmt.Errorf("IMDS answered %d", resp.StatusCode)
	}
}
