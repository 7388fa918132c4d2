package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cmd/cli/timeline"
)

func newStatus() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "status",
		GroupID: groupOperate,
		Short:   "Show the state, protection, jobs and problems",
		Args:    noArguments,
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	return withClient(cmd, func(cmd *cobra.Command, client *api.Client, _ []string) error {
		status, err := client.Status(cmd.Context())
		if err != nil {
			return err
		}
		if *asJSON {
			return printReply(cmd.OutOrStdout(), status)
		}
		printStatus(cmd.OutOrStdout(), status)
		return nil
	})
}

// maxListed keeps a status with thousands of jobs on one screen.
const maxListed = 20

func printStatus(out io.Writer, status api.Status) {
	field := func(label string, lines ...string) {
		if n := len(lines) - maxListed; n > 0 {
			lines = append(lines[:maxListed:maxListed], fmt.Sprintf("and %d more (see --json)", n))
		}
		for _, line := range lines {
			if line != "" {
				fmt.Fprintf(out, "%-12s %s\n", label, timeline.Printable(line))
				label = ""
			}
		}
	}
	field("State", describeState(status.Summary))
	field("Waiting for", status.WaitingFor)
	field("Instance", status.InstanceID)
	field("Group", status.Group)
	field("Lifecycle", status.Lifecycle)
	field("Protected", map[bool]string{true: "yes", false: "no"}[status.Protected])
	field("Jobs", describeJobs(status.Jobs)...)
	if status.Consumers > 0 {
		field("Consumers", fmt.Sprint(status.Consumers))
	}
	field("Cut off", status.CutOff...)
	field("Restoring", strings.Join(status.Restoring, ", "))
	for _, problem := range status.Problems {
		field("Problem", fmt.Sprintf("%s, for %s: %s", problem.Code, timeline.Short(time.Since(problem.Since)), problem.Message))
	}
}

// describeState is one line, such as "draining (spot), in cordon, 1m20s to the deadline".
func describeState(s api.Summary) string {
	line := string(s.State)
	if s.Reason != "" || s.AtRisk {
		line += fmt.Sprintf(" (%s)", cmp.Or(string(s.Reason), "at risk"))
	}
	if s.State == api.Draining && s.Phase != "" {
		line += ", in " + string(s.Phase)
	}
	if left := time.Until(s.Deadline); left > 0 {
		line += fmt.Sprintf(", %s to the deadline", timeline.Short(left))
	}
	return line
}

func describeJobs(jobs []api.Job) (lines []string) {
	if len(jobs) == 0 {
		return []string{"none"}
	}
	for _, job := range jobs {
		line := fmt.Sprintf("%s, for %s", job.ID, timeline.Short(time.Since(job.Started)))
		if !job.Expires.IsZero() {
			line += ", expires in " + timeline.Short(time.Until(job.Expires))
		}
		lines = append(lines, line)
	}
	return lines
}
