package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lastcalld/lastcall/agent/api"
)

func newWait() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "wait STATE",
		GroupID: groupOperate,
		Short:   "Block until the instance is in a state",
		Long: `Block until the instance is waiting, serving, paused, draining or drained.
A drained instance also counts as draining. The daemon need not be up yet.

At the timeout it exits 1, or 69 if the daemon was not there.`,
		Example: "  lastcall wait serving && start-worker",
		Args:    oneOf("state"),
	}
	for _, state := range api.States {
		cmd.ValidArgs = append(cmd.ValidArgs, string(state))
	}
	timeout := cmd.Flags().Duration("timeout", 0, "give up after `D` (default: never)")
	return withClient(cmd, func(cmd *cobra.Command, client *api.Client, args []string) error {
		ctx := cmd.Context()
		if cmd.Flags().Changed("timeout") {
			if *timeout <= 0 {
				return usageErrorf("--timeout must be a positive duration, such as 5m")
			}
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeoutCause(ctx, *timeout, fmt.Errorf("not %s after %s", args[0], *timeout))
			defer cancel()
		}
		return client.WaitFor(ctx, api.State(args[0]))
	})
}
