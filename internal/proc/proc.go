// Package proc finds, signals and waits for Linux processes and their descendants,
// which need not be our children. It never mistakes a process for an earlier one
// with the same pid. It is the only reader of /proc/PID.
package proc

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// ErrGone says that a process has exited.
var ErrGone = errors.New("no such process")

// An ID names one process for all time, so it can be saved. The zero ID names none.
type ID struct {
	PID   int    `json:"pid"`
	Start uint64 `json:"start"` // clock ticks since boot
	Boot  string `json:"boot"`
}

// Identify returns the ID of the process that runs under pid, or ErrGone.
func Identify(pid int) (ID, error) {
	p, err := Read(pid)
	return p.ID, err
}

// Alive reports whether the process still runs.
func (id ID) Alive() bool {
	now, err := Identify(id.PID)
	return err == nil && now == id
}

// Signal sends sig to the process. One that has exited is no error.
func (id ID) Signal(sig Signal) error {
	pidfd, err := id.open()
	if err == nil {
		defer pidfd.Close()
		err = unix.PidfdSendSignal(int(pidfd.Fd()), syscall.Signal(sig), nil, 0)
	}
	if err != nil && !gone(err) {
		return fmt.Errorf("send %s to process %d: %w", sig, id.PID, err)
	}
	return nil
}

// Wait returns nil once the process has exited, or the cause with which ctx
// ended. It neither polls nor reaps.
func (id ID) Wait(ctx context.Context) error {
	pidfd, err := id.open()
	if gone(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("wait for process %d: %w", id.PID, err)
	}
	defer pidfd.Close()
	defer context.AfterFunc(ctx, func() { _ = pidfd.SetReadDeadline(time.Now()) })()
	conn, err := pidfd.SyscallConn()
	if err != nil {
		return err
	}
	err = conn.Read(func(uintptr) bool { return !id.Alive() })
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return context.Cause(ctx)
	}
	return err
}

// open returns a pidfd, which keeps to its process even if the pid is used again.
func (id ID) open() (*os.File, error) {
	if id.PID <= 0 {
		return nil, ErrGone
	}
	fd, err := unix.PidfdOpen(id.PID, unix.PIDFD_NONBLOCK)
	switch {
	case !id.Alive():
		if err == nil {
			unix.Close(fd)
		}
		return nil, ErrGone
	case err != nil:
		return nil, os.NewSyscallError("pidfd_open", err)
	}
	return os.NewFile(uintptr(fd), "pidfd"), nil
}

// Started returns when the process began, by today's clock.
func (id ID) Started() time.Time {
	const tick = 10 * time.Millisecond // USER_HZ is 100 on amd64 and arm64
	return Host{}.Booted().Add(time.Duration(id.Start) * tick)
}

// OpenTo reports whether kill(2) would let this user signal the process.
func (id ID) OpenTo(uid uint32) bool {
	if uid == 0 {
		return true
	}
	var actual, effective, saved uint32
	_, err := fmt.Sscan(field(id.PID, "status", "Uid"), &actual, &effective, &saved)
	return err == nil && (uid == actual || uid == saved)
}

func gone(err error) bool {
	return errors.Is(err, ErrGone) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH)
}
