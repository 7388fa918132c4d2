package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/cmd/cli/explain"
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
		_, err := fmt.Fprint(cmd.OutOrStdout(), "The config is valid.\n\n", explain.Config(cfg))
		return err
	})
}
