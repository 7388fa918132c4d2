package command_test

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/command"
	"github.com/lastcalld/lastcall/drain/draintest"
	"github.com/lastcalld/lastcall/drain/finding"
	"github.com/lastcalld/lastcall/test/proctest"
)

func argv(words ...string) (templates []drain.Template) {
	for _, word := range words {
		templates = append(templates, drain.Template(word))
	}
	return templates
}

func shell(line string) []drain.Template { return argv("sh", "-c", line) }

func newEnv(t *testing.T) *drain.Env {
	env, host := draintest.NewEnv(t, cloud.Instance{ID: "i-0abc", Group: "a b; $(c)"}, aws.Config{})
	host.Ends = time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	return env
}

// logged runs the step, and returns the lines of output that it logged.
func logged(t *testing.T, step *command.Step) (lines []string, err error) {
	core, logs := observer.New(zap.InfoLevel)
	env := newEnv(t)
	env.Log = zap.New(core)
	err = step.Run(t.Context(), env)
	for _, entry := range logs.FilterMessage("output").All() {
		lines = append(lines, fmt.Sprint(entry.ContextMap()["line"]))
	}
	return lines, err
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func TestACommandLearnsOfTheDrainAndNothingOfSystemd(t *testing.T) {
	t.Setenv("NOTIFY_SOCKET", "/nowhere")
	t.Setenv("WATCHDOG_USEC", "1")
	lines, err := logged(t, &command.Step{Env: []drain.Secret{"MODE=a=b"}, Command: argv("sh", "-c",
		`echo $LASTCALL_REASON $LASTCALL_INSTANCE_ID $LASTCALL_DEADLINE $MODE $NOTIFY_SOCKET $WATCHDOG_USEC; echo "$1" >&2`, "sh", "{group}")})

	if want := []string{"spot i-0abc 2030-01-02T03:04:05Z a=b", "a b; $(c)"}; err != nil || !slices.Equal(lines, want) {
		t.Errorf("got %q, %v; want %q", lines, err, want)
	}
}

func TestACommandRunsAsItsUserWithoutTheDaemonsKeys(t *testing.T) {
	nobody, err := user.Lookup("nobody")
	if err != nil || os.Getuid() != 0 {
		t.Skip("only root can become another user")
	}
	for _, name := range []string{"AWS_SECRET_ACCESS_KEY", "https_proxy", "DATABASE_URL"} {
		t.Setenv(name, "dummy")
	}
	t.Setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
	lines, err := logged(t, &command.Step{User: "nobody", Command: shell(`echo $(id -u) $(id -G) $USER $HOME $AWS_ENDPOINT_URL $AWS_SECRET_ACCESS_KEY $https_proxy $DATABASE_URL`)})

	if want := []string{nobody.Uid + " " + nobody.Gid + " nobody " + nobody.HomeDir + " http://127.0.0.1:1"}; err != nil || !slices.Equal(lines, want) {
		t.Errorf("got %q, %v; want %q", lines, err, want)
	}
}

func TestTheDaemonsCredentialsAndProxyReachNoOutput(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "http://user:dummy-password@127.0.0.1:1")
	t.Setenv("AWS_SECRET_KEY", "dummy-key")
	t.Setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN", "dummy-token")
	_, err := logged(t, &command.Step{Command: shell(`echo $HTTPS_PROXY ${HTTPS_PROXY#*//} $AWS_SECRET_KEY $AWS_CONTAINER_AUTHORIZATION_TOKEN; exit 1`)})

	wantError(t, err, "output: $HTTPS_PROXY user:$HTTPS_PROXY@127.0.0.1:1 $AWS_SECRET_KEY $AWS_CONTAINER_AUTHORIZATION_TOKEN")
}

func TestARestoreThatStartsAProgramInTheBackgroundIsToldWhatToDoInstead(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]int{"sleep 600 &": 1, "true": 0} {
		core, logs := observer.New(zap.WarnLevel)
		env := newEnv(t)
		env.Log = zap.New(core)
		err := (&command.Step{Undo: shell(line)}).Restore(t.Context(), env)
		if err != nil || logs.FilterMessageSnippet("systemctl start").Len() != want {
			t.Errorf("%s: Restore returned %v, and logged %v", line, err, logs.All())
		}
	}
}

func TestAFloodIsLoggedWithinBoundsAndItsEndExplainsTheFailure(t *testing.T) {
	t.Parallel()
	lines, err := logged(t, &command.Step{Command: shell(`head -c 5000000 /dev/zero | tr '\0' x; echo; seq 300000; printf 'disk full'; exit 3`)})

	wantError(t, err, "sh: exit status 3; its last output: 299997 | 299998 | 299999 | 300000 | disk full")
	if len(lines) != 205 || len(lines[0]) > 1010 || lines[204] != "disk full" {
		t.Errorf("logged %d lines, the first of %d bytes", len(lines), len(lines[0]))
	}
}

func TestTheStepsVariablesReachNeitherLogNorError(t *testing.T) {
	t.Parallel()
	lines, err := logged(t, &command.Step{
		Env: []drain.Secret{"SHORT=s3cr", "TOKEN=s3cr3t-value", "KEY=first s3cr3t line\nsecond s3cr3t line"},
		// The token comes whole, in two writes, and at every place across a long line's cut.
		Command: shell(`echo "$TOKEN"; echo "$KEY"; printf s3; sleep 0.05; echo cr3t-value
			for width in $(seq 1000 1040); do printf "x%${width}s\n" "$TOKEN"; done; echo "$TOKEN"; exit 1`),
	})

	wantError(t, err, "$TOKEN")
	if all := strings.Join(lines, "\n") + err.Error(); strings.Contains(all, "s3") || strings.Contains(all, "value") {
		t.Errorf("a secret shows in %q", strings.Fields(all))
	}
}

func TestChildrenLeftBehindAreEndedAndStallNothing(t *testing.T) {
	t.Parallel()
	script := proctest.New(t, `trap '' TERM; sleep 600 & echo $! >child; setsid sh -c 'while [ -e child ]; do sleep 0.1; done' & work`)
	env := newEnv(t)
	run := proctest.RunStep(t, &command.Step{Command: argv(script.Argv...)}, env)
	script.Await("working")
	child := script.Process("child")
	script.Finish()

	if err := errors.Join(run.Wait(), child.Wait(t.Context())); err != nil {
		t.Error(err)
	}
	if env.Saved != nil {
		t.Errorf("a command without restore left the record %s", env.Saved)
	}
}

func TestWhenTimeIsUpTheWholeGroupGetsSIGTERMAndThenSIGKILL(t *testing.T) {
	t.Parallel()
	// The shell dies at once. Its child must still get the time up to the kill.
	script := proctest.New(t, `echo $$ >shell; (trap 'say TERM' TERM; while [ ! -s child ]; do :; done; work; say tidied; exec sleep 600) & echo $! >child; wait`)
	run := proctest.RunStep(t, &command.Step{Command: argv(script.Argv...)}, newEnv(t))
	script.Await("working")
	parent, child := script.Process("shell"), script.Process("child")

	run.TimeUp()
	script.Await("TERM")
	if err := parent.Wait(t.Context()); err != nil {
		t.Fatal(err)
	}
	script.Finish()
	script.Await("tidied")
	run.Kill()

	wantError(t, run.Wait(), "stopped before it had finished")
	if err := child.Wait(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestACommandThatIsCalledOffIsEndedAndThenUndone(t *testing.T) {
	t.Parallel()
	script := proctest.New(t, `trap '' TERM; echo $$ >shell; work`)
	undo := proctest.New(t, `say $LASTCALL_REASON`)
	step, env := &command.Step{Command: argv(script.Argv...), Undo: argv(undo.Argv...)}, newEnv(t)
	run := proctest.RunStep(t, step, env)
	script.Await("working")
	process := script.Process("shell")

	run.CallOff()
	if err := run.Wait(); !errors.Is(err, drain.ErrCalledOff) || env.Saved == nil {
		t.Fatalf("Run returned %v, with the record %s", err, env.Saved)
	}
	err := step.Restore(t.Context(), &drain.Env{Log: env.Log, Reason: env.Reason, Saved: env.Saved})
	if err != nil || process.Alive() || !slices.Equal(undo.Said(), []string{"spot"}) {
		t.Errorf("Restore returned %v, having said %q; the command is alive: %t", err, undo.Said(), process.Alive())
	}
}

func TestASecondRunNeverMeetsAnOrphanOfTheFirst(t *testing.T) {
	t.Parallel()
	// As after a SIGKILL of the daemon: the leader is gone, and its child works on.
	first := proctest.New(t, `trap '' TERM; (while [ ! -s child ]; do :; done; work) & echo $! >child`)
	group := first.Start()
	env := newEnv(t)
	if err := drain.Save(env, map[string]any{"group": group}); err != nil {
		t.Fatal(err)
	}
	orphan := first.Process("child")

	second := proctest.New(t, "work")
	run := proctest.RunStep(t, &command.Step{Command: argv(second.Argv...)}, env)
	second.Await("working")
	if orphan.Alive() {
		t.Error("the orphan still runs")
	}
	second.Finish()
	if err := run.Wait(); err != nil {
		t.Error(err)
	}
}

func TestWhatCannotRunFailsItsCheckAndLeavesNothingToUndo(t *testing.T) {
	t.Parallel()
	for text, step := range map[string]command.Step{
		"not found in $PATH":       {Command: argv("no-such-program")},
		"no such file":             {Command: argv("/no/such/program")},
		"permission denied":        {Command: argv(proctest.New(t, "").Write("script", "true"))},
		"unknown user":             {Command: argv("true"), User: "no-such-user"},
		"{public_ip} has no value": {Command: argv("echo", "/data/{public_ip}")},
	} {
		step.Undo = argv("true", "{reason}")
		env := newEnv(t)
		wantError(t, step.Run(t.Context(), env), text)
		if env.Saved != nil {
			t.Errorf("%s: there is a record, %s", text, env.Saved)
		}
		env.Reason = ""
		found := step.Check(t.Context(), env)
		if found[0].Level != finding.Failure || !strings.Contains(found[0].Message, text) || step.User == "" && found[1].Level != finding.OK {
			t.Errorf("%s: Check found %+v", text, found)
		}
	}
}

func TestBadOptionsNameTheirKeyAndNoSecret(t *testing.T) {
	for want, step := range map[string]command.Step{
		"run: give the program":      {},
		"run: no shell splits":       {Command: argv("/usr/bin/checkpoint --now")},
		"restore: no shell splits":   {Command: argv("true"), Undo: argv("systemctl start worker")},
		"run: ./checkpoint is":       {Command: argv("./checkpoint")},
		"env: entry 2 is not of the": {Command: argv("/opt/my app/run"), Env: []drain.Secret{"A=", "s3cr3t"}},
	} {
		if err := step.Validate(); err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "s3cr3t") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
