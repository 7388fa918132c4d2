package rehearsal

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cmd/cli/job"
)

const (
	// headStart lets a command get going, and set its signal handlers, before the notice.
	headStart = time.Second
	// parting is what a command that outlives the rehearsal gets to exit. Its keeper
	// then kills it, when this process ends.
	parting = 3 * time.Second
	// lastWords limits the wait for a command's output, which its orphans can hold open.
	lastWords = 200 * time.Millisecond
)

// startJob runs a command as lastcall run would. finish ends it if it still runs,
// and reports whether it failed of its own accord.
func (s *stage) startJob(ctx context.Context, argv []string, notice syscall.Signal) (finish func() error, err error) {
	program, err := job.Find(argv)
	if err != nil {
		return nil, err
	}
	held, err := job.Start(ctx, s.daemon, job.NewID(filepath.Base(argv[0])), api.JobRequest{}, func(text string) { s.say(byTrouble, "%s", text) })
	if err != nil {
		return nil, fmt.Errorf("start the job: %w", err)
	}
	output, input, err := os.Pipe()
	if err != nil {
		held.End()
		return nil, err
	}
	relayed := make(chan struct{})
	go func() {
		defer close(relayed)
		defer output.Close()
		relay(output, func(line string) { s.say(byJob, "%s", line) })
	}()
	cmd := program.Command()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, input, input

	signals, result := make(chan os.Signal, 1), make(chan error, 1)
	go func() {
		defer held.End()
		status, err := held.Run(cmd, job.Signals{Notice: notice, Forward: signals})
		input.Close()
		select {
		case <-relayed:
		case <-time.After(lastWords):
		}
		if _, stopped := errors.AsType[*job.StoppedError](err); stopped {
			err = nil // which the timeline shows
		} else if err == nil && status != 0 {
			err = fmt.Errorf("the job %s exited with %d", held.ID, status)
		}
		result <- err
	}()
	_ = pause(ctx, headStart)
	return func() error {
		select {
		case err := <-result:
			if ctx.Err() != nil { // Ctrl-C has reached it too
				return nil
			}
			return err
		default:
		}
		s.say(byDaemon, "the rehearsal is over, so job %s gets SIGTERM", held.ID)
		signals <- syscall.SIGTERM
		select {
		case <-result:
		case <-time.After(parting):
		}
		return nil
	}, nil
}
