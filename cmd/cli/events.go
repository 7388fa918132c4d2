package cli

import (
	"encoding/json"

	"github.com/spf13/cobra"

	"github.com/lastcalld/lastcall/agent/api"
)

func newEvents() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "events",
		GroupID: groupOperate,
		Short:   "Follow notices, state changes and step results",
		Long: `Print the daemon's events as they happen, one JSON object a line. The first is
the current state, and so is the first after a restart of the daemon.`,
		Example: "  lastcall events | jq -r .message",
		Args:    noArguments,
	}
	return withClient(cmd, func(cmd *cobra.Command, client *api.Client, _ []string) error {
		lines := json.NewEncoder(cmd.OutOrStdout())
		lines.SetEscapeHTML(false)
		for event, err := range client.Follow(cmd.Context()) {
			if err == nil {
				err = lines.Encode(event)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}
