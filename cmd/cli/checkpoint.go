package cli

import (
	"context"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cloud/checkpoint"
)

func newCheckpoint() *cobra.Command {
	return &cobra.Command{
		Use:     "checkpoint [DIR]",
		GroupID: groupJobs,
		Short:   "Store the job's checkpoint folder now",
		Long: `Store the job's checkpoint folder, and return once it is safe in S3. Call it from
a job that was started with --checkpoint, and write nothing in the folder meanwhile.

DIR is $LASTCALL_CHECKPOINT_DIR by default. An HTTP worker passes the value of the
header Lastcall-Checkpoint-Dir.`,
		Example: "  ./save-model \"$LASTCALL_CHECKPOINT_DIR\" && lastcall checkpoint",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			dir := os.Getenv(checkpoint.Variable)
			if len(args) > 0 {
				dir = args[0]
			}
			if dir == "" {
				return usageErrorf("%s is not set: start the job with --checkpoint, or name its folder", checkpoint.Variable)
			}
			return checkpoint.Request(dir)
		},
	}
}

// checkpointOptions are the flags that run and consume share.
type checkpointOptions struct {
	cmd *cobra.Command
	checkpoint.Options
}

func checkpointFlags(cmd *cobra.Command) *checkpointOptions {
	o := &checkpointOptions{cmd: cmd}
	cmd.Flags().StringVar(&o.URL, "checkpoint", "", "keep a folder for the job at this `URL`, such as s3://bucket/checkpoints")
	cmd.Flags().StringVar(&o.Dir, "checkpoint-dir", "", "make checkpoint folders in `PATH` (default: $TMPDIR or /var/tmp)")
	return o
}

// open returns nil without --checkpoint. It loads a session if given none.
func (o *checkpointOptions) open(ctx context.Context, session *cloud.Session, warm bool) (_ *checkpoint.Store, err error) {
	// An unset shell variable must not pass for a job that wants no checkpoint.
	if !o.cmd.Flags().Changed("checkpoint") {
		if o.cmd.Flags().Changed("checkpoint-dir") {
			return nil, usageErrorf("--checkpoint-dir needs --checkpoint")
		}
		return nil, nil
	}
	if _, _, err := checkpoint.ParseURL(o.URL); err != nil {
		return nil, usageErrorf("--checkpoint: %w", err)
	}
	if session == nil {
		if session, err = cloud.Load(ctx); err != nil {
			return nil, err
		}
	}
	o.Warm, o.Log = warm, warn
	if term.IsTerminal(int(os.Stderr.Fd())) {
		o.Terminal = os.Stderr
	}
	return checkpoint.NewStore(ctx, session, o.Options)
}
