package store

import (
	"encoding/json"
	"math/rand/v2"
	"regexp"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/agent/config/loader"
	"github.com/lastcalld/lastcall/hooks"
)

// A state that the machine cannot take would crash the daemon at every start.
func FuzzStateFile(f *testing.F) {
	cfg, err := loader.Parse("config", []byte(`
steps:
  - {type: command, name: leave, phase: cordon, run: ["true"], restore: ["true"]}
  - {type: command, name: checkpoint, phase: cordon, run: ["true"], after: [leave]}
  - {type: sqs, queue_url: "https://sqs.us-east-1.amazonaws.com/123456789012/encodes"}
  - {type: service, name: worker, unit: worker.service}
  - {type: s3, name: logs, bucket: example-logs, paths: [/var/log/worker]}`))
	if err != nil {
		f.Fatal(err)
	}
	whole := contents(f, "testdata/v1/"+fileName)
	// Each key in turn is lost, and each word becomes each other of its kind.
	seeds := []string{whole}
	for pattern, others := range map[string][]string{
		`"\w+":`:                            {`"lost":`},
		`"(cordon|stop|flush)"`:             {`"cordon"`, `"stop"`, `"flush"`},
		`"(pending|running|done|failed)"`:   {`"pending"`, `"running"`, `"done"`},
		`"(spot|lifecycle|manual)"`:         {`"spot"`, `"lifecycle"`, `"hibernate"`},
		`"Terminated"`:                      {`"InService"`, `"Detached"`, `"Warmed:Stopped"`},
		`"(started|planned|seen|deadline)"`: {`"ended"`, `"lapsed"`},
	} {
		for _, at := range regexp.MustCompile(pattern).FindAllStringIndex(whole, -1) {
			for _, other := range others {
				seeds = append(seeds, whole[:at[0]]+other+whole[at[1]:])
			}
		}
	}
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content string) {
		for _, boot := range []string{"same", "next"} {
			if found := parse([]byte(content)); found.State != nil {
				if boot == "same" {
					boot = found.State.Boot
				}
				live(t, cfg, boot, found)
			}
		}
	})
}

// live takes a machine through some minutes in which all that it asks for works.
func live(t *testing.T, cfg config.Config, boot string, found agent.Found) {
	now, instance := time.Date(2026, 3, 14, 9, 40, 10, 0, time.UTC), found.State.Instance
	machine := agent.NewMachine(cfg, boot, found, rand.New(rand.NewPCG(1, 2)), now)
	for _, first := range []agent.Event{
		agent.Identified{Instance: instance},
		agent.TargetRead{}, nil, nil, nil,
		agent.DrainAsked{DrainRequest: api.DrainRequest{Within: api.Duration(time.Minute)}}, nil, nil,
		agent.TargetRead{Target: hooks.InService},
		agent.ResumeAsked{}, nil,
	} {
		events := []agent.Event{first}
		for i := 0; i < len(events); i++ {
			if i > 100_000 {
				t.Fatal("the machine does not come to rest")
			}
			actions, _ := machine.Step(now, events[i])
			for _, action := range actions {
				if event := outcome(t, action); event != nil {
					events = append(events, event)
				}
			}
		}
		machine.Status()
		machine.Report()
		now = now.Add(40 * time.Second)
	}
}

func outcome(t *testing.T, action agent.Action) agent.Event {
	switch action := action.(type) {
	case agent.Save:
		if text, _ := json.Marshal(action.State); action.State != nil && !action.State.Valid() {
			t.Fatalf("it saves a state that it would not read: %s", text)
		}
	case agent.StartTask:
		if !action.Slot.Began.IsZero() {
			return agent.TaskReturned{Task: action.Task}
		}
	case agent.ReleaseMessage:
		if action.Return {
			return agent.MessageReturned{Job: action.Job}
		}
	case agent.Call:
		return agent.CallAnswered{Op: action.Op, Membership: hooks.Membership{Group: "workers", Lifecycle: "InService"}}
	}
	return nil
}
