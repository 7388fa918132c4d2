package cli

import (
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cloud/checkpoint"
	"github.com/lastcalld/lastcall/cmd/cli/job"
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

// checkpointOptions are the flags that run, consume and rehearse share.
type checkpointOptions struct {
	cmd *cobra.Command
	checkpoint.Options
}

func checkpointFlags(cmd *cobra.Command) *checkpointOptions {
	o := &checkpointOptions{cmd: cmd}
	cmd.Flags().StringVar(&o.URL, "checkpoint", "", "keep a folder for the job at this `URL`, such as s3://bucket/checkpoints")
	cmd.Flags().StringVar(&o.Dir, "checkpoint-dir", "", "make checkpoint folders in `PATH` (default: $TMPDIR or /var/tmp)")
	encryptionFlag(cmd, &o.Encryption)
	return o
}

func encryptionFlag(cmd *cobra.Command, encryption *checkpoint.Encryption) {
	cmd.Flags().Var(encryption, "checkpoint-sse", "checkpoints are encrypted with `KEY`: AES256 or a KMS key's ARN (default: as the bucket says)")
}

// check reports whether the job has a checkpoint. If so, it gives --grace its longer default.
func (o *checkpointOptions) check(stopping *job.Stopping) (wanted bool, _ error) {
	flags := o.cmd.Flags()
	// An unset shell variable must not pass for a job that wants no checkpoint.
	if !flags.Changed("checkpoint") {
		for _, flag := range []string{"checkpoint-dir", "checkpoint-sse"} {
			if flags.Changed(flag) {
				return false, usageErrorf("--%s needs --checkpoint", flag)
			}
		}
		return false, nil
	}
	if _, _, err := checkpoint.ParseURL(o.URL); err != nil {
		return false, usageErrorf("--checkpoint: %w", err)
	}
	if !flags.Changed("grace") {
		stopping.Grace = checkpoint.Grace
	}
	return true, nil
}

// open is check, and then returns the store, or nil without --checkpoint. It loads a session if given none.
func (o *checkpointOptions) open(session *cloud.Session, stopping *job.Stopping) (*checkpoint.Store, error) {
	wanted, err := o.check(stopping)
	if wanted && session == nil {
		session, err = cloud.Load(o.cmd.Context())
	}
	if !wanted || err != nil {
		return nil, err
	}
	if o.Log = warn; term.IsTerminal(int(os.Stderr.Fd())) {
		o.Terminal = os.Stderr
	}
	return checkpoint.NewStore(o.cmd.Context(), session, o.Options)
}
