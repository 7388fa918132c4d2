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
		Short:   "Undo a manual drain, and return to service",
		Long: `Undo a manual drain, and return to service. What its steps took away is restored
in the background. It is refused while a real notice stands. Needs root.`,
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
