// Package explain says what a config would do, for check and doctor.
package explain

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/agent/probe"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/words"
)

// Config says in words what the settings do and what a drain would run, phase by
// phase. It shows no secret.
func Config(c config.Config) string {
	var out strings.Builder
	line := func(label, format string, args ...any) {
		fmt.Fprintf(&out, "%-12s%s\n", label, fmt.Sprintf(format, args...))
	}
	if len(c.Sources) == 0 {
		line("read", "no file, so all settings are the defaults")
	} else {
		line("read", "%s", strings.Join(c.Sources, ", "))
	}
	if p := c.Protection; p.Mode == config.ModeNever {
		line("protection", "never set; jobs only delay drains")
	} else {
		line("protection", "%s; cleared %s after the last job; %s if not confirmed in %s", p.Mode, config.Short(p.Linger), p.OnFailure, config.Short(p.Timeout))
	}
	if c.Hook.AbandonOnFailure {
		line("hook", "%s; answered with ABANDON if a step failed", c.Hook.Name)
	} else {
		line("hook", "%s", c.Hook.Name)
	}
	waitsFor := "the boot has finished"
	if len(c.Ready) > 0 {
		waitsFor = "every ready probe is true"
	}
	line("launch hook", "%s, if the group has it; completed when %s", c.Hook.LaunchName, waitsFor)
	probes := func(label string, list []config.Probe) {
		for _, p := range list {
			line(label, "%s, every %s: %s", p.Name, config.Short(p.Interval), probe.Settings(p))
		}
	}
	probes("busy", c.Busy)
	probes("ready", c.Ready)
	switch r := c.Rebalance; r.Action {
	case config.RebalancePause:
		line("rebalance", "pause, until idle for %s", config.Short(r.PauseLimit()))
	case config.RebalanceReplace:
		line("rebalance", "replace, within %s", config.Short(r.Spread))
	default:
		line("rebalance", "%s", r.Action)
	}
	line("maintenance", "drain %s before the event", config.Short(c.Maintenance.Lead))
	if c.Listen != "" {
		line("listen", "%s", c.Listen)
	}
	if len(c.Webhooks) > 0 {
		line("webhooks", "%d", len(c.Webhooks))
	}
	if c.CloudWatch.Namespace != "" {
		line("cloudwatch", "%s, every %s", c.CloudWatch.Namespace, config.Short(c.CloudWatch.Interval))
	}

	out.WriteString("\nA drain, with the cut-offs that a Spot notice would give it:\n")
	for _, phase := range drain.Phases {
		fmt.Fprintf(&out, "\n%s, until %s\n", phase, config.Short(Cutoff(c, phase, drain.Spot, drain.SpotWarning)))
		var items []string
		switch phase {
		case drain.Cordon:
			items = append(items, "refuse new jobs, tell running ones, and wait for them")
			if len(c.Busy) > 0 {
				items = append(items, "wait until every busy probe is false")
			}
		case drain.Stop:
			items = append(items, "stop the jobs that still run")
		}
		for _, spec := range c.Steps {
			if spec.Phase == phase {
				items = append(items, explainStep(spec))
			}
		}
		if phase == drain.Flush {
			items = append(items, "then complete the hook, if it is open")
		}
		fmt.Fprintf(&out, "  %s\n", strings.Join(items, "\n  "))
	}
	for _, warning := range warnings(c) {
		fmt.Fprintf(&out, "\nWarning: %s.\n", warning)
	}
	return out.String()
}

func explainStep(spec drain.Spec) string {
	facts := []string{"no timeout"}
	if spec.Timeout > 0 {
		facts[0] = "timeout " + config.Short(spec.Timeout)
	}
	if spec.Name != spec.Type.Name {
		facts = slices.Insert(facts, 0, spec.Type.Name)
	}
	if spec.Type.Early {
		facts = append(facts, "begins at the notice")
	}
	if spec.Phase != drain.Cordon && spec.Quiets() {
		facts = append(facts, "quiets the worker in cordon")
	}
	if len(spec.After) > 0 {
		facts = append(facts, "after "+strings.Join(spec.After, " and "))
	}
	if len(spec.Reasons) > 0 {
		facts = append(facts, "only for "+strings.ReplaceAll(strings.Trim(fmt.Sprint(spec.Reasons), "[]"), " ", " and "))
	}
	lines := append([]string{fmt.Sprintf("%s (%s)", spec.Name, strings.Join(facts, ", "))}, explainOptions(reflect.ValueOf(spec.Step).Elem())...)
	return strings.Join(lines, "\n    ")
}

// explainOptions returns "key: value" for each option that is set, in the order of the keys.
func explainOptions(options reflect.Value) (lines []string) {
	for field, value := range options.Fields() {
		if key, flag, _ := strings.Cut(field.Tag.Get("mapstructure"), ","); flag == "squash" {
			lines = append(lines, explainOptions(value)...)
		} else if key != "" && key != "-" && field.IsExported() && !value.IsZero() {
			lines = append(lines, key+": "+explainValue(value))
		}
	}
	slices.Sort(lines)
	return lines
}

func explainValue(value reflect.Value) string {
	switch known := value.Interface().(type) {
	case time.Duration:
		return config.Short(known)
	case fmt.Stringer: // a drain.Secret hides itself
		return fmt.Sprint(known)
	}
	var items []string
	switch value = reflect.Indirect(value); value.Kind() {
	case reflect.Slice:
		for _, item := range value.Seq2() {
			items = append(items, explainValue(item))
		}
		return words.YAMLList(items)
	case reflect.Map:
		for key, item := range value.Seq2() {
			items = append(items, fmt.Sprint(key, ": ", explainValue(item)))
		}
		slices.Sort(items)
	case reflect.Struct:
		items = explainOptions(value)
	default:
		return fmt.Sprint(value)
	}
	return "{" + strings.Join(items, ", ") + "}"
}
