package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/internal/proc"
)

func newJob() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "job",
		GroupID: groupJobs,
		Short:   "Start and end a job from separate scripts",
		Example: "  lastcall job start \"$CI_JOB_ID\" --ttl 6h --assigned\n  lastcall job end \"$CI_JOB_ID\"",
	}
	cmd.AddCommand(newJobStart(), newJobEnd())
	return cmd
}

func newJobStart() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "start ID --ttl D",
		Short: "Start a job, or renew it",
		Long: `Start a job that lasts until "lastcall job end" or until its TTL has passed.
Returns once the instance is protected, and exits 75 if the job was refused.
Repeating it renews the TTL.

The job also ends when a drain's step has stopped the unit or process that it was
started from, and with --pid when that process exits.`,
		Args: oneJobID,
	}
	ttl := cmd.Flags().Duration("ttl", 0, "end the job after `D` if nothing else has, 48h at most (required)")
	pid := cmd.Flags().Int("pid", 0, "also end the job when the process `P` exits")
	assigned := assignedFlag(cmd)
	return withClient(cmd, func(cmd *cobra.Command, client *api.Client, args []string) error {
		if *ttl <= 0 || *ttl > api.MaxTTL {
			return usageErrorf("--ttl must say how long the job may take, such as 6h, and be 48h at most")
		}
		if cmd.Flags().Changed("pid") {
			if _, err := proc.Identify(*pid); errors.Is(err, proc.ErrGone) {
				return usageErrorf("--pid: there is no process %d", *pid)
			}
		}
		var grant api.Grant
		err := api.Patiently(cmd.Context(), func() (err error) {
			grant, err = client.StartJob(cmd.Context(), args[0], api.JobRequest{TTL: api.Duration(*ttl), Assigned: *assigned, PID: *pid})
			return err
		})
		if err != nil {
			return refusal(args[0], err)
		}
		verb, protection := "started", "not protected"
		if grant.Renewed {
			verb = "renewed"
		}
		if grant.Protected {
			protection = "protected"
		}
		fmt.Fprintf(cmd.OutOrStdout(), "job %s %s, %s; expires %s\n", args[0], verb, protection, grant.Expires.Local().Format(time.RFC3339))
		return nil
	})
}

func newJobEnd() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "end ID",
		Short: "End a job",
		Long:  "End a job. Ending one that has ended, or never began, is fine.",
		Args:  oneJobID,
	}
	return withClient(cmd, func(cmd *cobra.Command, client *api.Client, args []string) error {
		if err := api.Patiently(cmd.Context(), func() error { return client.EndJob(cmd.Context(), args[0]) }); err != nil {
			return fmt.Errorf("job %s was not ended, and lasts until its TTL has passed: %w", args[0], err)
		}
		return nil
	})
}

func oneJobID(_ *cobra.Command, args []string) error {
	if len(args) != 1 || args[0] == "" {
		return errors.New("name the job with one id, which is not empty")
	}
	return nil
}
