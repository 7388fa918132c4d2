package cli

import (
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cmd/cli/timeline"
)

func newReport() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "report",
		GroupID: groupOperate,
		Short:   "Show the timeline of the current or last drain",
		Args:    noArguments,
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	return withClient(cmd, func(cmd *cobra.Command, client *api.Client, _ []string) error {
		report, err := client.Report(cmd.Context())
		if err != nil {
			return err
		}
		if *asJSON {
			return printReply(cmd.OutOrStdout(), report)
		}
		var status api.Status
		if report.Ended.IsZero() {
			if status, err = client.Status(cmd.Context()); err != nil {
				return err
			}
		}
		_, err = io.WriteString(cmd.OutOrStdout(), drawReport(report, len(status.Jobs)))
		return err
	})
}

func drawReport(report api.Report, runningJobs int) string {
	return timeline.Draw(report, runningJobs, time.Now(), timeline.PaletteFor(os.Stdout))
}
