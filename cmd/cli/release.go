package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/agent/daemon"
	"github.com/lastcalld/lastcall/cloud"
)

// releasePatience keeps a package's removal from hanging on AWS.
const releasePatience = 20 * time.Second

func newRelease() *cobra.Command {
	cmd := &cobra.Command{
		Use: "release", GroupID: groupOperate, Args: noArguments,
		Short: "Clear scale-in protection after the daemon has stopped",
		Long: "Clear the scale-in protection that the daemon has set, once the daemon is stopped for good.\n" +
			"Removing the package does this.",
	}
	return withConfig(cmd, func(cfg config.Config) error {
		ctx, cancel := context.WithTimeout(cmd.Context(), releasePatience)
		defer cancel()
		session, err := cloud.LoadForDaemon(ctx)
		if err != nil {
			return err
		}
		released, err := daemon.Release(ctx, cfg, session)
		if released {
			fmt.Fprintln(cmd.OutOrStdout(), "scale-in protection is off")
		}
		return err
	})
}
