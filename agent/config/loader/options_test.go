package loader_test

import (
	"context"
	"fmt"
	"net"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/config/loader"
	"github.com/lastcalld/lastcall/drain"
)

// outsideStep has only Run, and an option of each kind.
type outsideStep struct {
	Labels  map[string]string       `mapstructure:"labels"`
	Headers map[string]drain.Secret `mapstructure:"headers"`
	Ratio   float64                 `mapstructure:"ratio"`
	Port    uint16                  `mapstructure:"port"`
	Tries   *int                    `mapstructure:"tries"`
	Hosts   []net.IP                `mapstructure:"hosts"`
	Tags    []string                `mapstructure:"tags"`
	Mode    string                  `mapstructure:"mode" oneof:"soft hard"`
	Token   drain.Secret            `mapstructure:"token" oneof:"right"`
	Retry   struct {
		Wait time.Duration `mapstructure:"wait" range:"1s 1m"`
	} `mapstructure:"retry"`
	After []string // untagged, so no option
}

func (*outsideStep) Run(context.Context, *drain.Env) error { return nil }

var outside = drain.Type{Name: "outside", Phase: drain.Stop, Timeout: time.Minute, New: func() drain.Step {
	return &outsideStep{Ratio: 1, Mode: "soft", Tags: []string{"a", "b"}}
}}

func TestAnOutsideStepsOptionsDecode(t *testing.T) {
	cfg, err := loader.Parse("c.yaml", []byte(`
steps:
  - {type: outside, timeout: 1m}
  - type: outside
    after: outside
    labels: {Team: Video, team: 010, a.b: 1.10}
    headers: {X-Token: hunter2}
    ratio: 0.25
    port: 0443
    tries: 0
    hosts: [192.0.2.1, "::1"]
    tags: c
    mode: Hard
    retry: {wait: 5s}
`), outside)
	if err != nil {
		t.Fatal(err)
	}
	want := &outsideStep{
		Labels: map[string]string{"Team": "Video", "team": "010", "a.b": "1.10"}, Headers: map[string]drain.Secret{"X-Token": "hunter2"},
		Ratio: 0.25, Port: 443, Tries: new(0), Hosts: []net.IP{net.ParseIP("192.0.2.1"), net.IPv6loopback}, Tags: []string{"c"}, Mode: "hard",
	}
	want.Retry.Wait = 5 * time.Second
	if got := cfg.Steps[1].Step; !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	if got := cfg.Steps[0].Step; !reflect.DeepEqual(got, outside.New()) {
		t.Errorf("the defaults became %+v", got)
	}
	if !cfg.Steps[0].TimeoutGiven || cfg.Steps[1].TimeoutGiven || cfg.Steps[1].Timeout != time.Minute {
		t.Errorf("the timeouts are wrong: %+v", cfg.Steps)
	}
}

func TestAnOutsideStepsMistakesNameTheirKeys(t *testing.T) {
	for option, want := range map[string]string{
		"labels: [a]":             `steps[0].labels: must be "key: value" pairs`,
		"labels: {a: [b]}":        `steps[0].labels.a: must be one value`,
		"labels: {a: b, a: c}":    `steps[0].labels.a: is set twice`,
		"ratio: half":             `steps[0].ratio: "half" is not a number`,
		"ratio: NaN":              `steps[0].ratio: "NaN" is not a number`,
		"port: 65536":             `steps[0].port: "65536" is not a number`,
		"port: -1":                `steps[0].port: "-1" is not a number`,
		"tries: 1.5":              `steps[0].tries: "1.5" is not a number`,
		"hosts: [192.0.2.1, far]": `steps[0].hosts[1]: invalid IP address`,
		"mode: hrad":              `did you mean "hard"?`,
		"token: hunter2":          `steps[0].token: the value is not known`,
		"retry: {wait: 2m}":       `steps[0].retry.wait: "2m" is out of range; use 1s to 1m`,
		"retry: {wiat: 2s}":       `steps[0].retry.wiat: unknown key; did you mean "wait"?`,
	} {
		_, err := loader.Parse("c.yaml", []byte("steps: [{type: outside, "+option+"}]"), outside)
		if got := fmt.Sprint(err); !strings.HasPrefix(got, "c.yaml:1: ") || !strings.Contains(got, want) || strings.Contains(got, "\n") {
			t.Errorf("%s\n got %s\nwant %s", option, got, want)
		}
	}
}
