package cli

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
		if strings.Contains(explain(cfg), "step command never runs") != warns {
			t.Errorf("%s: want a warning: %t, got:\n%s", yaml, warns, explain(cfg))
		}
	}
}

func TestCheckShowsOptionsButNoSecret(t *testing.T) {
	cfg, err := loader.Load("../../agent/config/loader/testdata/full.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if text := explain(cfg); strings.Contains(text, "hunter2") || !strings.Contains(text, `env: ["(not shown)"]`) || !strings.Contains(text, "ttl: 20s") {
		t.Error(text)
	}
}
