package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lastcalld/lastcall/cmd/cli/rehearsal"
	"github.com/lastcalld/lastcall/drain"
)

func newRehearse() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "rehearse [flags] [-- CMD [ARG...]]",
		GroupID: groupSetUp,
		Short:   "Try your config, and a job, against a fake AWS",
		Long: `Play a notice to the real daemon, with your config, against a fake AWS on
loopback, and show the drain's timeline. CMD really runs, as a job.

Endpoints and webhooks point at the fake, also for CMD, and a daemon that runs on
this host is left alone. Steps that act on this host are shown as not run, unless
--run-host-steps is given; what they stopped is then restored afterwards. Probes
look at this host, and command probes also need --run-host-steps.

It exits 1 if a step or CMD failed, or a step ran out of time.`,
		Example: "  lastcall rehearse --config ./config.yaml\n  lastcall rehearse --notice lifecycle --within 20s -- ./encode in.mov",
	}
	var opts rehearsal.Options
	reasons := strings.Trim(strings.ReplaceAll(fmt.Sprint(drain.Reasons), " ", ", "), "[]")
	file, stopping := configFlag(cmd), takesCommand(cmd)
	checkpoints := checkpointFlags(cmd)
	cmd.Args = cobra.ArbitraryArgs
	notice := cmd.Flags().String("notice", string(drain.Spot), "the notice's `REASON`: "+reasons)
	cmd.Flags().DurationVar(&opts.Within, "within", 0, "give the drain at most `D`, so as not to wait out a long job")
	cmd.Flags().BoolVar(&opts.RunHostSteps, "run-host-steps", false, "really run commands and stop services on this host")
	_ = cmd.RegisterFlagCompletionFunc("notice", cobra.FixedCompletions(strings.Split(reasons, ", "), cobra.ShellCompDirectiveNoFileComp))
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if wanted, err := checkpoints.check(stopping); err != nil {
			return err
		} else if wanted {
			opts.Checkpoints = &checkpoints.Options
		}
		opts.Notice, opts.Command, opts.Stopping = drain.Reason(strings.ToLower(*notice)), args, *stopping
		switch {
		case !slices.Contains(drain.Reasons, opts.Notice):
			return usageErrorf("--notice must be one of %s", reasons)
		case cmd.Flags().Changed("within") && opts.Within <= 0:
			return usageErrorf("--within must be a positive duration, such as 20s")
		case len(args) > 0 && cmd.ArgsLenAtDash() != 0:
			return usageErrorf("unexpected argument %q; give a config with --config, and a command after --", args[0])
		}
		if opts.Config, err = loadConfig(*file); err != nil {
			return err
		}
		return onStage(cmd, func(ctx context.Context, screen rehearsal.Screen) error { return rehearsal.Rehearse(ctx, screen, opts) })
	}
	return cmd
}
