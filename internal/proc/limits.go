package proc

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// A Limit is how much of something this process may have.
type Limit struct {
	Name      string // for messages
	Max, Used int
}

func (l Limit) String() string { return fmt.Sprintf("%s is %d, with %d in use", l.Name, l.Max, l.Used) }

// Free is how much more it may have.
func (l Limit) Free() int { return l.Max - l.Used }

// MaxFiles returns how many files this process may have open. Go has raised that as far as it can.
func MaxFiles() int { return softLimit(unix.RLIMIT_NOFILE) }

// FileLimit returns the limit on this process's open files.
func FileLimit() Limit {
	limit := Limit{Name: "the limit on open files", Max: MaxFiles()}
	if limit.Used = len(numbersIn("/proc/self/fd")); limit.Used == 0 {
		limit.Used = limit.Max // there was no descriptor left to count them with
	}
	return limit
}

// TaskLimit returns the limit on processes and threads that has the least room
// left: that of the user, or of a control group that this process is in.
func TaskLimit() Limit {
	tightest := userTaskLimit()
	for group := filepath.Clean("/" + cgroupOf(os.Getpid(), "pids")); ; group = filepath.Dir(group) {
		for _, mount := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/pids"} {
			if most, limited := readNumber(mount + group + "/pids.max"); limited {
				if used, _ := readNumber(mount + group + "/pids.current"); most-used < tightest.Free() {
					tightest = Limit{"the limit on tasks of the control group " + group, most, used}
				}
			}
		}
		if group == "/" {
			return tightest
		}
	}
}

func userTaskLimit() Limit {
	limit := Limit{Name: "the user's limit on processes", Max: math.MaxInt32}
	if os.Getuid() == 0 { // whom it does not bind
		return limit
	}
	limit.Max = softLimit(unix.RLIMIT_NPROC)
	// The host's count of tasks is quick to read, and will do while it is far below the limit.
	load, _ := os.ReadFile("/proc/loadavg")
	_, total, _ := strings.Cut(string(load), "/")
	if _, _ = fmt.Sscan(total, &limit.Used); limit.Used < limit.Max/4 {
		return limit
	}
	limit.Used = 0
	user := strconv.Itoa(os.Getuid()) + "\t"
	for _, pid := range PIDs() {
		if strings.HasPrefix(field(pid, "status", "Uid"), user) {
			p, _ := readStat(pid)
			limit.Used += p.threads
		}
	}
	return limit
}

func softLimit(resource int) int {
	var limit unix.Rlimit
	_ = unix.Getrlimit(resource, &limit) // fails only for an unknown resource
	return int(min(limit.Cur, math.MaxInt32))
}

func readNumber(file string) (n int, ok bool) {
	text, _ := os.ReadFile(file)
	n, err := strconv.Atoi(strings.TrimSpace(string(text)))
	return n, err == nil
}

// ReserveThreads has Go start n threads now, which it keeps. A Go program crashes
// if it needs another thread when its children have used up a limit on tasks.
func ReserveThreads(n int) {
	var started, done sync.WaitGroup
	started.Add(n)
	for range n {
		done.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			started.Done()
			started.Wait()
		})
	}
	done.Wait()
}
