package rehearsal

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cloud/checkpoint"
	"github.com/lastcalld/lastcall/cmd/cli/job"
)

const (
	// headStart lets a command get going, and set its signal handlers, before the notice.
	headStart = time.Second
	// exitLimit is how long a command that outlives the rehearsal gets to exit before it is killed.
	exitLimit = 3 * time.Second
	// outputLimit limits the wait for a command's output, which its orphans can hold open.
	outputLimit = 200 * time.Millisecond
)

// startJob runs a command as lastcall run would. finish ends it if it still runs,
// and reports whether it failed of its own accord.
func (s *stage) startJob(ctx context.Context, opts Options) (finish func() error, err error) {
	argv, stopping := opts.Command, opts.Stopping
	program, err := job.Find(argv)
	if err != nil {
		return nil, err
	}
	var store *checkpoint.Store
	if c := opts.Checkpoints; c != nil {
		c.Dir, c.Log = cmp.Or(c.Dir, s.dir), func(line string) { s.say(byDaemon, "%s", line) }
		if store, err = checkpoint.NewStore(ctx, cloud.Local(s.endpoint, nil), *c); err != nil {
			return nil, err
		}
	}
	held, err := job.Start(ctx, s.daemon, job.NewID(filepath.Base(argv[0])), api.JobRequest{Grace: api.Duration(stopping.Grace)},
		func(text string) { s.say(byTrouble, "%s", text) })
	if err != nil {
		return nil, fmt.Errorf("start the job: %w", err)
	}
	output, input, err := os.Pipe()
	if err != nil {
		held.End(api.JobEnd{Outcome: api.JobFailed})
		return nil, err
	}
	relayed := make(chan struct{})
	go func() {
		defer close(relayed)
		defer output.Close()
		relay(output, func(line string) { s.say(byJob, "%s", line) })
	}()
	runner := &job.Runner{Program: program, Stopping: stopping}
	signals, result := make(chan os.Signal, 1), make(chan error, 1)
	go func() {
		ended, outcome, err := runner.RunWithCheckpoint(held, job.Command{Stdin: os.Stdin, Output: input, Forward: signals}, store)
		input.Close()
		select {
		case <-relayed:
		case <-time.After(outputLimit):
		}
		if err == nil && ended.Status != 0 && !ended.Stopped && !ended.Left() { // the timeline shows those two
			err = fmt.Errorf("the job %s exited with %d", held.ID, ended.Status)
		}
		defer held.End(api.JobEnd{Outcome: outcome})
		result <- err
	}()
	_ = pause(ctx, headStart)
	return func() error {
		defer runner.Close()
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
		case <-time.After(exitLimit):
		}
		return nil
	}, nil
}
