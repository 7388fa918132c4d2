package cli

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"syscall"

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

// restoreFor restores the job's checkpoint, and gives the command its folder. A stop, or a
// signal that would have ended the command, ends the restore.
func restoreFor(held *job.Job, store *checkpoint.Store, command *job.Command) (*checkpoint.Folder, error) {
	ctx, stop := untilSignal(held.Stopping(), command.Forward, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	defer stop()
	folder, err := store.Restore(ctx, held.ID)
	if err != nil {
		return nil, err
	}
	if stop(); errors.Is(context.Cause(ctx), errInterrupted) {
		folder.Close()
		return nil, errInterrupted
	}
	command.Env, command.WatchDir = []string{checkpoint.Variable + "=" + folder.Path()}, folder.Path()
	return folder, nil
}

// settleCheckpoint does with the folder what the command's end calls for, and reports whether
// it was stored. Only Ctrl-C cuts that short: supervisors repeat SIGTERM and mean nothing new by it.
func settleCheckpoint(held *job.Job, folder *checkpoint.Folder, result job.Result, signals <-chan os.Signal) (stored bool) {
	ctx, stop := untilSignal(held.Saving(), signals, syscall.SIGINT)
	defer stop()
	switch {
	case result.Done():
		folder.Delete(ctx)
		return false
	case result.Told || result.Status == job.StatusUnfinished:
		return folder.Leave(ctx, result.CutWriter)
	default:
		return folder.Leave(ctx, "the command failed")
	}
}

var errInterrupted = errors.New("interrupted")

// untilSignal returns a context that ends at one of these kinds of signal. Once stop has returned, no more are read.
func untilSignal(ctx context.Context, signals <-chan os.Signal, kinds ...os.Signal) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	var reading sync.WaitGroup
	reading.Go(func() {
		for ctx.Err() == nil {
			select {
			case received := <-signals:
				if slices.Contains(kinds, received) {
					cancel(errInterrupted)
				}
			case <-ctx.Done():
			}
		}
	})
	return ctx, func() {
		cancel(nil)
		reading.Wait()
	}
}
