package config_test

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
		if strings.Contains(cfg.Explain(), "step command never runs") != warns {
			t.Errorf("%s: want a warning: %t, got:\n%s", yaml, warns, cfg.Explain())
		}
	}
}
