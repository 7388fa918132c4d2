package e2e

import (
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/test/rig"
)

func TestABadConfigExits78AndNamesEveryKey(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Configure("protection: {lingre: 1m}")
	r.WriteFile("conf.d/app.yaml", "steps:\n  - type: command\n    run: echo hello\n")
	for _, command := range []string{"daemon", "check", "doctor", "iam-policy"} {
		got := r.Run(command, "--config", r.ConfigFile)
		if got.Code != 78 || got.Stdout != "" ||
			!strings.Contains(got.Stderr, `protection.lingre: unknown key; did you mean "linger"?`) ||
			!strings.Contains(got.Stderr, "conf.d/app.yaml:3: steps[0].run: must be a list, such as [echo, hello]") {
			t.Errorf("%s: %+v", command, got)
		}
	}
}

func TestCheckShowsTheDrainAndContactsNothing(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Configure(`
steps:
  - {type: s3, bucket: example-logs, paths: /var/log/app}
  - {type: command, name: goodbye, run: [echo, "so long"], reasons: spot}
  - {type: elb}
`)
	_, got, _ := strings.Cut(r.MustRun("check", "--config", r.ConfigFile), "give it:\n")
	want := `
cordon, until 1m25s
  refuse new jobs, tell running ones, and wait for them
  elb (timeout 1h)

stop, until 1m40s
  stop the jobs that still run
  goodbye (command, timeout 2m, only for spot)
    run: [echo, "so long"]

flush, until 1m55s
  s3 (timeout 2m, begins at the notice)
    bucket: example-logs
    paths: [/var/log/app]
  then complete the hook, if it is open
`
	if got != want {
		t.Errorf("got:%s", got)
	}
	if calls := r.Count("imds") + r.Count("aws"); calls > 0 {
		t.Errorf("check made %d calls", calls)
	}
}
