package server

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/fake/faketest"
	"github.com/lastcalld/lastcall/test/sim"
)

const testStreams = 3

// A bench is the server on simulated time. Its connections have no buffers, so a
// client that does not read stalls the server at the first byte.
type bench struct {
	*testing.T
	node     *sim.Node
	incoming chan net.Conn
}

func (b *bench) Accept() (net.Conn, error) {
	if conn, open := <-b.incoming; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (b *bench) Close() error   { close(b.incoming); return nil }
func (b *bench) Addr() net.Addr { return new(net.UnixAddr) }

func onBench(t *testing.T, test func(*bench)) {
	synctest.Test(t, func(t *testing.T) {
		b := &bench{t, sim.NewNode(faketest.Standard(t).Instance), make(chan net.Conn)}
		b.node.Config.IMDS = config.IMDS{Interval: 30 * time.Second}
		b.node.Start()
		defer b.node.PowerOff()
		server := New(b.node.Daemon(), testStreams)
		go func() { _ = server.Serve(b) }()
		synctest.Wait()
		defer time.Sleep(time.Second) // net/http lingers over some connections
		defer server.Close()
		test(b)
	})
}

func (b *bench) send(text string) net.Conn {
	ours, theirs := net.Pipe()
	b.incoming <- theirs
	go func() { _, _ = io.WriteString(ours, text) }()
	synctest.Wait()
	return ours
}

func request(line, body string) string {
	return fmt.Sprintf("%s HTTP/1.1\r\nHost: lastcall\r\nContent-Length: %d\r\n\r\n%s", line, len(body), body)
}

// ask returns the reply's status and first line.
func (b *bench) ask(text string) (int, string) {
	b.Helper()
	conn := b.send(text)
	defer synctest.Wait()
	defer conn.Close()
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		b.Fatal(err)
	}
	line, _ := bufio.NewReader(resp.Body).ReadString('\n')
	return resp.StatusCode, line
}

func (b *bench) jobs() (ids []string) {
	status, _ := b.node.Daemon().Status()
	for _, job := range status.Jobs {
		ids = append(ids, job.ID)
	}
	return ids
}

func TestBadRequestsAreRefusedAtOnceWithTheirCause(t *testing.T) {
	onBench(t, func(b *bench) {
		const put, head = "PUT /v1/jobs/a", "PUT /v1/jobs/a HTTP/1.1\r\nHost: lastcall\r\n"
		for _, test := range []struct {
			request string
			status  int
			phrase  string
		}{
			{request(put, ``), 400, `either a \"ttl\"`},
			{request(put, `{"ttl":60}`), 400, "a duration in quotes"},
			{request(put, `{"ttl":"1 day"}`), 400, "not a duration"},
			{request(put, `{"ttl":"48h1s"}`), 400, "48h at most"},
			{request(put, `{"tll":"1h"}`), 400, `unknown field \"tll\"`},
			{request(put, `{"hold":"yes"}`), 400, "cannot be a JSON string"},
			{request(put, `{"ttl":"1h"}{}`), 400, "nothing after it"},
			{request(put, `[]`), 400, "a JSON object"},
			{request(put+strings.Repeat("a", api.MaxJobID), `{"ttl":"1h"}`), 400, "256 bytes"},
			{request(put+"%0A", `{"ttl":"1h"}`), 400, "control characters"},
			{request("PUT /v1/jobs/", `{"ttl":"1h"}`), 400, "1 to 256"},
			{request("PUT /v1/jobs", `{"ttl":"1h"}`), 404, "/v1/jobs/{id}"},
			{request("PUT //v1/jobs/a", `{"ttl":"1h"}`), 404, "/v1/jobs/{id}"},
			{request("POST /v1/drain", ``), 403, "only root"},
			{request("POST /v1/resume", ``), 403, "only root"},
			{head + "Content-Length: 16385\r\n\r\n", 413, "16 KiB"},
			{head + "Transfer-Encoding: chunked\r\n\r\nfffff\r\n" + strings.Repeat(" ", 2*api.MaxRequestBody), 413, "16 KiB"},
			{head + "Padding: " + strings.Repeat("a", 2*api.MaxRequestBody), 431, "Too Large"},
		} {
			asked := time.Now()
			if status, line := b.ask(test.request); status != test.status || !strings.Contains(line, test.phrase) || time.Since(asked) > time.Second {
				b.Errorf("%.80q: got %d %s after %s, want %d and %q", test.request, status, line, time.Since(asked), test.status, test.phrase)
			}
		}
		if len(b.jobs()) != 0 {
			b.Errorf("jobs were started: %q", b.jobs())
		}
	})
}

func TestRequestsAtTheLimitsAreGranted(t *testing.T) {
	onBench(t, func(b *bench) {
		body := fmt.Sprintf("%-*s", api.MaxRequestBody, `{"ttl":"48h"}`)
		if status, line := b.ask(request("PUT /v1/jobs/"+strings.Repeat("a", api.MaxJobID), body)); status != 200 {
			b.Errorf("got %d %s", status, line)
		}
	})
}

// To curl --fail, a redirect is a success.
func TestAnIDThatLooksLikeAnUntidyPathIsGrantedAndNotRedirected(t *testing.T) {
	onBench(t, func(b *bench) {
		for _, id := range []string{"build//7", "a/../b", "./c", "d/"} {
			if status, line := b.ask(request("PUT /v1/jobs/"+id, `{"ttl":"1h"}`)); status != 200 || !strings.Contains(line, `"id":"`+id+`"`) {
				b.Errorf("%s: got %d %s", id, status, line)
			}
		}
	})
}

func TestAClientThatStallsIsHungUpOn(t *testing.T) {
	const unfinished = " HTTP/1.1\r\nHost: lastcall\r\nContent-Length: 100\r\n\r\n{"
	onBench(t, func(b *bench) {
		for _, text := range []string{
			"", "GET /v1/sta",
			"PUT /v1/jobs/a" + unfinished, "DELETE /v1/jobs/a" + unfinished, "GET /v1/events" + unfinished, "GET /" + unfinished,
			request("GET /v1/status", ""), request("DELETE /v1/jobs/a", ""), request("GET /v1/events", ""), "nonsense\r\n\r\n",
		} {
			conn := b.send(text)
			time.Sleep(2*clientTimeout + time.Second)
			if err := conn.SetDeadline(time.Time{}); !errors.Is(err, io.ErrClosedPipe) {
				b.Errorf("after %q the connection is still open", text)
			}
			conn.Close()
		}
	})
}

func TestAHolderThatNeverReadsKeepsItsJobUntilItLeaves(t *testing.T) {
	onBench(t, func(b *bench) {
		holder := b.send(request("PUT /v1/jobs/a", `{"hold":true}`))
		for range 100 {
			_, _ = b.node.Daemon().Drain(api.DrainRequest{})
			_, _ = b.node.Daemon().Resume()
			time.Sleep(time.Second)
		}
		if len(b.jobs()) != 1 {
			b.Fatal("the job is gone")
		}
		holder.Close()
		synctest.Wait()
		if len(b.jobs()) != 0 {
			b.Error("the job has outlived its holder")
		}
	})
}

func TestAQuietStreamOutlastsEveryTimeoutAndEndsCleanly(t *testing.T) {
	onBench(t, func(b *bench) {
		var bodies [2]bytes.Buffer
		ended := make(chan error, len(bodies))
		for i, text := range []string{request("PUT /v1/jobs/a", `{"hold":true}`), request("GET /v1/events", "")} {
			conn := b.send(text)
			go func() {
				resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
				if err == nil {
					_, err = bodies[i].ReadFrom(resp.Body)
				}
				ended <- err
			}()
		}
		time.Sleep(2 * idleTimeout)
		_, _ = b.node.Daemon().Drain(api.DrainRequest{})
		time.Sleep(2 * idleTimeout)
		b.node.Stop()
		if err := errors.Join(<-ended, <-ended); err != nil {
			b.Error(err)
		}
		for _, body := range bodies {
			if !strings.Contains(body.String(), "manual notice") {
				b.Errorf("the notice is missing from %s", body.String())
			}
		}
	})
}

func TestPastTheLimitOnStreamsJobsCanStillBeEnded(t *testing.T) {
	onBench(t, func(b *bench) {
		for _, id := range [testStreams]string{"same", "same", "other"} {
			holder := b.send(request("PUT /v1/jobs/"+id, `{"hold":true}`))
			go func() { _, _ = io.Copy(io.Discard, holder) }()
		}
		synctest.Wait()
		for _, text := range []string{request("PUT /v1/jobs/same", `{"hold":true}`), request("GET /v1/events", "")} {
			if status, line := b.ask(text); status != 429 || !strings.Contains(line, "open files") {
				b.Errorf("got %d %s", status, line)
			}
		}
		b.ask(request("DELETE /v1/jobs/other", ""))
		if status, line := b.ask(request("PUT /v1/jobs/next", `{"hold":true}`)); status != 200 {
			b.Errorf("got %d %s", status, line)
		}
	})
}

func TestListenReplacesOnlyASocket(t *testing.T) {
	t.Chdir(t.TempDir())
	for range 2 { // closing leaves the socket behind, as a crash does
		listener, err := Listen("socket")
		if err != nil {
			t.Fatal(err)
		}
		listener.Close()
	}
	if info, _ := os.Stat("socket"); info.Mode().Perm()&0o007 != 0 {
		t.Errorf("the socket is open to all: %s", info.Mode())
	}
	_ = os.WriteFile("file", []byte("precious"), 0o600)
	_, err := Listen("file")
	if content, _ := os.ReadFile("file"); err == nil || string(content) != "precious" {
		t.Errorf("got %v, and the file holds %q", err, content)
	}
}

func FuzzRequest(f *testing.F) {
	f.Add("PUT /v1/jobs/a", `{"ttl":"6h","assigned":true}`)
	f.Add("PUT /v1/jobs/%2E", `{"hold":true,"consumer":true}`)
	f.Add("PUT /v1/jobs/b", `{"hold":true,"sqs":{"queue_url":"q","receipt_handle":"r"}}`)
	f.Add("POST /v1/drain", `{"reason":"shutdown","within":"-1s","terminate":true}`)
	f.Add("DELETE /v1/jobs/a", ``)
	f.Add("GET /v1/events", `null`)
	f.Fuzz(func(t *testing.T, line, body string) {
		text := request(line, body)
		if _, err := http.ReadRequest(bufio.NewReader(strings.NewReader(text))); err != nil || strings.ContainsAny(line, "\r\n*") || strings.HasPrefix(line, "HEAD ") {
			t.Skip("net/http answers this by itself")
		}
		onBench(t, func(b *bench) {
			status, reply := b.ask(text)
			var refusal api.Error
			err := json.Unmarshal([]byte(reply), &refusal)
			switch {
			case status == 204:
			case err != nil, status != 200 && (status != refusal.HTTPStatus() || refusal.Message == ""):
				b.Errorf("got %d %s", status, reply)
			case status != 200 && len(b.jobs()) > 0:
				b.Errorf("a job was started despite %s", reply)
			}
		})
	})
}
