package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cmd/cli/job"
)

// Exit codes, after sysexits.h where it has one.
const (
	exitFailure     = 1
	exitUsage       = 2
	exitUnreachable = 69
	exitRefused     = 75
	exitStopped     = 76
	exitBadConfig   = 78
)

// An exitError ends the program with its code. With a nil cause nothing is printed.
type exitError struct {
	code  int
	cause error
}

func (e exitError) Error() string { return fmt.Sprint(e.cause) }
func (e exitError) Unwrap() error { return e.cause }

// usageErrorf is for a bad command line that only the running command can see.
func usageErrorf(format string, args ...any) error {
	return exitError{exitUsage, fmt.Errorf(format, args...)}
}

// settleExitCodes has every command's own failure come back as an exitError.
// Any other error is then cobra's, and about the command line.
func settleExitCodes(cmd *cobra.Command) {
	for _, sub := range cmd.Commands() {
		settleExitCodes(sub)
	}
	switch run := cmd.RunE; {
	case run != nil:
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			if err := run(cmd, args); err != nil {
				return withExitCode(err)
			}
			return nil
		}
	case cmd.HasParent() && cmd.Run == nil:
		// Left alone, cobra answers a mistyped subcommand with help and success.
		cmd.Args = cobra.NoArgs
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return fmt.Errorf("%s needs a subcommand", cmd.Name()) }
	}
}

func withExitCode(err error) exitError {
	if exit, ok := errors.AsType[exitError](err); ok {
		return exit
	}
	if unstarted, ok := errors.AsType[*job.StartError](err); ok {
		return exitError{unstarted.Status(), err}
	}
	if _, ok := errors.AsType[*job.StoppedError](err); ok {
		return exitError{exitStopped, err}
	}
	if _, ok := errors.AsType[*api.UnreachableError](err); ok {
		return exitError{exitUnreachable, err}
	}
	if api.Refused(err, api.CodeInvalid) {
		return exitError{exitUsage, err}
	}
	return exitError{exitFailure, err}
}

// exitCode prints err and returns the code to exit with.
func exitCode(cmd *cobra.Command, err error) int {
	if err == nil {
		return 0
	}
	exit, ok := errors.AsType[exitError](err)
	if !ok {
		exit = exitError{exitUsage, err}
	}
	if exit.cause != nil {
		warn(strings.TrimSpace(exit.cause.Error()))
		if exit.code == exitUsage {
			fmt.Fprintf(os.Stderr, "See '%s --help'.\n", cmd.CommandPath())
		}
	}
	return exit.code
}

func warn(message string) { fmt.Fprintln(os.Stderr, "lastcall:", message) }
