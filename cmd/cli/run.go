package cli

import (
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
	"github.com/lastcalld/lastcall/internal/proc"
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
started, and 76 if a drain stopped it.`,
		Example: "  lastcall run -- ffmpeg -i in.mov out.mp4\n  lastcall run --notice-signal USR1 -- ./train --resume",
	}
	notice := takesCommand(cmd)
	id := cmd.Flags().String("id", "", "the job's `ID`, unique on this instance (default: CMD's name and a random part)")
	assigned := assignedFlag(cmd)
	return withClient(cmd, func(cmd *cobra.Command, client *api.Client, args []string) error {
		program, err := job.Find(args)
		if err != nil {
			return err
		}
		if *id == "" {
			*id = job.NewID(filepath.Base(args[0]))
		}
		held, err := job.Start(cmd.Context(), client, *id, api.JobRequest{Assigned: *assigned}, warn)
		if err != nil {
			return refusal(*id, err)
		}
		defer held.End()

		surviveClosedOutput()
		command := program.Command()
		command.Stdin = os.Stdin
		status, err := held.Run(command, job.Signals{Notice: syscall.Signal(*notice), Forward: keeper.Forwarded()})
		if err != nil {
			return err
		}
		return exitError{code: status}
	})
}

// takesCommand sets cmd up to take a command line, and returns its --notice-signal.
func takesCommand(cmd *cobra.Command) *proc.Signal {
	cmd.Flags().SetInterspersed(false)
	notice := new(proc.Signal)
	cmd.Args = func(_ *cobra.Command, args []string) error {
		switch sig := syscall.Signal(*notice); {
		case len(args) == 0:
			return errors.New("name the command to run, after --")
		case sig == syscall.SIGKILL || sig == syscall.SIGSTOP:
			return errors.New("--notice-signal: a notice is only news, so name a signal that CMD can handle, such as USR1")
		}
		return nil
	}
	cmd.Flags().Var(notice, "notice-signal", "send CMD the signal `SIG`, such as USR1, at a notice")
	return notice
}

// surviveClosedOutput keeps a warning to a closed pipe from killing this process, and so its jobs.
func surviveClosedOutput() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }

func assignedFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("assigned", false, "this instance already has the work: grant it even while paused or cordoned")
}

// refusal gives the daemon's no to a job its exit code.
func refusal(id string, err error) error {
	if answer, ok := errors.AsType[*api.Error](err); ok && answer.Code != api.CodeInvalid {
		return exitError{exitRefused, fmt.Errorf("job %s refused: %w", id, err)}
	}
	return err
}
