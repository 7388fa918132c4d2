package cli

import (
	"errors"
	"io"
	"os"
	"slices"
	"unicode"

	"github.com/spf13/cobra"
	"golang.org/x/text/runes"
	"golang.org/x/text/transform"

	"github.com/lastcalld/lastcall/cmd/cli/archive"
)

func newLogs() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "logs s3://BUCKET/PREFIX/INSTANCE [PATH...]",
		GroupID: groupLookBack,
		Short:   "Print or save the logs that an instance shipped",
		Long: `Print a log as it was written, across rotations and drains, each line once. PATH is
a log's path or the end of it, a folder, a glob, or journal/UNIT. Without one, list
the logs.

Whatever is missing or damaged is named on standard error, and the status is then 1.`,
		Example: `  lastcall logs s3://example-logs/drains/i-0abc
  lastcall logs s3://example-logs/drains/i-0abc /var/log/encoder/app.log
  lastcall logs s3://example-logs/drains/i-0abc --to ./i-0abc`,
		Args: urlAnd(-1),
	}
	dir := cmd.Flags().String("to", "", "save the logs under their paths in `DIR`; all of them if no PATH is given")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Changed("to") && *dir == "" || slices.Contains(args, "") {
			return usageErrorf("a PATH or the folder for --to is empty")
		}
		stored, err := openArchive(cmd.Context(), args[0], *dir != "" || !isTerminal(os.Stdout))
		if err != nil {
			return err
		}
		defer stored.close()
		whole := true
		catalog, err := stored.Catalog(cmd.Context(), func(problem string) {
			whole = false
			stored.warn(problem)
		})
		if err != nil {
			return printable(err)
		}
		logs, err := catalog.Select(args[1:])
		if len(logs) > 1 {
			catalog.Heading = stored.heading
		}
		switch {
		case err != nil:
		case *dir != "":
			err = catalog.Save(cmd.Context(), *dir, logs)
		case len(args) == 1:
			return archive.PrintLogs(cmd.OutOrStdout(), logs)
		case isTerminal(os.Stdout):
			text := asText(cmd.OutOrStdout())
			err = errors.Join(catalog.Print(cmd.Context(), text, logs), text.Close())
		default:
			err = catalog.Print(cmd.Context(), cmd.OutOrStdout(), logs)
		}
		if err == nil && !whole {
			return exitError{code: exitFailure}
		}
		return printable(err)
	}
	return cmd
}

// asText replaces the control characters that a terminal would obey. A line may end in CR LF,
// and a CR alone could hide the text before it, so those are dropped.
func asText(out io.Writer) io.WriteCloser {
	return transform.NewWriter(out, transform.Chain(
		runes.Remove(runes.Predicate(func(r rune) bool { return r == '\r' })),
		runes.Map(func(r rune) rune {
			if unicode.IsControl(r) && r != '\n' && r != '\t' {
				return unicode.ReplacementChar
			}
			return r
		}),
	))
}
