package probe_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/agent/probe"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/proc"
)

// ask returns "true", "false" or the error.
func ask(t *testing.T, look probe.Look) string {
	answer, err := look(t.Context())
	if err != nil {
		return err.Error()
	}
	return strconv.FormatBool(answer)
}

func TestAProcessProbeSeesAProcessChangeItsCommandLineAndExit(t *testing.T) {
	t.Parallel()
	mark := fmt.Sprint("probed-", os.Getpid())
	// The shell sleeps between lines, so a scan finds its CPU clock unchanged until it execs.
	worker := exec.Command("sh", "-c", `echo; read line; exec sh -c 'echo; read line' "$0" "$WORD"`, mark)
	worker.Env = append(os.Environ(), "WORD=working")
	input, _ := worker.StdinPipe()
	output, _ := worker.StdoutPipe()
	if err := worker.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = worker.Process.Kill(); _ = worker.Wait() }()
	running, working := probe.New(config.Probe{Process: mark}), probe.New(config.Probe{Process: mark + " working$"})
	expect := func(want string) {
		t.Helper()
		_, _ = output.Read(make([]byte, 1))
		if got := ask(t, running) + " " + ask(t, working); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		_, _ = io.WriteString(input, "\n")
	}
	expect("true false")
	expect("true true")
	if id, err := proc.Identify(worker.Process.Pid); err == nil {
		_ = id.Wait(t.Context()) // which leaves a zombie
	}
	expect("false false")
}

func TestAProcessProbeDoesNotFindItsOwnProcess(t *testing.T) {
	t.Parallel()
	if got := ask(t, probe.New(config.Probe{Process: `^` + os.Args[0]})); got != "false" {
		t.Error(got)
	}
}

func TestACommandProbeGoesByTheExitCode(t *testing.T) {
	t.Setenv("NOTIFY_SOCKET", "/the/daemon's")
	for script, want := range map[string]string{
		"exit 0": "true", "exit 1": "false", `test -z "$NOTIFY_SOCKET"`: "true", "read line": "false",
		"echo no broker; exit 2": "sh: exit status 2; its last output: no broker",
		"kill -9 $$":             "sh: signal: killed",
	} {
		argv := []string{"sh", "-c", script}
		inverted := strings.NewReplacer("true", "false", "false", "true").Replace(want)
		if got, not := ask(t, probe.New(config.Probe{Command: argv})), ask(t, probe.New(config.Probe{Command: argv, Not: true})); got != want || not != inverted {
			t.Errorf("%s gave %q, and with not %q", script, got, not)
		}
	}
	if got := ask(t, probe.New(config.Probe{Command: []string{"/no/such/program"}})); !strings.Contains(got, "no such file") {
		t.Error(got)
	}
}

func TestACommandThatIsGivenUpOnLeavesNoProcess(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "pid")
	ctx, cancel := context.WithCancel(t.Context())
	child := make(chan proc.ID, 1)
	go func() {
		defer cancel()
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			text, _ := os.ReadFile(file)
			if pid, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
				id, _ := proc.Identify(pid)
				child <- id
				return
			}
		}
	}()
	_, err := probe.New(config.Probe{Command: []string{"sh", "-c", `trap "" TERM; sleep 600 & echo $! >"$0"; wait`, file}, Timeout: time.Minute})(ctx)
	patience, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	if !errors.Is(err, context.Canceled) || (<-child).Wait(patience) != nil {
		t.Errorf("the look ended with %v, or its child lives on", err)
	}
}

func TestAnHTTPProbeReadsTheStatusOrAField(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/down":
			w.WriteHeader(http.StatusServiceUnavailable)
		case "/login":
			http.Redirect(w, r, "/", http.StatusFound)
		case "/page":
			fmt.Fprint(w, "<html>")
		case "/count":
			fmt.Fprintln(w, 3)
		case "/huge":
			fmt.Fprint(w, strings.Repeat(" ", 5<<20))
		case "/private":
			if _, password, _ := r.BasicAuth(); password != "hunter2" {
				w.WriteHeader(http.StatusUnauthorized)
			}
		default:
			fmt.Fprint(w, `{"n":2,"half":0.5,"minus":-1,"zero":0.0,"yes":true,"no":false,"null":null,"text":"x","blank":"","quoted":"0",
				"list":[0],"none":[],"map":{"a.b":1},"bare":{},"queues":[{"size":0},{"size":4}]}`)
		}
	}))
	defer server.Close()
	address := strings.Replace(server.URL, "//", "//user:hunter2@", 1)
	for want, cases := range map[string][]string{
		"true": {"/", "/page", "/private", "/count .", "/ n", "/ half", "/ minus", "/ yes", "/ text", "/ list", "/ map", `/ map.a\.b`,
			"/ queues.1.size", "/ .queues[1].size", "/ queues.#(size>3)#"},
		"false": {"/down", "/login", "/ zero", "/ no", "/ null", "/ blank", "/ quoted", "/ none", "/ bare", "/ queues.0.size", "/ queues.#(size>4)#"},

		"the reply has no field nn":            {"/ nn"},
		"the reply is 503 Service Unavailable": {"/down n"},
		"the reply is not JSON":                {"/page n"},
		"the reply is over the limit of 4 MiB": {"/huge n"},
	} {
		for _, c := range cases {
			path, field, _ := strings.Cut(c, " ")
			if got := ask(t, probe.New(config.Probe{HTTP: drain.Secret(address + path), Field: field, Timeout: time.Minute})); got != want {
				t.Errorf("%s gave %s, want %s", c, got, want)
			}
		}
	}
}

func TestARefusedConnectionIsFalseAndASilentServerNoAnswer(t *testing.T) {
	t.Parallel()
	const nobody = "http://127.0.0.1:1/?token=hunter2"
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer silent.Close()
	rude := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer rude.Close()
	for _, c := range []struct {
		probe config.Probe
		want  string
	}{
		{config.Probe{HTTP: nobody}, "false"},
		{config.Probe{HTTP: nobody, Not: true}, "true"},
		{config.Probe{HTTP: nobody, Field: "idle", Not: true}, "false"},
		{config.Probe{HTTP: drain.Secret(silent.URL), Timeout: 50 * time.Millisecond}, "no answer in 50ms"},
		{config.Probe{HTTP: drain.Secret(rude.URL + "/?token=hunter2")}, "EOF"},
	} {
		if got := ask(t, probe.New(c.probe)); got != c.want {
			t.Errorf("%+v gave %s, want %s", c.probe, got, c.want)
		}
	}
}

type service struct {
	drain.Step
	started bool
	err     error
}

func (s service) Started(context.Context) (bool, error) { return s.started, s.err }

func TestStartedWaitsForEveryServiceStep(t *testing.T) {
	for want, last := range map[string]service{"true": {started: true}, "false": {}, "step c: no bus": {err: errors.New("no bus")}} {
		if got := ask(t, probe.Started([]drain.Spec{{Name: "a"}, {Name: "b", Step: service{started: true}}, {Name: "c", Step: last}})); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
