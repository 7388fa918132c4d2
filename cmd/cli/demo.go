package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/lastcalld/lastcall/cmd/cli/rehearsal"
	"github.com/lastcalld/lastcall/cmd/cli/timeline"
)

func newDemo() *cobra.Command {
	encode := &cobra.Command{
		Use:    "encode DIR",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM)
			defer stop()
			video, err := io.ReadAll(cmd.InOrStdin())
			if err != nil {
				return err
			}
			finished, err := rehearsal.DemoEncode(ctx, cmd.OutOrStdout(), string(video), args[0])
			if err == nil && !finished {
				return exitError{code: exitRefused}
			}
			return err
		},
	}
	cmd := &cobra.Command{
		Use:     "demo",
		GroupID: groupSetUp,
		Short:   "Watch a drain in twelve seconds, with no AWS account",
		Long: `Watch the real daemon drain a Spot instance, against a fake AWS on loopback. Its
long job then continues on another instance.

It needs no AWS account and no root, and leaves nothing behind. It exits 1 if the
fake's own records do not confirm what it has shown.`,
		Args: noArguments,
	}
	cmd.AddCommand(encode)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return onStage(cmd, func(ctx context.Context, screen rehearsal.Screen) error {
			return rehearsal.Demo(ctx, screen, []string{cmd.Name(), encode.Name()})
		})
	}
	return cmd
}

// onStage lets a rehearsal clean up after Ctrl-C, a lost terminal or a closed
// pipe. A second signal ends it at once.
func onStage(cmd *cobra.Command, play func(context.Context, rehearsal.Screen) error) error {
	ctx, interrupt := context.WithCancelCause(cmd.Context())
	defer interrupt(nil)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	surviveClosedOutput()
	go func() {
		received := <-signals
		signal.Reset(syscall.SIGINT, syscall.SIGTERM)
		interrupt(exitError{128 + int(received.(syscall.Signal)), errors.New("interrupted")})
	}()
	err := play(ctx, rehearsal.Screen{Out: cmd.OutOrStdout(), Palette: timeline.PaletteFor(os.Stdout)})
	if interrupted, ok := errors.AsType[exitError](context.Cause(ctx)); ok && err != nil {
		return exitError{interrupted.code, err}
	}
	return err
}
