package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cmd/cli/job"
	"github.com/lastcalld/lastcall/cmd/cli/job/keeper"
)

func newRun() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "run [flags] -- CMD [ARG...]",
		GroupID: groupJobs,
		Short:   "Run a command as a job, protected from scale-in",
		Long: `Run a command as a job. It starts once the instance is protected from scale-in,
and a drain waits for it as long as the deadline allows.

Input, output, signals and the exit status are passed on. If lastcall run dies,
so does the command. It exits 75 if the job was refused and the command never
started, and 76 if a drain stopped it.

At the first notice, lastcall creates the file $LASTCALL_NOTICE_FILE, with the reason
and deadline. A command that then exits 75 counts as handed back, and not as failed.

With --checkpoint and --id, the folder $LASTCALL_CHECKPOINT_DIR follows the job from
instance to instance. If it cannot be restored, lastcall run exits 75.`,
		Example: "  lastcall run -- ffmpeg -i in.mov out.mp4\n  lastcall run --notice-signal USR1 --grace 60s -- ./train --resume",
	}
	stopping := takesCommand(cmd)
	id := cmd.Flags().String("id", "", "the job's `ID`, unique on this instance (default: CMD's name and a random part)")
	assigned := assignedFlag(cmd)
	checkpoints := checkpointFlags(cmd)
	return withClient(cmd, func(cmd *cobra.Command, client *api.Client, args []string) error {
		program, err := job.Find(args)
		if err != nil {
			return err
		}
		if *id == "" && checkpoints.URL != "" {
			return usageErrorf("--checkpoint needs --id, by which the next run finds it")
		}
		store, err := checkpoints.open(nil, stopping)
		if err != nil {
			return err
		}
		if *id == "" {
			*id = job.NewID(filepath.Base(args[0]))
		}
		runner := &job.Runner{Program: program, Stopping: *stopping}
		defer runner.Close()
		runner.Prepare()
		held, err := job.Start(cmd.Context(), client, *id, api.JobRequest{Assigned: *assigned, Grace: api.Duration(stopping.Grace)}, warn)
		if err != nil {
			return refusal(*id, err)
		}

		surviveClosedOutput()
		result, outcome, err := runner.RunWithCheckpoint(held, job.Command{Stdin: os.Stdin, Forward: keeper.Forwarded()}, store)
		held.End(api.JobEnd{Outcome: outcome})
		if _, unrestored := errors.AsType[job.RestoreError](err); unrestored {
			return exitError{exitRefused, err}
		} else if err != nil {
			return err
		}
		if result.Stopped {
			return context.Cause(held.Stopping())
		}
		return exitError{code: result.Status}
	})
}

// surviveClosedOutput keeps a warning to a closed pipe from killing this process, and so its jobs.
func surviveClosedOutput() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }

func assignedFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("assigned", false, "the work cannot go elsewhere: start it even unprotected, in a pause or early in a drain")
}

// refusal gives the daemon's no to a job its exit code.
func refusal(id string, err error) error {
	if answer, ok := errors.AsType[*api.Error](err); ok && answer.Code != api.CodeInvalid {
		return exitError{exitRefused, fmt.Errorf("job %s refused: %w", id, err)}
	}
	return err
}
