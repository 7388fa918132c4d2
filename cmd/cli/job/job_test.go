package job

import (
	"bufio"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cmd/cli/job/keeper"
	"github.com/lastcalld/lastcall/drain"
)

func TestMain(m *testing.M) {
	keeper.Main()
	m.Run()
}

// A puppet is a daemon whose every answer the test gives, for the orders of
// events that the real one cannot be made to produce on demand.
type puppet struct {
	t        *testing.T
	listener net.Listener
	client   *api.Client
}

func newPuppet(t *testing.T) *puppet {
	t.Parallel()
	dir, err := os.MkdirTemp("", "job") // t.TempDir can be too long for a socket
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	socket := filepath.Join(dir, "socket")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return &puppet{t, listener, api.NewClient(socket)}
}

type exchange struct {
	net.Conn
	request api.JobRequest
}

func (p *puppet) expect(method string) exchange {
	p.t.Helper()
	conn, err := p.listener.Accept()
	if err != nil {
		p.t.Fatal(err)
	}
	p.t.Cleanup(func() { conn.Close() })
	req, err := http.ReadRequest(bufio.NewReader(conn))
	if err != nil || req.Method != method {
		p.t.Fatalf("want a %s, got %v, %v", method, req, err)
	}
	x := exchange{Conn: conn}
	_ = json.NewDecoder(req.Body).Decode(&x.request)
	return x
}

func (x exchange) reply(status string, lines ...any) exchange {
	_, _ = x.Write([]byte("HTTP/1.0 " + status + "\r\n\r\n"))
	return x.send(lines...)
}

func (x exchange) send(lines ...any) exchange {
	for _, line := range lines {
		_ = json.NewEncoder(x).Encode(line)
	}
	return x
}

func (p *puppet) grant() exchange {
	p.t.Helper()
	return p.expect(http.MethodPut).reply("200 OK", api.Grant{Type: api.EventGranted, ID: "a"})
}

func (p *puppet) start() (j *Job, hold exchange) {
	started := make(chan error)
	go func() {
		var err error
		j, err = Start(p.t.Context(), p.client, "a", api.JobRequest{}, func(string) {})
		started <- err
	}()
	hold = p.grant()
	if err := <-started; err != nil {
		p.t.Fatal(err)
	}
	p.t.Cleanup(j.release)
	return j, hold
}

// run runs a script in the background, and returns its output and its result.
func (p *puppet) run(j *Job, script string, signals Signals) (*bufio.Scanner, <-chan error) {
	program, err := Find([]string{"sh", "-c", script})
	if err != nil {
		p.t.Fatal(err)
	}
	r, w, err := os.Pipe()
	if err != nil {
		p.t.Fatal(err)
	}
	p.t.Cleanup(func() { r.Close() })
	cmd, result := program.Command(), make(chan error, 1)
	cmd.Stdout, cmd.Stderr = w, nil
	go func() {
		defer w.Close()
		_, err := j.Run(cmd, signals)
		result <- err
	}()
	return bufio.NewScanner(r), result
}

func TestAJobThatARestartedDaemonWillNotTakeBackIsStopped(t *testing.T) {
	daemon := newPuppet(t)
	j, hold := daemon.start()
	_, result := daemon.run(j, "sleep 600", Signals{})

	hold.Close()
	daemon.expect(http.MethodPut).reply("503 Unavailable", api.Errorf(api.CodeUnprotected, "not now")).Close()
	again := daemon.expect(http.MethodPut)
	if hold.request.Assigned || !again.request.Assigned {
		t.Errorf("only work under way is assigned; got %+v, then %+v", hold.request, again.request)
	}
	again.reply("409 Conflict", api.Errorf(api.CodeNotTaking, "too late")).Close()
	daemon.expect(http.MethodGet).reply("200 OK", api.Summary{Reason: drain.Spot}).Close()

	if stopped, ok := errors.AsType[*StoppedError](<-result); !ok || stopped.Reason != drain.Spot {
		t.Errorf("got %v, want a stop for spot", stopped)
	}
}

func TestANoticeIsSignalledOnceForEachReasonAndNotBeforeTheCommandCanCatchIt(t *testing.T) {
	daemon := newPuppet(t)
	j, hold := daemon.start()
	hint, spot := api.Event{Type: api.EventNotice, Reason: drain.Rebalance}, api.Event{Type: api.EventNotice, Reason: drain.Spot}
	hold.send(hint)
	out, _ := daemon.run(j, `sleep 0.1; trap 'echo notice' USR1; trap 'echo stop; exit' TERM; while :; do sleep 0.02; done`,
		Signals{Notice: syscall.SIGUSR1})
	expect := func(line string) {
		t.Helper()
		if !out.Scan() || out.Text() != line {
			t.Fatalf("got %q, want %q", out.Text(), line)
		}
	}
	expect("notice")
	hold.send(spot)
	expect("notice")

	hold.Close()
	daemon.grant().send(hint, spot, api.Event{Type: api.EventStop, Deadline: time.Now().Add(time.Minute)})
	expect("stop")
}

func TestAnEarlierDeadlineBringsTheKillForward(t *testing.T) {
	daemon := newPuppet(t)
	j, hold := daemon.start()
	out, result := daemon.run(j, `trap '' TERM; echo ready; sleep 600`, Signals{})
	out.Scan()
	hold.send(api.Event{Type: api.EventStop, Deadline: time.Now().Add(time.Hour)}, api.Event{Type: api.EventStop, Deadline: time.Now()})
	if _, stopped := errors.AsType[*StoppedError](<-result); !stopped || out.Scan() {
		t.Error("the command was not stopped")
	}
}

func TestTheEndOfAJobIsRepeatedUntilHeardAndComesBeforeItsConnectionCloses(t *testing.T) {
	daemon := newPuppet(t)
	j, hold := daemon.start()
	go j.End()
	daemon.expect(http.MethodDelete).Close()
	end := daemon.expect(http.MethodDelete)

	_ = hold.SetReadDeadline(time.Now().Add(20 * time.Millisecond))
	if _, err := hold.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the hold was let go before the job had ended: %v", err)
	}
	end.reply("204 No Content").Close()
}

func TestFindTellsWhatAShellWouldOnlyLearnByTrying(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name, content string
		mode          os.FileMode
		status        int
	}{
		{"script", "#!/bin/sh -e\n", 0o755, 0},
		{"through env", "#!/usr/bin/env sh\n", 0o755, 0},
		{"env with options", "#!/usr/bin/env -S sh -e\n", 0o755, 0},
		{"not executable", "#!/bin/sh\n", 0o644, 126},
		{"no program", "\x00\x01", 0o755, 126},
		{"missing interpreter", "#!/no/such/python\n", 0o755, 127},
		{"missing behind env", "#!/usr/bin/env no-such-python\n", 0o755, 127},
		{"Windows line ends", "#!/bin/sh\r\n", 0o755, 127},
	} {
		path := filepath.Join(t.TempDir(), "work")
		if err := os.WriteFile(path, []byte(tc.content), tc.mode); err != nil {
			t.Fatal(err)
		}
		status := 0
		program, err := Find([]string{path, "arg"})
		if unstarted, ok := errors.AsType[*StartError](err); ok {
			status = unstarted.Status()
		} else if !slices.Equal(program.argv, []string{path, "arg"}) {
			t.Errorf("%s: would run %q", tc.name, program.argv)
		}
		if status != tc.status {
			t.Errorf("%s: status %d (%v), want %d", tc.name, status, err, tc.status)
		}
	}
}
