package sim_test

import (
	"time"

	"pgregory.net/rapid"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
)

// A schedule is one random life of an instance: its set-up, and what happens to it.
type schedule struct {
	Seed              uint64
	Hook              fake.Hook // ours; the group lacks it if it has no name
	ForeignHook       bool
	BalancerDrain     time.Duration
	WarmPool          bool
	CapacityRebalance bool
	NoReplacements    bool // AWS finds no pool for one
	Weighted          bool // three instances of weight 4, for a desired capacity of 10
	Retain            bool // and the foreign hook ends in ABANDON
	ProtectNew        bool
	TagsInIMDS        bool
	Mode              config.ProtectionMode
	Linger            time.Duration
	Rebalance         config.RebalanceAction
	LaunchHook        bool
	Worker            *workerPlan
	Steps             []stepPlan
	Moves             []move
}

type stepPlan struct {
	Phase     drain.Phase
	Length    time.Duration
	Manner    string
	Chained   bool // it comes after the step before it
	Special   bool // in flush it starts early and follows; in the other phases it quiets first
	Reasons   []drain.Reason
	Restoring int // attempts to restore that fail
}

type move struct {
	After  time.Duration // the move before it
	What   string
	Length time.Duration
	Manner string
	Fault  fake.Fault
}

func seconds(choices ...int) *rapid.Generator[time.Duration] {
	return rapid.Map(rapid.SampledFrom(choices), func(n int) time.Duration { return time.Duration(n) * time.Second })
}

func oneOf[Choice any](t *rapid.T, label string, choices ...Choice) Choice {
	return rapid.SampledFrom(choices).Draw(t, label)
}

var schedules = rapid.Custom(func(t *rapid.T) schedule {
	return schedule{
		Seed: rapid.Uint64().Draw(t, "seed"),
		Hook: oneOf(t, "hook",
			fake.Hook{Name: "lastcall", Heartbeat: 5 * time.Minute},
			fake.Hook{Name: "lastcall", Heartbeat: time.Minute},
			fake.Hook{Name: "lastcall", Heartbeat: time.Minute, Global: 4 * time.Minute},
			fake.Hook{}),
		ForeignHook:       rapid.Bool().Draw(t, "foreign hook"),
		BalancerDrain:     seconds(0, 20, 150).Draw(t, "balancer drain"),
		WarmPool:          rapid.Bool().Draw(t, "warm pool"),
		CapacityRebalance: rapid.Bool().Draw(t, "capacity rebalance"),
		NoReplacements:    oneOf(t, "no replacements", false, false, true),
		Weighted:          oneOf(t, "weighted", false, false, true),
		Retain:            oneOf(t, "retain", false, false, true),
		TagsInIMDS:        rapid.Bool().Draw(t, "tags in IMDS"),
		ProtectNew:        rapid.Bool().Draw(t, "protect new"),
		Mode:              oneOf(t, "mode", config.ModeAuto, config.ModeAlways),
		Linger:            seconds(60, 0, 5).Draw(t, "linger"),
		Rebalance:         oneOf(t, "rebalance", config.RebalanceAuto, config.RebalanceNotify, config.RebalancePause, config.RebalanceReplace),
		LaunchHook:        oneOf(t, "launch hook", false, false, true),
		Worker:            oneOf(t, "worker", nil, nil, &workerPlan{}, &workerPlan{Lag: 3 * time.Second, Warmup: 15 * time.Second}, &workerPlan{Warmup: 100 * time.Second}),
		Steps:             rapid.SliceOfN(stepPlans, 0, 5).Draw(t, "steps"),
		Moves:             rapid.SliceOfN(moves, 4, 24).Draw(t, "moves"),
	}
})

var stepPlans = rapid.Custom(func(t *rapid.T) stepPlan {
	return stepPlan{
		Phase:     oneOf(t, "phase", drain.Phases...),
		Length:    seconds(1, 0, 10, 200).Draw(t, "length"),
		Manner:    oneOf(t, "manner", "polite", "stubborn", "deaf", "failing", "failing once", "forcing"),
		Reasons:   oneOf(t, "reasons", nil, nil, []drain.Reason{drain.Spot}, []drain.Reason{drain.Lifecycle}, []drain.Reason{drain.Manual, drain.Spot}),
		Chained:   rapid.Bool().Draw(t, "chained"),
		Special:   rapid.Bool().Draw(t, "special"),
		Restoring: oneOf(t, "restoring", 0, 0, 3),
	}
})

var moves = rapid.Custom(func(t *rapid.T) move {
	m := move{
		// Mostly whole seconds, so that things often happen at the same instant.
		After: seconds(0, 1, 2, 5, 20, 60).Draw(t, "after") + oneOf(t, "offset", 0, 0, 300*time.Millisecond),
		What: oneOf(t, "what", "job", "restart", "fault", "job", "spot", "force out", "scale in", "job", "fault", "drain", "resume",
			"kill", "rebalance", "maintenance", "cancel maintenance", "hibernate", "leave pool", "nonsense", "reboot",
			"clear flag", "fill disk", "replace root", "shutdown", "probed work", "probed work"),
	}
	switch m.What {
	case "job":
		m.Length = seconds(30, 0, 2, 90, 400).Draw(t, "length")
		m.Manner = oneOf(t, "manner", "held", "stubborn", "ttl", "assigned", "message")
	case "restart":
		m.Length = seconds(0, 1, 15, 150).Draw(t, "downtime")
		m.Manner = oneOf(t, "state", "", "", "", "erased", "damaged", "replaced")
	case "probed work":
		m.Length = seconds(30, 2, 200).Draw(t, "length")
	case "fill disk":
		m.Length = seconds(5, 60).Draw(t, "length")
	case "spot":
		m.Length = seconds(120, 108, 30).Draw(t, "left")
	case "drain":
		m.Length = seconds(0, 20, 120).Draw(t, "within")
		m.Manner = oneOf(t, "manner", "", "", "terminate")
	case "maintenance":
		m.Length = seconds(300, 700).Draw(t, "in")
	case "nonsense":
		m.Length = seconds(10).Draw(t, "length")
		m.Fault.On = oneOf(t, "path", "spot/instance-action", "autoscaling/target-lifecycle-state", "events/recommendations/rebalance")
		m.Manner = oneOf(t, "body", "", "<html>", "{}", "Terminating")
	case "fault":
		m.Length = seconds(8, 2, 45).Draw(t, "length")
		m.Fault = fake.Fault{
			On: oneOf(t, "on", "SetInstanceProtection", "aws", "imds", "DescribeAutoScalingInstances", "CompleteLifecycleAction", "route53"),
			Kind: oneOf(t, "kind", fake.HangAnswer, fake.Throttle, fake.LoseAnswer, fake.Hang, fake.ServerError, fake.Reset,
				fake.Deny, fake.DelayAnswer, fake.Delay),
			Fraction: oneOf(t, "fraction", 0, 0.5),
			Delay:    seconds(3, 12).Draw(t, "delay"),
		}
	}
	return m
})
