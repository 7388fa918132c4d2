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
	"github.com/lastcalld/lastcall/drain"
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
		func(m *agent.Machine) { m.Identified(instance) },
		(*agent.Machine).TargetUnreadable, nil, nil, nil,
		func(m *agent.Machine) { _ = m.RequestDrain(api.DrainRequest{Within: api.Duration(time.Minute)}) }, nil, nil,
		func(m *agent.Machine) { m.TargetSeen(hooks.InService) },
		func(m *agent.Machine) { _ = m.Resume() }, nil,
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
	case agent.OrderStep:
		if action.Kind == drain.Begin {
			return func(m *agent.Machine) { m.StepReturned(action.DrainID, action.Step.Name, nil) }
		}
	case agent.Restore:
		return func(m *agent.Machine) { m.Restored(action.Change, nil) }
	case agent.ReleaseMessage:
		if action.Return {
			return func(m *agent.Machine) { m.MessageReturned(action.Job, nil) }
		}
	case agent.Call:
		return map[agent.Op]agent.Event{
			agent.ReadMembership: func(m *agent.Machine) {
				m.MembershipRead(hooks.Membership{Group: "workers", Lifecycle: "InService"}, nil)
			},
			agent.Protect:   func(m *agent.Machine) { m.ProtectionAnswered(nil) },
			agent.Unprotect: func(m *agent.Machine) { m.ProtectionAnswered(nil) },
			agent.Heartbeat: func(m *agent.Machine) { m.HeartbeatAnswered(nil) },
			agent.Complete:  func(m *agent.Machine) { m.CompletionAnswered(nil) },
			agent.Terminate: func(m *agent.Machine) { m.TerminationAnswered(nil) },
		}[action.Op]
	}
	return nil
}
