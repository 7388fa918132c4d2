package doctor_test

import (
	"regexp"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/cmd/cli/doctor"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
)

func TestEachProbeIsAskedAndTheLaunchHookLookedFor(t *testing.T) {
	for _, c := range []struct{ yaml, launchHook, want string }{
		{"busy: [{name: a, command: 'true'}]", "", `ok +busy a +true: busy \(true if \[true\] exits 0\)\nWARN +busy +.*nothing tells the worker`},
		{"busy: [{name: a, command: 'true', not: true}]", "", `ok +busy a +false: idle \(true unless`},
		{"busy: [{name: a, command: [sh, -c, 'echo oops; exit 2']}]", "", `FAIL +busy a +sh: exit status 2.*oops`},
		{"ready: [{command: 'false'}]", "lastcall-launch", `WARN +ready command +false`},
		{"ready: [{command: 'true'}]", "lastcall-launch", `ok +launch hook +lastcall-launch gives a new instance 5m`},
		{"ready: [{command: 'true'}]", "", `WARN +launch hook .*\n.*put-lifecycle-hook .*lastcall-launch .*LAUNCHING`},
		{"hook: {launch_name: bot}", "boot", `FAIL +launch hook .*to have lastcall complete boot`},
	} {
		group := fake.GroupOptions{Hooks: []fake.Hook{{Name: "lastcall"}}}
		if c.launchHook != "" {
			group.Hooks = append(group.Hooks, fake.Hook{Name: c.launchHook, Launch: true, Heartbeat: 5 * time.Minute})
		}
		report := doctor.Examine(t.Context(), settings(t, c.yaml), faketest.InGroup(t, group).Session, doctor.Options{})
		if !regexp.MustCompile(c.want).MatchString(report.String()) {
			t.Errorf("%s: want %s, got:\n%s", c.yaml, c.want, report)
		}
	}
}

func TestAWarmPoolWithoutALaunchHookIsAWarning(t *testing.T) {
	for _, hasHook := range []bool{false, true} {
		host := faketest.InGroup(t, fake.GroupOptions{WarmPool: fake.WarmedStopped, Hooks: []fake.Hook{{Name: "other", Launch: hasHook}}})
		report := doctor.Examine(t.Context(), settings(t, ""), host.Session, doctor.Options{}).String()
		if regexp.MustCompile(`WARN +launch hook .*user data`).MatchString(report) == hasHook {
			t.Errorf("the group has a launch hook: %t; got:\n%s", hasHook, report)
		}
	}
}
