package fake

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"sync"
	"syscall"
	"time"
)

// MemoryEndpoint is the endpoint to use with [Instance.Client]. Nothing can
// listen on its port, so a client that bypasses the fake reaches nothing.
const MemoryEndpoint = "http://127.0.0.1:0"

var errReset = &net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET}

// Client returns an HTTP client that hands every request, whatever its host, to
// the instance on the caller's goroutine.
func (i *Instance) Client() *http.Client {
	return &http.Client{
		Transport:     memoryTransport{i},
		CheckRedirect: stayPut,
	}
}

type memoryTransport struct{ instance *Instance }

func (t memoryTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	out, err := t.instance.serve(req)
	if err != nil {
		return nil, err
	}
	return &http.Response{
		Status: strconv.Itoa(out.status) + " " + http.StatusText(out.status), StatusCode: out.status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Request: req,
		Header: out.header, ContentLength: int64(len(out.body)), Body: io.NopCloser(bytes.NewReader(out.body)),
	}, nil
}

// ServeHTTP serves the instance's IMDS and ECS agent, the AWS APIs and the
// webhook sink.
func (i *Instance) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	out, err := i.serve(req)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	maps.Copy(w.Header(), out.header)
	w.WriteHeader(out.status)
	_, _ = w.Write(out.body) // a caller that left is not the fake's concern
}

// Listen serves the instance on a loopback address, such as 127.0.0.1:0, until
// the cloud is closed. It returns the endpoint.
func (i *Instance) Listen(address string) (string, error) { return i.cloud.listen(address, i) }

func (c *Cloud) listen(address string, handler http.Handler) (string, error) {
	if !isLoopback(address) {
		return "", fmt.Errorf("cannot listen on %q: the fake asks for no credentials, so give it a loopback address and port, such as 127.0.0.1:0", address)
	}
	defer c.lock()()
	if c.isClosed() {
		return "", errors.New("the fake is closed")
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return "", err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	c.servers = append(c.servers, func() {
		_ = server.Close()
		serving.Wait()
	})
	return "http://" + listener.Addr().String(), nil
}

func isLoopback(address string) bool {
	parsed, err := netip.ParseAddrPort(address)
	return err == nil && parsed.Addr().IsLoopback()
}

// EndpointVariable is the SDK's variable for where IMDS is.
const EndpointVariable = "AWS_EC2_METADATA_SERVICE_ENDPOINT"

// Environment returns the variables that send a process's IMDS and AWS requests
// to endpoint. Credentials then come from the fake's instance role.
func (c *Cloud) Environment(endpoint string) []string {
	return []string{
		EndpointVariable + "=" + endpoint,
		"AWS_ENDPOINT_URL=" + endpoint,
		"AWS_REGION=" + c.opts.Region,
		"AWS_DEFAULT_REGION=" + c.opts.Region, // boto3 reads only this one
		// A profile could name an endpoint or a source of credentials of its own.
		"AWS_CONFIG_FILE=/dev/null",
		"AWS_SHARED_CREDENTIALS_FILE=/dev/null",
	}
}
