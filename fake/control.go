package fake

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// Control sends a request to the control API of the playground at endpoint, and
// returns the reply. It contacts only loopback, so never the real IMDS.
func Control(ctx context.Context, endpoint, method, path string, body io.Reader) ([]byte, error) {
	base, err := url.Parse(endpoint)
	if err != nil || base.Scheme != "http" || !isLoopback(base.Host) {
		return nil, fmt.Errorf("%s is %q, which is not a fake; start lastcall fake, and set the variables that it prints", EndpointVariable, endpoint)
	}
	req, err := http.NewRequestWithContext(ctx, method, "http://"+base.Host+"/fake/"+path, body)
	if err != nil {
		return nil, err
	}
	client := http.Client{Timeout: 10 * time.Second, CheckRedirect: stayPut}
	resp, err := client.Do(req)
	if err != nil {
		return nil, fmt.Errorf("is lastcall fake running? %w", err)
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the fake answered %s: %s", resp.Status, strings.TrimSpace(string(answer)))
	}
	return answer, err
}

func stayPut(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
