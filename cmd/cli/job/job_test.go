package job

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cmd/cli/job/keeper"
	"github.com/lastcalld/lastcall/internal/words"
	"github.com/lastcalld/lastcall/test/proctest"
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
	shell    string // that runs its scripts, if not sh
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
	return &puppet{t: t, listener: listener, client: api.NewClient(socket)}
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
	// The id names the notice file, which tests that run side by side must not share.
	return p.expect(http.MethodPut).reply("200 OK", api.Grant{Type: api.EventGranted, ID: fmt.Sprintf("a-%p", p)})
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
	p.t.Cleanup(func() {
		j.release()
		os.Remove(j.NoticeFile())
	})
	return j, hold
}

// A trial is a shell script that runs as a job. Its functions "work" and "say" are those of proctest.
type trial struct {
	*proctest.Script
	t       *testing.T
	job     *Job
	hold    exchange
	signals chan os.Signal
	result  chan Result
}

// run starts a job, and the script under runner. The script's folder is watched for writers.
func (p *puppet) run(runner *Runner, body string) *trial {
	p.t.Helper()
	x := &trial{Script: proctest.New(p.t, body), t: p.t, signals: make(chan os.Signal, 1), result: make(chan Result, 1)}
	x.job, x.hold = p.start()
	if runner.Program.path == "" {
		runner.Program = Program{"/bin/sh", []string{"sh", "-c", `eval "$SCRIPT"`}}
		p.t.Cleanup(runner.Close)
	}
	if err := os.Mkdir(filepath.Join(x.Dir, "watched"), 0o755); err != nil {
		p.t.Fatal(err)
	}
	// The shell runs a file, as users' scripts do.
	script := cmp.Or(p.shell, "sh") + " " + words.Quote(x.Write("script", x.Argv[2]))
	go func() {
		result, err := runner.Run(x.job, Command{
			Env: []string{"SCRIPT=exec " + script}, Forward: x.signals, WatchDir: filepath.Join(x.Dir, "watched"),
		})
		if err != nil {
			p.t.Error(err)
		}
		x.result <- result
	}()
	return x
}

func (x *trial) notice(reason api.Reason) {
	x.hold.send(api.Event{Type: api.EventNotice, Reason: reason})
}

func (x *trial) stop(within time.Duration) {
	x.hold.send(api.Event{Type: api.EventStop, Reason: api.ReasonSpot, Deadline: time.Now().Add(within)})
}

// wait returns the result, and checks that the script said exactly these words.
func (x *trial) wait(said string) Result {
	x.t.Helper()
	select {
	case result := <-x.result:
		if got := strings.Join(x.Said(), " "); got != said {
			x.t.Errorf("the script said %q, want %q", got, said)
		}
		return result
	case <-time.After(time.Minute):
		x.t.Fatalf("the script has not ended, and said %q", x.Said())
		return Result{}
	}
}

func TestAJobThatARestartedDaemonWillNotTakeBackIsStopped(t *testing.T) {
	daemon := newPuppet(t)
	x := daemon.run(new(Runner), "work")
	x.Await("working")

	x.hold.Close()
	daemon.expect(http.MethodPut).reply("503 Unavailable", api.Errorf(api.CodeUnprotected, "not now")).Close()
	again := daemon.expect(http.MethodPut)
	if x.hold.request.Assigned || !again.request.Assigned {
		t.Errorf("only work under way is assigned; got %+v, then %+v", x.hold.request, again.request)
	}
	again.reply("409 Conflict", api.Errorf(api.CodeNotTaking, "too late")).Close()
	daemon.expect(http.MethodGet).reply("200 OK", api.Summary{Reason: api.ReasonSpot}).Close()

	result := x.wait("working")
	if stopped, ok := errors.AsType[*StoppedError](context.Cause(x.job.Stopping())); !ok || !result.Stopped || stopped.Reason != api.ReasonSpot {
		t.Errorf("got %+v and %v, want a stop for spot", result, stopped)
	}
}

func TestAStopEndsItsThreeContextsInTurnAndTheEarliestTimesWin(t *testing.T) {
	j, hold := newPuppet(t).start()
	late := time.Now().Add(time.Hour)
	hold.send(api.Event{Type: api.EventStop, Deadline: late, Until: late})
	<-j.Stopping().Done()
	if _, err := os.Stat(j.NoticeFile()); err != nil || !j.Noticed() || j.Halfway().Err() != nil {
		t.Errorf("at the stop: the notice file: %v; halfway: %v", err, j.Halfway().Err())
	}
	hold.send(api.Event{Type: api.EventStop, Deadline: time.Now(), Until: late.Add(time.Hour)})
	if <-j.Halfway().Done(); j.Saving().Err() != nil {
		t.Error("saving ended with the kill")
	}
	hold.send(api.Event{Type: api.EventStop, Deadline: late, Until: time.Now().Add(10 * time.Millisecond)})
	<-j.Saving().Done()
	if result, err := new(Runner).Run(j, Command{}); err != nil || !result.Stopped || result.Done() {
		t.Errorf("a stopped job ran its command: %+v, %v", result, err)
	}
}

func TestTheEndOfAJobIsRepeatedUntilHeardAndComesBeforeItsConnectionCloses(t *testing.T) {
	daemon := newPuppet(t)
	j, hold := daemon.start()
	go j.End(api.JobEnd{})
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
