// Package keeper is the process that stands between a job's holder and its
// command: this same program, started under another name.
//
// It adopts the command's orphans, so every process that the command starts stays
// its descendant, whatever group or session that joins. It takes orders on a
// socket, and kills them all when the socket closes, which is also how it learns
// that the holder has died. It stays in the process group it was started in, and
// so does the command, which a terminal therefore treats as the shell's own.
package keeper

import (
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"
)

// Name is the keeper's argv[0]. It leaves "lastcall" out, so that killing
// lastcall by name spares the process that cleans up after it.
//
// The arguments are the socket's descriptor, how long to watch for signals after the
// command has exited 0, the command's path and its argv. The keeper exits with the
// command's status. It first writes to the socket either the errno with which the
// command failed to start, or [Exited] and then perhaps [Interrupted].
const Name = "job-keeper"

const (
	// Exited says that the command is over.
	Exited = 255
	// Interrupted says that the command's whole process group or unit was told to end.
	Interrupted = 0
)

// An Order is written to the socket as a byte, followed by a signal's number.
type Order byte

const (
	// Notify signals the command's own process. A command that has only just
	// started is first given time to install its handler.
	Notify Order = iota
	// Forward passes on one of the [Forwarded] signals, unless the command has had
	// it too, as it has from Ctrl-C and from systemd.
	Forward
	// Terminate sends SIGTERM to all the command's processes, and waits for them all.
	Terminate
)

// Main runs the keeper and exits, if this process was started as one. A program
// that runs jobs calls it first.
func Main() {
	if len(os.Args) > 4 && os.Args[0] == Name {
		fd, _ := strconv.Atoi(os.Args[1])
		syscall.CloseOnExec(fd)
		watchAfterExit, _ := time.ParseDuration(os.Args[2])
		os.Exit(keep(os.NewFile(uintptr(fd), "orders"), watchAfterExit, os.Args[3], os.Args[4:]))
	}
}

// Forwarded delivers the signals that are meant for the command. One that was
// ignored from the start, as under nohup, stays ignored.
func Forwarded() <-chan os.Signal {
	signals := make(chan os.Signal, 16)
	for _, sig := range []os.Signal{
		syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGWINCH,
	} {
		if !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	return signals
}

// ShellStatus is the exit status as a shell gives it: 128 plus the number of a fatal signal.
func ShellStatus(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}
