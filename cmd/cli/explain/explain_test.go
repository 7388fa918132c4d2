package explain

import (
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/agent/config/loader"
)

func TestCheckWarnsOfAStepThatNoNoticeWouldRun(t *testing.T) {
	for yaml, warns := range map[string]bool{
		"steps: [{type: command, run: [a]}]":                                                     false,
		"steps: [{type: command, run: [a], reasons: [hibernate]}]":                               true,
		"steps: [{type: command, run: [a], reasons: [hibernate], phase: cordon}]":                false,
		"steps: [{type: command, run: [a], reasons: [rebalance]}]":                               true,
		"steps: [{type: command, run: [a], reasons: [rebalance, spot]}]":                         false,
		"steps: [{type: command, run: [a], reasons: [rebalance]}]\nrebalance: {action: replace}": false,
	} {
		cfg, err := loader.Parse("c.yaml", []byte(yaml))
		if err != nil {
			t.Fatal(err)
		}
		if strings.Contains(Config(cfg), "step command never runs") != warns {
			t.Errorf("%s: want a warning: %t, got:\n%s", yaml, warns, Config(cfg))
		}
	}
}

func TestCheckShowsOptionsButNoSecret(t *testing.T) {
	cfg, err := loader.Load("../../../agent/config/loader/testdata/full.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if text := Config(cfg); strings.Contains(text, "hunter2") || !strings.Contains(text, `env: ["(not shown)"]`) || !strings.Contains(text, "ttl: 20s") {
		t.Error(text)
	}
}

func TestCheckWarnsOfABusyWorkerThatNothingStops(t *testing.T) {
	for steps, warns := range map[string]bool{
		"":                         true,
		"{type: service, unit: a}": true,
		"{type: command, run: a}":  true,
		"{type: sqs, queue_url: 'https://sqs.us-east-1.amazonaws.com/123456789012/a'}": true,
		"{type: service, unit: a, quiet_signal: TSTP}":                                 false,
		"{type: service, unit: a, phase: cordon}":                                      false,
		"{type: command, run: a, phase: cordon}":                                       false,
		"{type: elb}":                                                                  false,
	} {
		cfg, err := loader.Parse("c.yaml", []byte("busy: [{http: 'http://u:hunter2@localhost/s?t=hunter2', field: n}]\nsteps: ["+steps+"]"))
		if err != nil {
			t.Fatal(err)
		}
		text := Config(cfg)
		if strings.Contains(text, "nothing tells the worker") != warns || !strings.Contains(text, "http, every 1s: true if n is set in the reply of http://localhost/s\n") {
			t.Errorf("%s: want a warning: %t, got:\n%s", steps, warns, text)
		}
	}
}

func TestCheckPointsFromAPausingSignalToQuietSignal(t *testing.T) {
	cfg, err := loader.Parse("c.yaml", []byte("steps: [{type: service, unit: a, signal: TSTP}]"))
	if text := Config(cfg); err != nil || !strings.Contains(text, "Warning: step service: ") || !strings.Contains(text, "quiet_signal") {
		t.Errorf("%v\n%s", err, text)
	}
}
