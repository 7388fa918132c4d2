package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cmd/cli/archive"
	"github.com/lastcalld/lastcall/cmd/cli/timeline"
)

func newReport() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "report [FILE | s3://BUCKET/PREFIX/INSTANCE[/DRAIN]]",
		GroupID: groupOperate,
		Short:   "Show the timeline of the current or last drain",
		Long: `Show the timeline of this instance's current or last drain. With an argument, show a
report that an s3 step stored, by default the instance's latest, or one in a file. "-" is
standard input.`,
		Args: func(cmd *cobra.Command, args []string) error { return noArguments(cmd, args[min(1, len(args)):]) },
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	return withClient(cmd, func(cmd *cobra.Command, client *api.Client, args []string) error {
		if len(args) > 0 {
			return showStoredReport(cmd, args[0], *asJSON)
		}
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

func showStoredReport(cmd *cobra.Command, place string, asJSON bool) error {
	var report archive.Report
	var err error
	if strings.HasPrefix(place, "s3://") {
		var stored *openedArchive
		if stored, err = openArchive(cmd.Context(), place, false); err != nil {
			return err
		}
		defer stored.close()
		report, err = stored.LatestReport(cmd.Context(), stored.warn)
	} else {
		report, err = readReportFile(place)
	}
	switch {
	case err != nil:
		return printable(err)
	case asJSON:
		return printStoredJSON(cmd.OutOrStdout(), json.RawMessage(report.JSON))
	}
	_, err = io.WriteString(cmd.OutOrStdout(), report.Draw(timeline.PaletteFor(os.Stdout)))
	return err
}

func readReportFile(name string) (report archive.Report, err error) {
	file := os.Stdin
	if name != "-" {
		if file, err = os.Open(name); err != nil {
			return report, fmt.Errorf("%w; give a report's file, or s3://BUCKET/PREFIX/INSTANCE", err)
		}
		defer file.Close()
	}
	text, err := io.ReadAll(io.LimitReader(file, archive.MaxReport))
	if err != nil {
		return report, err
	}
	if report, err = archive.ParseReport(text); err != nil {
		return report, fmt.Errorf("read %s: %w", file.Name(), err)
	}
	return report, nil
}

func drawReport(report api.Report, runningJobs int) string {
	return timeline.Draw(report, runningJobs, time.Now(), timeline.PaletteFor(os.Stdout))
}
