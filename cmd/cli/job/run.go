package job

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cmd/cli/job/keeper"
	"github.com/lastcalld/lastcall/internal/proc"
)

// StatusUnfinished is how a command says, after a notice, "give it to someone else".
const StatusUnfinished = keeper.StatusUnfinished

// Stopping says how a job's command hears of a drain.
type Stopping struct {
	NoticeSignal proc.Signal   // sent once for each reason, unless zero
	StopSignal   proc.Signal   // SIGTERM if zero
	Grace        time.Duration // what it needs after the stop signal; put it in the job's request too
}

// A Runner runs a program as jobs. It is safe for concurrent use, and must be closed.
type Runner struct {
	Program Program
	Stopping
	// Background is for several commands at once. Each has a process group of its
	// own, so that Ctrl-C lets it finish.
	Background bool

	mu       sync.Mutex
	keeper   *keeper.Keeper
	started  map[*Job]time.Time // of the commands that run
	idleFree int                // tasks that were free when none did
	reserve  sync.Once
}

// A Command is what differs from one run of a program to the next.
type Command struct {
	Env     []string  // set on top of this process's variables
	Stdin   io.Reader // nil for none
	Output  *os.File  // nil for this process's standard output and error
	Forward <-chan os.Signal
	// WatchDir, unless empty, is the folder that Result.CutWriter is about.
	WatchDir string
	// Exited, unless nil, is called when a command that started is over. After an exit 0
	// that can be a moment before its result is known.
	Exited func()
}

// A Result is how a command ended.
type Result struct {
	keeper.Exit
	Stopped bool // by a drain; the cause of [Job.Stopping] says more
	Noticed bool // a notice or a stop came before it exited

	noticeMeansEnd bool
}

// Done reports whether the work is known to be complete. Many programs exit 0 with
// their work undone when they are told to end.
func (r Result) Done() bool { return r.Status == 0 && !r.Told }

// Left reports whether the command asked, after a notice, to be run elsewhere.
func (r Result) Left() bool { return r.Status == StatusUnfinished && r.Noticed }

// Outcome is what to tell the daemon.
func (r Result) Outcome() api.Outcome {
	switch {
	case r.Done():
		return api.JobFinished
	case r.Left(), r.Status == 0 && r.noticeMeansEnd && r.Noticed && !r.Stopped:
		return api.JobHandedBack
	case r.Told:
		return api.JobCutOff
	default:
		return api.JobFailed
	}
}

// Run runs the program once, unless the job has been stopped already. It fails only
// if the command did not start, with a [*StartError], and may then be called again.
// The job goes on until End, so that the caller can first act on the result.
func (r *Runner) Run(j *Job, c Command) (Result, error) {
	if j.Stopping().Err() != nil {
		return Result{Exit: keeper.Exit{Status: 128 + int(proc.Term), Told: true}, Stopped: true, Noticed: true}, nil
	}
	r.remember(j)
	defer r.forget(j)
	input, closeInput, err := openInput(c.Stdin)
	if err != nil {
		return Result{}, r.startError(err)
	}
	defer closeInput()
	command, err := r.start(j, c, input)
	if input != c.Stdin {
		input.Close()
	}
	if err != nil {
		return Result{}, r.startError(err)
	}
	result := r.supervise(j, c, command)
	if result.Exit, err = command.Result(); err != nil {
		return Result{}, r.startError(err)
	}
	// A stop that came too late to reach the command takes nothing from it.
	result.Stopped = result.Stopped && result.Told
	result.noticeMeansEnd = r.NoticeSignal.MeansEnd()
	return result, nil
}

// Close kills the commands that still run.
func (r *Runner) Close() {
	r.mu.Lock()
	running := r.keeper
	r.mu.Unlock()
	if running != nil {
		running.Close()
	}
}

func (r *Runner) start(j *Job, c Command, input *os.File) (*keeper.Command, error) {
	running, err := r.liveKeeper()
	if err != nil {
		return nil, err
	}
	return running.Run(keeper.Spec{
		Path: r.Program.path, Args: r.Program.argv, Env: append(slices.Clip(c.Env), NoticeVariable+"="+j.NoticeFile()),
		Stdin: input, Stdout: cmp.Or(c.Output, os.Stdout), Stderr: cmp.Or(c.Output, os.Stderr),
		StopSignal: cmp.Or(r.StopSignal, proc.Term), Grace: r.Grace, WatchDir: c.WatchDir,
	})
}

// Prepare lets the keeper start up while the caller waits for its job. Run reports any failure.
func (r *Runner) Prepare() { _, _ = r.liveKeeper() }

func (r *Runner) liveKeeper() (_ *keeper.Keeper, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.keeper != nil && r.keeper.Alive() {
		return r.keeper, nil
	}
	if tasks := proc.TaskLimit(); tasks.Free() < keeperTasks {
		return nil, fmt.Errorf("%w: %s", ErrNoRoom, tasks)
	}
	if r.keeper, err = keeper.Start(r.Background); err == nil {
		proc.ReserveThreads(4)
	}
	return r.keeper, err
}

func (r *Runner) remember(j *Job) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.started == nil {
		r.started = map[*Job]time.Time{}
	}
	r.started[j] = time.Now()
}

func (r *Runner) forget(j *Job) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.started, j)
}

// supervise turns the job's events into orders until the command is done.
func (r *Runner) supervise(j *Job, c Command, command *keeper.Command) (result Result) {
	notified, running := 0, true
	for {
		notices, kill := j.news()
		if running && notices > notified && r.NoticeSignal != 0 {
			notified = notices
			command.Notify(r.NoticeSignal)
		}
		if running && !kill.IsZero() {
			result.Stopped = true
			command.Stop(time.Until(kill))
		}
		select {
		case <-j.changed:
		case sig := <-c.Forward:
			command.Forward(proc.Signal(sig.(syscall.Signal)))
		case _, more := <-command.Progress():
			if !more {
				return result
			}
			running, result.Noticed = false, j.Noticed()
			r.forget(j)
			if c.Exited != nil {
				c.Exited()
			}
		}
	}
}

// openInput returns a file that reads as stdin does, and what to call after the command.
func openInput(stdin io.Reader) (input *os.File, done func(), err error) {
	switch stdin := stdin.(type) {
	case *os.File:
		return stdin, func() {}, nil
	case nil:
		input, err = os.Open(os.DevNull)
		return input, func() {}, err
	}
	input, feed, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	go func() {
		defer feed.Close()
		_, _ = io.Copy(feed, stdin) // a command need not read its input
	}()
	// A daemon that the command leaves behind may hold the pipe open, unread.
	return input, func() { feed.Close() }, nil
}

func (r *Runner) startError(cause error) error {
	for _, shortage := range []error{syscall.EAGAIN, syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, syscall.ETOOMANYREFS, keeper.ErrNotUp} {
		if errors.Is(cause, shortage) {
			return &StartError{r.Program.argv[0], fmt.Errorf("%w: %w", ErrNoRoom, cause)}
		}
	}
	return &StartError{r.Program.argv[0], cause}
}
