package cli

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/words"
)

func newCheck() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "check",
		GroupID: groupSetUp,
		Short:   "Validate the config offline, and show what a drain would do",
		Long: "Read the config as the daemon would, and print what a drain would do, phase by phase.\n" +
			"It contacts nothing, so it also suits an image build. A bad config exits 78, with\n" +
			"every problem listed.",
		Example: "  lastcall check --config ./config.yaml",
		Args:    noArguments,
	}
	return withConfig(cmd, func(cfg config.Config) error {
		_, err := fmt.Fprint(cmd.OutOrStdout(), "The config is valid.\n\n", explain(cfg))
		return err
	})
}

// explain says in words what the settings do and what a drain would run, phase by
// phase. It shows no secret.
func explain(c config.Config) string {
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
	line("hook", "%s", c.Hook.Name)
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
		fmt.Fprintf(&out, "\n%s, until %s\n", phase, config.Short(c.Cutoff(phase, drain.Spot, drain.SpotWarning)))
		var items []string
		switch phase {
		case drain.Cordon:
			items = append(items, "refuse new jobs, tell running ones, and wait for them")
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
	for _, spec := range c.Steps {
		if why := c.WhyNeverRun(spec); why != "" {
			fmt.Fprintf(&out, "\nWarning: step %s never runs: %s.\n", spec.Name, why)
		}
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
