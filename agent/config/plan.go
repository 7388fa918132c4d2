package config

import (
	"strings"
	"time"

	"github.com/lastcalld/lastcall/drain"
)

// Plan returns what the config says about every drain.
func (c Config) Plan() *drain.Plan {
	return &drain.Plan{Steps: c.Steps, StopReserve: c.Drain.Reserve.Stop, FlushReserve: c.Drain.Reserve.Flush, MaxWait: c.Drain.MaxWait}
}

// WhyNeverRun says why none of a step's reasons leads to its phase, or is empty if one does.
func (c Config) WhyNeverRun(spec drain.Spec) string {
	var causes []string
	for _, reason := range spec.Reasons {
		switch {
		case reason == drain.Hibernate && spec.Phase != drain.Cordon:
			causes = append(causes, `a hibernate notice runs only steps with "phase: cordon"`)
		case reason == drain.Rebalance && c.Rebalance.Action != RebalanceReplace:
			causes = append(causes, "a rebalance notice starts a drain only if rebalance.action is replace")
		default:
			return ""
		}
	}
	return strings.Join(causes, ", and ")
}

// Cutoff returns how long after a notice a phase would end at the latest, if the
// notice gave this much time and a job was running.
func (c Config) Cutoff(phase drain.Phase, reason drain.Reason, given time.Duration) time.Duration {
	now := time.Now()
	d := drain.New(c.Plan(), "", "", now)
	d.HadJobs = true
	d.Notify(reason, now.Add(given), now)
	return d.Cutoff(phase).Sub(now).Round(time.Second)
}

// Short writes a duration as a config would: "2m" and not "2m0s".
func Short(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}
