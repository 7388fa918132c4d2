package cli

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lastcalld/lastcall/internal/words"
)

func newHistory() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "history s3://BUCKET/PREFIX",
		GroupID: groupLookBack,
		Short:   "List the drains that s3 steps have stored, with totals by reason",
		Long: `List the drains below a prefix, at any depth, and sum them up by reason. It uses your
own AWS credentials, which need s3:ListBucket and s3:GetObject.`,
		Example: "  lastcall history s3://example-logs/drains --since 7d",
		Args:    urlAnd(0),
	}
	age := cmd.Flags().String("since", "", "only drains that began within `AGE`, such as 7d or 36h, or from a date or time such as 2027-01-31 08:00 (UTC)")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var since time.Time
		if cmd.Flags().Changed("since") {
			if since = parseSince(*age, time.Now()); since.IsZero() {
				return usageErrorf("--since: %q is neither an age nor a date; write it like 7d, 36h or 2027-01-31", *age)
			}
		}
		stored, err := openArchive(cmd.Context(), args[0], true)
		if err != nil {
			return err
		}
		history, err := stored.History(cmd.Context(), since)
		switch stored.close(); {
		case err != nil:
			return printable(err)
		case *asJSON:
			err = printStoredJSON(cmd.OutOrStdout(), history)
		case len(history.Drains)+history.Older == 0:
			fmt.Fprintf(os.Stderr, "No drains found under %s. Compare it with the s3 step's bucket and prefix, up to any placeholder.\n", args[0])
		case len(history.Drains) == 0:
			fmt.Fprintf(os.Stderr, "No drains since %s UTC, and %d before.\n", since.UTC().Format(time.DateTime), history.Older)
		default:
			err = history.Print(cmd.OutOrStdout())
		}
		if damaged := history.Damaged(); err == nil && len(damaged) > 0 {
			return printable(fmt.Errorf("%s could not be read, the first being %s/%s", words.Count(len(damaged), "report"), damaged[0].URL, damaged[0].Error))
		}
		return err
	}
	return cmd
}

// parseSince returns the zero time for text that it cannot read.
func parseSince(text string, now time.Time) time.Time {
	for _, layout := range []string{time.DateOnly, time.DateTime, "2006-01-02 15:04", time.RFC3339} {
		if t, err := time.Parse(layout, text); err == nil {
			return t
		}
	}
	if days, rest, found := strings.Cut(text, "d"); found {
		n, err := strconv.ParseUint(days, 10, 16)
		if err != nil {
			return time.Time{}
		}
		now, text = now.UTC().AddDate(0, 0, -int(n)), cmp.Or(rest, "0s")
	}
	if age, err := time.ParseDuration(text); err == nil && age >= 0 {
		return now.Add(-age)
	}
	return time.Time{}
}
