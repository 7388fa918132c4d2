package job

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cmd/cli/job/keeper"
	"github.com/lastcalld/lastcall/drain"
)

// Signals says which signals a command gets before it is stopped.
type Signals struct {
	Notice  syscall.Signal   // sent once for each reason, unless zero
	Forward <-chan os.Signal // see keeper.Forwarded
	// WatchAfterExit is how long after an exit 0 a signal still makes the job
	// Interrupted. Exited is called before that wait.
	WatchAfterExit time.Duration
	Exited         func()
}

// A StoppedError says that a drain ran out of time before the command had finished.
type StoppedError struct {
	ID     string
	Reason drain.Reason
}

func (e *StoppedError) Error() string {
	if e.Reason == "" {
		return fmt.Sprintf("job %s was stopped by a drain", e.ID)
	}
	return fmt.Sprintf("job %s was stopped by a drain (%s)", e.ID, e.Reason)
}

// Run runs cmd, which it takes over, and returns its exit status as a shell
// would. It fails with a [*StartError] or a [*StoppedError]. The job goes on
// until End, so that the caller can first record the result.
func (j *Job) Run(cmd *exec.Cmd, signals Signals) (status int, err error) {
	name := cmd.Args[0]
	p, err := start(cmd, signals.WatchAfterExit)
	if err != nil {
		return 0, &StartError{name, err}
	}
	exited := make(chan struct{})
	go func() {
		status, err = p.wait(signals.Exited)
		close(exited)
	}()
	stopped := j.supervise(p, signals, exited)
	j.interrupted = p.interrupted
	switch {
	case err != nil:
		return 0, &StartError{name, err}
	case stopped != nil:
		return status, stopped
	default:
		return status, nil
	}
}

// Interrupted reports whether the command that has run was told to end along
// with all around it, as when systemd stops a unit.
func (j *Job) Interrupted() bool { return j.interrupted }

// supervise turns events into signals until the command has exited.
func (j *Job) supervise(p *process, signals Signals, exited <-chan struct{}) (stopped *StoppedError) {
	told := map[drain.Reason]bool{}
	for {
		select {
		case <-exited:
			return stopped
		case sig := <-signals.Forward:
			p.order(keeper.Forward, sig.(syscall.Signal))
		case event := <-j.events:
			switch {
			case event.Type == api.EventNotice && signals.Notice != 0 && !told[event.Reason]:
				told[event.Reason] = true
				p.order(keeper.Notify, signals.Notice)
			case event.Type == api.EventStop:
				if stopped == nil {
					stopped = &StoppedError{j.ID, event.Reason}
					p.order(keeper.Terminate, syscall.SIGTERM)
				}
				// Of several stops, the earliest deadline wins.
				grace := keeper.Grace
				if !event.Deadline.IsZero() {
					grace = time.Until(event.Deadline)
				}
				defer time.AfterFunc(grace, p.kill).Stop()
			}
		}
	}
}
