package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lastcalld/lastcall/agent/api"
)

func newResume() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "resume",
		GroupID: groupOperate,
		Short:   "End a manual drain or a pause, and return to service",
		Long: `End a manual drain or a pause, and return to service. What the drain's steps took away
is restored in the background. It is refused after a Spot or lifecycle notice, and once
the instance has asked to be terminated. Needs root.`,
		Args: noArguments,
	}
	return withClient(cmd, func(cmd *cobra.Command, client *api.Client, _ []string) error {
		status, err := client.Resume(cmd.Context())
		if err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), describeState(status.Summary))
		}
		return err
	})
}
