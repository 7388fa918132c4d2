package proc

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Writing returns a file below folder that the process has open or mapped for
// writing, or "". The folder's path must be absolute and hold no link.
func Writing(pid int, folder string) string {
	inFolder := func(file string) bool {
		return strings.HasPrefix(file, folder+"/") && !strings.HasSuffix(file, " (deleted)")
	}
	if file := openForWriting(pid, inFolder); file != "" {
		return file
	}
	maps, _ := os.ReadFile(path(pid, "maps"))
	for line := range strings.Lines(string(maps)) {
		if mapping, file, _ := strings.Cut(strings.TrimSpace(line), " /"); strings.Contains(mapping, " rw-s ") && inFolder("/"+file) {
			return "/" + file
		}
	}
	return ""
}

// openForWriting returns the first such file of a process that is wanted, or "".
func openForWriting(pid int, wanted func(file string) bool) string {
	for _, fd := range numbersIn(path(pid, "fd")) {
		link := path(pid, "fd/"+strconv.Itoa(fd))
		if file, _ := os.Readlink(link); wanted(file) {
			// The link's own mode says how the file was opened.
			if info, err := os.Lstat(link); err == nil && info.Mode()&0o200 != 0 {
				return file
			}
		}
	}
	return ""
}

// Freeze stops the process until it gets [Continue], so that it opens no more files.
// One that was running gets a moment to come out of its system call.
func (id ID) Freeze() {
	p, _ := Read(id.PID)
	_ = id.Signal(Stop)
	for limit := time.Now().Add(5 * time.Millisecond); (p.state == 'R' || p.state == 'D') && time.Now().Before(limit); p, _ = Read(id.PID) {
		time.Sleep(100 * time.Microsecond)
	}
}

// An ExitWatch learns how a process ends although another process reaps it.
type ExitWatch struct{ pidfd *os.File }

// WatchExit starts to watch the process. Close the result.
func (id ID) WatchExit() ExitWatch {
	pidfd, _ := id.open() // without it the status stays unknown
	return ExitWatch{pidfd}
}

// Status returns how the process ended. Linux says so from version 6.15 on, once
// the process has been reaped.
func (w ExitWatch) Status() (status syscall.WaitStatus, known bool) {
	info := unix.PidfdInfo{Mask: unix.PIDFD_INFO_EXIT}
	err := unix.IoctlPidfdInfo(int(w.pidfd.Fd()), &info)
	return syscall.WaitStatus(info.Exit_code), err == nil && info.Mask&unix.PIDFD_INFO_EXIT != 0
}

// Close ends the watch.
func (w ExitWatch) Close() { _ = w.pidfd.Close() }
