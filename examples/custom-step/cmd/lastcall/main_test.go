package main

import (
	"os"
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/rig"
)

// The rig builds this module's cmd/lastcall, and runs it against the fake.
func TestMain(m *testing.M) { rig.Main(m) }

func configured(t *testing.T) (*rig.Rig, *fake.Queue) {
	t.Parallel()
	config, err := os.ReadFile("../../config.yaml")
	if err != nil {
		t.Fatal(err)
	}
	r := rig.New(t)
	r.Configure(string(config))
	return r, r.Cloud.AddQueue(fake.QueueOptions{Name: "scheduler"})
}

func TestEveryCommandKnowsTheStepAndHidesItsKey(t *testing.T) {
	r, _ := configured(t)
	for command, want := range map[string]string{
		"check":      "signing_key: (not shown)",
		"iam-policy": "arn:aws:sqs:*:123456789012:scheduler",
		"doctor":     "the queue exists",
		"rehearse":   "told the scheduler",
	} {
		if got := r.Run(command, "--config", r.ConfigFile); !strings.Contains(got.Stdout, want) || strings.Contains(got.Stdout+got.Stderr, "replace-this") {
			t.Errorf("%s should show %q, and no key: %+v", command, want, got)
		}
	}
}

func TestTheDaemonRunsAndRestoresTheStepWithThePrintedPolicy(t *testing.T) {
	r, queue := configured(t)
	if err := r.Cloud.SetPolicy([]byte(r.MustRun("iam-policy", "--config", r.ConfigFile))); err != nil {
		t.Fatal(err)
	}
	r.StartDaemon()
	r.MustRun("drain")
	r.WaitState(api.Drained)
	r.RestartDaemon()
	r.MustRun("resume")
	r.Eventually("the scheduler has heard twice", func() bool { return len(queue.Messages()) == 2 })
	if got := queue.Messages(); !strings.Contains(got[0].Body, `"leaving"`) || !strings.Contains(got[1].Body, `"back"`) {
		t.Errorf("the queue holds %+v", got)
	}
}
