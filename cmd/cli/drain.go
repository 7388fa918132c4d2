package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/systemd"
)

func newDrain() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "drain",
		GroupID: groupOperate,
		Short:   "Retire this instance by hand",
		Long: `Start a drain: refuse new jobs, let running ones finish, and run the steps.
Only "lastcall resume" returns the instance to service. Needs root.`,
		Example: "  lastcall drain --within 10m --wait\n  lastcall drain --terminate",
		Args:    noArguments,
	}
	flags := cmd.Flags()
	within := flags.Duration("within", 0, "end the drain within `D`, stopping jobs if need be (default: no deadline)")
	terminate := flags.Bool("terminate", false, "then terminate the instance, so that it is replaced")
	wait := flags.Bool("wait", false, "return when the drain has ended, and show its timeline")
	shutdown := flags.Bool("shutdown", false, "for lastcall-shutdown.service: drain and wait, only if the system is going down")
	return withClient(cmd, func(cmd *cobra.Command, client *api.Client, _ []string) error {
		ctx, out := cmd.Context(), cmd.OutOrStdout()
		if err := notTogether(cmd, "shutdown", "within", "terminate"); err != nil {
			return err
		}
		if *shutdown {
			if down, err := systemd.ShuttingDown(ctx); err != nil || !down {
				return err
			}
			return drainForShutdown(ctx, client, out)
		}
		if flags.Changed("within") && *within <= 0 {
			return usageErrorf("--within must be a positive duration, such as 10m")
		}
		if err := startDrain(ctx, client, out, api.DrainRequest{Within: api.Duration(*within), Terminate: *terminate}); err != nil || !*wait {
			return err
		}
		return awaitDrain(ctx, client, out)
	})
}

// awaitDrain ends with the timeline, so that a failed step or a job that was cut off is seen.
func awaitDrain(ctx context.Context, client *api.Client, out io.Writer) error {
	status, err := client.PollStatus(ctx, func(s api.Status) bool { return s.State != api.Draining })
	if err != nil {
		return err
	}
	if status.State != api.Drained {
		return fmt.Errorf("the drain was called off, and the instance is %s", status.State)
	}
	// The drain has ended, also if a termination takes the daemon before it answers.
	if report, err := client.Report(ctx); err == nil {
		fmt.Fprint(out, "\n", drawReport(report, 0))
	}
	return nil
}

func startDrain(ctx context.Context, client *api.Client, out io.Writer, request api.DrainRequest) error {
	var status api.Status
	err := api.Patiently(ctx, func() (err error) {
		status, err = client.Drain(ctx, request)
		return err
	})
	if err == nil {
		fmt.Fprintln(out, describeState(status.Summary))
	}
	return err
}

// shutdownSlack is how long a shutdown is held up past the drain's end, for the
// hook's sake, or past its deadline.
const shutdownSlack = 10 * time.Second

// drainForShutdown holds the shutdown up until the drain has ended and the hook is completed.
func drainForShutdown(ctx context.Context, client *api.Client, out io.Writer) error {
	if err := startDrain(ctx, client, out, api.DrainRequest{Reason: drain.Shutdown}); err != nil {
		return err
	}
	status, err := client.PollStatus(ctx, shutdownMayGoOn())
	if err == nil && (status.State == api.Draining || status.WaitingFor != "") {
		err = fmt.Errorf("the shutdown goes on, though the instance is %s and waits for %s", status.State, status.WaitingFor)
	}
	return err
}

// shutdownMayGoOn is the only limit on the shutdown unit, which has no timeout.
func shutdownMayGoOn() func(api.Status) bool {
	lastInTime := time.Now()
	return func(s api.Status) bool {
		if s.State == api.Draining && time.Until(s.Deadline) > 0 {
			lastInTime = time.Now()
		}
		return (s.State != api.Draining && s.WaitingFor == "") || time.Since(lastInTime) > shutdownSlack
	}
}
