package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

const (
	// RetryInterval is how often a client looks for a daemon that is away.
	RetryInterval = 100 * time.Millisecond
	// Patience is how long [Patiently] waits. systemd restarts the daemon in about a second.
	Patience = 5 * time.Second
)

// An UnreachableError says that the daemon did not answer. The request may have
// been carried out all the same.
type UnreachableError struct {
	Socket string
	Cause  error
}

func unreachable(ctx context.Context, socket string, cause error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return &UnreachableError{socket, cause}
}

func (e *UnreachableError) Unwrap() error { return e.Cause }

func (e *UnreachableError) Error() string {
	switch {
	case errors.Is(e, fs.ErrPermission):
		return fmt.Sprintf("permission denied on %s; join the lastcall group (sudo usermod -aG lastcall $USER), then log in again", e.Socket)
	case errors.Is(e, fs.ErrNotExist), errors.Is(e, syscall.ECONNREFUSED):
		return fmt.Sprintf("no daemon is listening on %s; start it (sudo systemctl start lastcall), or name its socket with --socket or LASTCALL_SOCKET", e.Socket)
	case errors.Is(e, io.EOF), errors.Is(e, io.ErrUnexpectedEOF), errors.Is(e, syscall.ECONNRESET):
		return fmt.Sprintf("the daemon on %s closed the connection", e.Socket)
	default:
		return fmt.Sprintf("cannot reach the daemon on %s: %v", e.Socket, e.Cause)
	}
}

// Away reports whether err says that the daemon is not there now, and may be later.
func Away(err error) bool {
	_, unreachable := errors.AsType[*UnreachableError](err)
	return unreachable && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, syscall.EINVAL)
}

// Restarting reports whether the daemon is away and its socket's folder is
// there, as it is during a restart and not where no daemon has run.
func Restarting(err error) bool {
	gone, ok := errors.AsType[*UnreachableError](err)
	if !ok || !Away(err) {
		return false
	}
	_, err = os.Stat(filepath.Dir(gone.Socket))
	return err == nil
}

// Patiently repeats a call while the daemon is restarting, for [Patience] from
// the first failure.
func Patiently(ctx context.Context, call func() error) error {
	err := call()
	for giveUp := time.Now().Add(Patience); Restarting(err) && time.Now().Before(giveUp); err = call() {
		if !awaitRetry(ctx) {
			break
		}
	}
	return err
}

// awaitRetry waits for [RetryInterval], and reports false if ctx has ended.
func awaitRetry(ctx context.Context) bool {
	select {
	case <-time.After(RetryInterval):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Refused reports whether err is the daemon's answer with this code.
func Refused(err error, code ErrorCode) bool {
	refusal, ok := errors.AsType[*Error](err)
	return ok && refusal.Code == code
}
