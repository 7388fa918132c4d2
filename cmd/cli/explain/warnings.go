package explain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/drain"
)

// warnings returns what is valid in a config, but unlikely to do what its author wants.
func warnings(c config.Config) (all []string) {
	for _, spec := range c.Steps {
		if why := WhyNeverRun(c, spec); why != "" {
			all = append(all, fmt.Sprintf("step %s never runs: %s", spec.Name, why))
		}
		for _, warning := range StepWarnings(spec) {
			all = append(all, fmt.Sprintf("step %s: %s", spec.Name, warning))
		}
	}
	if warning := BusyWarning(c); warning != "" {
		all = append(all, warning)
	}
	return all
}

// StepWarnings returns the step's own doubts about its options.
func StepWarnings(spec drain.Spec) []string {
	if step, ok := spec.Step.(interface{ Warnings() []string }); ok {
		return step.Warnings()
	}
	return nil
}

// BusyWarning is empty unless a drain would wait for a worker that goes on taking work.
func BusyWarning(c config.Config) string {
	if len(c.Busy) == 0 || slices.ContainsFunc(c.Steps, turnsWorkAway) {
		return ""
	}
	return `there are busy probes, but nothing tells the worker to stop taking work, so it may stay busy until the deadline; ` +
		`add a service step with quiet_signal or "phase: cordon", or a command step with "phase: cordon"`
}

func turnsWorkAway(spec drain.Spec) bool {
	if quieter, ok := spec.Step.(drain.Quieter); ok {
		return quieter.Quiets(spec.Phase)
	}
	return spec.Phase == drain.Cordon && !spec.Type.Early
}

// WhyNeverRun says why none of a step's reasons leads to its phase, or is empty if one does.
func WhyNeverRun(c config.Config, spec drain.Spec) string {
	var causes []string
	for _, reason := range spec.Reasons {
		switch {
		case reason == drain.Hibernate && spec.Phase != drain.Cordon:
			causes = append(causes, `a hibernate notice runs only steps with "phase: cordon"`)
		case reason == drain.Rebalance && c.Rebalance.Action != config.RebalanceReplace:
			causes = append(causes, "a rebalance notice starts a drain only if rebalance.action is replace")
		default:
			return ""
		}
	}
	return strings.Join(causes, ", and ")
}

// Cutoff returns how long after a notice a phase would end at the latest, if the
// notice gave this much time and a job was running.
func Cutoff(c config.Config, phase drain.Phase, reason drain.Reason, given time.Duration) time.Duration {
	now := time.Now()
	d := drain.New(c.Plan(), "", "", now)
	d.HadJobs = true
	d.Notify(reason, now.Add(given), now)
	return d.Cutoff(phase).Sub(now).Round(time.Second)
}
