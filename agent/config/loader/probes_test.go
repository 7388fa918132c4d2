package loader_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/agent/config/loader"
)

func TestProbesAddUpAcrossFilesAndGetNamesAndIntervals(t *testing.T) {
	t.Setenv("LASTCALL_HOOK_ABANDON_ON_FAILURE", "yes")
	cfg, err := loader.Load(folder(t,
		"config.yaml", "busy: [{process: 'a\\.b'}, {name: process, unit: w@*, not: true, interval: 3s}]\nready: [{process: c}]",
		"conf.d/a.yaml", "busy: [{command: [on, 010], timeout: 1m}]\nhook: {launch_name: boot}"))
	if err != nil {
		t.Fatal(err)
	}
	want := []config.Probe{
		{Name: "process-2", Process: `a\.b`, Interval: time.Second},
		{Name: "process", Unit: "w@*", Not: true, Interval: 3 * time.Second},
		{Name: "command", Command: []string{"on", "010"}, Interval: 5 * time.Second, Timeout: time.Minute},
	}
	if !reflect.DeepEqual(cfg.Busy, want) || cfg.Ready[0].Name != "process" || cfg.Hook != (config.Hook{Name: "lastcall", LaunchName: "boot", AbandonOnFailure: true}) {
		t.Errorf("got %+v", cfg)
	}
}

func TestABadProbeIsOneErrorThatNamesIt(t *testing.T) {
	for options, want := range map[string]string{
		"not: true":                        `busy[0]: probe "builds": looks at nothing`,
		"process: ''":                      `busy[0]: probe "builds": looks at nothing`,
		"process: a, unit: b":              `busy[0]: probe "builds": has process and unit`,
		"porcess: a":                       `busy[0].porcess: probe "builds": unknown key; did you mean "process"?`,
		"process: '(a'":                    `busy[0].process: probe "builds": is not a regular expression (missing closing )`,
		`process: "\bworker"`:              `has a control character`,
		`process: ‘worker’`:                `or a curly quote`,
		`process: "a\.b"`:                  `put a value that has a backslash in single quotes`,
		"process: 'a|'":                    `would match every process`,
		"process: a, field: b":             `busy[0].field: probe "builds": is a path into a JSON reply`,
		"process: a, interval: 1":          `busy[0].interval: probe "builds": 1 has no unit`,
		"process: a, interval: 0s":         `out of range; use 10ms to 1h`,
		"children_of: rq@.service":         `busy[0].children_of: probe "builds": rq@.service is a template`,
		"unit: two words":                  `busy[0].unit: probe "builds": `,
		"http: 'localhost:80/?t=hunter2'":  `busy[0].http: probe "builds": is not a URL`,
		"command: who | grep .":            `busy[0].command: probe "builds": must be a list, such as [sh, -c, "who | grep ."]`,
		"command: ['']":                    `give the program and its arguments as a list`,
		"command: [bin/busy]":              `neither an absolute path nor a name`,
		"command: [pgrep -f worker]":       `no shell splits this line`,
		"unit: a}, {name: Builds, unit: b": `busy[1].name: "Builds" is taken at c.yaml:1`,
	} {
		_, err := loader.Parse("c.yaml", []byte("busy: [{name: builds, "+options+"}]"))
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "\n") || strings.Contains(got, "hunter2") {
			t.Errorf("%s\n got %s\nwant %s", options, got, want)
		}
	}
}

func TestARelativePathIsRefused(t *testing.T) {
	for _, text := range []string{"socket: lastcall.sock", "state_dir: state", "state_dir: ../state", "state_dir: ~/state", "socket: $RUNTIME/s", "socket: '@abstract'"} {
		if _, err := loader.Parse("c.yaml", []byte(text)); !strings.Contains(fmt.Sprint(err), "must be a full path") {
			t.Errorf("%s gave %v", text, err)
		}
	}
}

func TestANameIsTheSameHoweverItsAccentsAreEncoded(t *testing.T) {
	const composed, decomposed = "caf\u00e9", "cafe\u0301"
	cfg := parse(t, "busy: [{name: "+decomposed+", unit: a}]\nsteps: [{type: elb, name: "+decomposed+"}, {type: ecs, name: हिन्दी, after: "+composed+"}, {type: elb, after: "+decomposed+"}]")
	if got := fmt.Sprint(cfg.Busy[0].Name, cfg.Steps[1].After, cfg.Steps[2].After, names(cfg)); got != strings.ReplaceAll("X[X] [X]X हिन्दी elb", "X", composed) {
		t.Errorf("got %+q", got)
	}
	if _, err := loader.Parse("c.yaml", []byte("steps: [{type: elb, name: "+composed+"}, {type: ecs, name: "+decomposed+"}]")); !strings.Contains(fmt.Sprint(err), "is taken") {
		t.Errorf("two steps of one name gave %v", err)
	}
}

func TestAPauseThatWasAskedForOutlastsAFleetsLongestDelay(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"": 10 * time.Minute, "rebalance: {action: pause}": 130 * time.Minute, "rebalance: {action: pause, idle_limit: 10m}": 10 * time.Minute,
	} {
		if got := parse(t, text).Rebalance.PauseLimit(); got != want {
			t.Errorf("%q gave %s", text, got)
		}
	}
}
