package api

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func clientOf(t *testing.T, pattern string, handler http.HandlerFunc) *Client {
	t.Chdir(t.TempDir()) // whose whole path can be too long for a socket
	listener, err := net.Listen("unix", "socket")
	if err != nil {
		t.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle(pattern, handler)
	server := &http.Server{Handler: mux}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	return NewClient("socket")
}

func TestAnyJobIDArrivesAsItWasGiven(t *testing.T) {
	client := clientOf(t, "PUT /v1/jobs/{id}", func(w http.ResponseWriter, r *http.Request) {
		_ = json.NewEncoder(w).Encode(Grant{ID: r.PathValue("id")})
	})
	for _, id := range []string{"..", ".", "a/../b", "build #7?x=%2F", "größe"} {
		if grant, err := client.StartJob(t.Context(), id, JobRequest{}); err != nil || grant.ID != id {
			t.Errorf("%q arrived as %q, %v", id, grant.ID, err)
		}
	}
}

func TestAnotherProgramsSocketIsNotTakenForARefusal(t *testing.T) {
	_, err := clientOf(t, "/", http.NotFound).Status(t.Context())
	if _, refused := errors.AsType[*Error](err); refused || err == nil || !strings.Contains(err.Error(), "not the lastcall API") {
		t.Errorf("got %v", err)
	}
}

func TestFollowAndWaitForGoOnWhenAStreamEnds(t *testing.T) {
	var streams atomic.Int32
	client := clientOf(t, "GET /v1/events", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(Event{Type: EventState, State: []State{Serving, Paused, Serving, Drained}[streams.Add(1)-1]})
	})
	for event, err := range client.Follow(t.Context()) {
		if err != nil {
			t.Fatal(err)
		}
		if event.State == Paused {
			break
		}
	}
	if err := client.WaitFor(t.Context(), Draining); err != nil || streams.Load() != 4 {
		t.Errorf("after %d streams: %v", streams.Load(), err)
	}
}

func TestAHoldThatNobodyReadsIsTakenAgainUntilItsJobIsEnded(t *testing.T) {
	requests, hangUp := make(chan JobRequest, 8), make(chan struct{})
	client := clientOf(t, "/v1/jobs/a", func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut {
			var request JobRequest
			_ = json.NewDecoder(r.Body).Decode(&request)
			_, _ = io.WriteString(w, `{"type":"granted"} {"type":"notice"}`)
			_ = http.NewResponseController(w).Flush()
			requests <- request
			<-hangUp
		}
	})
	_, stream, err := client.Hold(t.Context(), "a", JobRequest{})
	if err != nil {
		t.Fatal(err)
	}
	defer stream.Close()
	hangUp <- struct{}{}
	if first, second := <-requests, <-requests; first.Assigned || !second.Assigned || !second.Hold {
		t.Errorf("only work under way is assigned; got %+v, then %+v", first, second)
	}
	if err := client.EndJob(t.Context(), "a"); err != nil {
		t.Fatal(err)
	}
	close(hangUp)
	var events int
	for _, err = stream.Next(); err == nil; _, err = stream.Next() {
		events++
	}
	if events != 2 || !Away(err) || len(requests) > 0 || stream.Attached() {
		t.Errorf("the stream ended with %v after %d events, and %d more requests", err, events, len(requests))
	}
}

func TestOnlyADaemonThatMayBeRestartingIsWaitedFor(t *testing.T) {
	there, missing := filepath.Join(t.TempDir(), "socket"), filepath.Join(t.TempDir(), "no", "socket")
	for _, tc := range []struct {
		err    error
		waited time.Duration
		says   string
	}{
		{&UnreachableError{there, syscall.ENOENT}, Patience, "systemctl start lastcall"},
		{&UnreachableError{there, syscall.ECONNREFUSED}, Patience, "systemctl start lastcall"},
		{&UnreachableError{missing, syscall.ENOENT}, 0, "LASTCALL_SOCKET"},
		{&UnreachableError{there, os.NewSyscallError("connect", syscall.EACCES)}, 0, "join the lastcall group"},
		{Errorf(CodeNotTaking, "draining"), 0, "draining"},
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			err := Patiently(context.Background(), func() error { return tc.err })
			if time.Since(began) != tc.waited || !strings.Contains(err.Error(), tc.says) {
				t.Errorf("after %s: %v; want %s and %q", time.Since(began), err, tc.waited, tc.says)
			}
		})
	}
}
