package cli

import (
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/lastcalld/lastcall/cmd/cli/job"
	"github.com/lastcalld/lastcall/internal/proc"
)

// takesCommand sets cmd up to take a command line, and the flags that say how it hears
// of a drain. The flags that follow the first argument are left to that command.
func takesCommand(cmd *cobra.Command) *job.Stopping {
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return errors.New("name the command to run, after --")
		}
		return nil
	}
	stopping := &job.Stopping{StopSignal: proc.Term}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.Var(signalFlag{
		&stopping.NoticeSignal, []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP},
		"a notice is only news, so name a signal that CMD can handle, such as USR1",
	}, "notice-signal", "at a notice, send `SIG`, such as USR1, to the processes of CMD that handle it")
	flags.Var(signalFlag{
		&stopping.StopSignal, []syscall.Signal{syscall.SIGSTOP, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU, syscall.SIGCONT},
		"that only suspends or resumes a process; name a signal that makes CMD exit, such as TERM or INT",
	}, "stop-signal", "send CMD `SIG` when a drain has no more time for it")
	flags.Var((*graceFlag)(&stopping.Grace), "grace", "CMD needs `D` between the stop signal and SIGKILL, so stop it that early")
	return stopping
}

// A signalFlag takes any signal but a few.
type signalFlag struct {
	*proc.Signal
	refused []syscall.Signal
	why     string
}

func (f signalFlag) Set(text string) error {
	err := f.Signal.Set(text)
	if err == nil && slices.Contains(f.refused, syscall.Signal(*f.Signal)) {
		return errors.New(f.why)
	}
	return err
}

type graceFlag time.Duration

func (f *graceFlag) Set(text string) error {
	grace, err := time.ParseDuration(text)
	if err != nil || grace < 0 {
		return errors.New("give a duration such as 45s")
	}
	*f = graceFlag(grace)
	return nil
}

func (f *graceFlag) String() string {
	if *f == 0 {
		return ""
	}
	return time.Duration(*f).String()
}

func (*graceFlag) Type() string { return "duration" }
