package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// noArguments is cobra.NoArgs, which would call a stray file name an unknown command.
func noArguments(cmd *cobra.Command, args []string) error {
	switch {
	case len(args) == 0:
		return nil
	case cmd.Flags().Lookup("config") != nil:
		return fmt.Errorf("unexpected argument %q; give a config with --config", args[0])
	default:
		return fmt.Errorf("unexpected argument %q", args[0])
	}
}

// oneOf accepts one of the command's ValidArgs, and otherwise lists them.
func oneOf(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 || !slices.Contains(cmd.ValidArgs, args[0]) {
			return fmt.Errorf("name one %s: %s", what, strings.Join(cmd.ValidArgs, ", "))
		}
		return nil
	}
}

// explainFlagError says how to write a duration, which the time package does not.
func explainFlagError(_ *cobra.Command, err error) error {
	if bad, ok := errors.AsType[*pflag.InvalidValueError](err); ok && bad.GetFlag().Value.Type() == "duration" {
		return fmt.Errorf("--%s: %q is not a duration; write it like 90s, 10m or 1h30m", bad.GetFlag().Name, bad.GetValue())
	}
	return err
}

// notTogether refuses a command line that has the flag and any of the others.
func notTogether(cmd *cobra.Command, flag string, others ...string) error {
	for _, other := range others {
		if cmd.Flags().Changed(flag) && cmd.Flags().Changed(other) {
			return usageErrorf("give --%s or --%s, not both", flag, other)
		}
	}
	return nil
}
