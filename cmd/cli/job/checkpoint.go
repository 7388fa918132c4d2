package job

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"syscall"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud/checkpoint"
)

// A RestoreError says that a command was not started, since its checkpoint could not be restored.
type RestoreError struct{ error }

func (e RestoreError) Unwrap() error { return e.error }

// RunWithCheckpoint is Run inside the checkpoint folder of the job's id, or with a nil store
// just Run. It also returns what to tell the daemon, and may fail with a [RestoreError] too.
func (r *Runner) RunWithCheckpoint(j *Job, c Command, store *checkpoint.Store) (result Result, _ api.Outcome, err error) {
	var folder *checkpoint.Folder
	if store != nil {
		if folder, err = restore(j, store, c.Forward); err != nil && j.Stopping().Err() != nil {
			return result, api.JobHandedBack, RestoreError{err}
		} else if err != nil {
			return result, api.JobFailed, RestoreError{err}
		}
		defer folder.Close()
		c.Env, c.WatchDir = append(slices.Clip(c.Env), checkpoint.Variable+"="+folder.Path()), folder.Path()
	}
	switch result, err = r.Run(j, c); {
	case err != nil:
		return result, api.JobFailed, err
	case folder != nil && settle(j, folder, result, c.Forward) && result.Noticed:
		return result, api.JobHandedBack, nil
	default:
		return result, result.Outcome(), nil
	}
}

// restore is ended by a stop, or by a signal that would have ended the command.
func restore(j *Job, store *checkpoint.Store, signals <-chan os.Signal) (*checkpoint.Folder, error) {
	ctx, stop := untilSignal(j.Stopping(), signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	folder, err := store.Restore(ctx, j.ID)
	if stop(); err == nil && errors.Is(context.Cause(ctx), errInterrupted) {
		folder.Close()
		return nil, errInterrupted
	}
	return folder, err
}

// settle does with the folder what the command's end calls for, and reports whether
// it was stored. Only Ctrl-C cuts that short: supervisors repeat SIGTERM and mean nothing new by it.
func settle(j *Job, folder *checkpoint.Folder, result Result, signals <-chan os.Signal) (stored bool) {
	ctx, stop := untilSignal(j.Saving(), signals, syscall.SIGINT)
	defer stop()
	switch {
	case result.Done():
		folder.Delete(ctx)
		return false
	case result.Told || result.Status == StatusUnfinished:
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
