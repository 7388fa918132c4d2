package proc

import (
	"bytes"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A Process is what /proc/PID/stat said of a process at one moment.
type Process struct {
	ID
	Name                   string // the first 15 bytes of its program's name
	Parent, Group, Session int

	state   byte
	threads int
}

// Read describes the process that runs under pid, or fails with ErrGone.
func Read(pid int) (Process, error) {
	p, err := readStat(pid)
	if err == nil && p.exited() {
		return Process{}, ErrGone
	}
	return p, err
}

// exited allows for a process whose first thread has ended, which shows as a
// zombie while the others run.
func (p Process) exited() bool { return p.state == 'X' || p.state == 'Z' && p.threads <= 1 }

func readStat(pid int) (Process, error) {
	text, err := readFile(pid, "stat")
	if err != nil && !gone(err) {
		return Process{}, err
	}
	// The second field is the program's name, which may hold any character.
	nameEnd := strings.LastIndexByte(text, ')')
	fields := strings.Fields(text[nameEnd+1:])
	if len(fields) < 20 {
		return Process{}, ErrGone
	}
	number := func(field int) int { // counted as in proc(5)
		n, _ := strconv.Atoi(fields[field-3])
		return n
	}
	return Process{
		ID:   ID{PID: pid, Start: uint64(number(22)), Boot: bootID()},
		Name: text[strings.IndexByte(text, '(')+1 : nameEnd], Parent: number(4), Group: number(5), Session: number(6),
		state: fields[0][0], threads: number(20),
	}, nil
}

// PIDs lists every process.
func PIDs() []int { return numbersIn("/proc") }

// Children lists the children of a process, those that have exited and wait to be
// reaped included. The cost does not grow with the host's other processes.
func Children(pid int) (children []int) {
	if !kernelListsChildren() {
		return slices.DeleteFunc(PIDs(), func(other int) bool {
			p, _ := readStat(other)
			return p.Parent != pid
		})
	}
	for _, thread := range numbersIn(path(pid, "task")) {
		list, _ := readFile(pid, "task/"+strconv.Itoa(thread)+"/children")
		children = append(children, numbers(strings.Fields(list))...)
	}
	return children
}

// kernelListsChildren is false without CONFIG_PROC_CHILDREN, which the common distributions set.
var kernelListsChildren = sync.OnceValue(func() bool { return unix.Access("/proc/thread-self/children", unix.F_OK) == nil })

// Ancestors lists the parent of a process, its parent, and so on, without init.
func Ancestors(pid int) (ancestors []ID) {
	for p, err := Read(pid); err == nil && p.Parent > 1; {
		if p, err = Read(p.Parent); err == nil {
			ancestors = append(ancestors, p.ID)
		}
	}
	return ancestors
}

// InContainer reports whether a process numbers processes differently from this one.
func InContainer(pid int) bool {
	status, err := readFile(pid, "status")
	_, ids, _ := strings.Cut(status, "\nNSpid:")
	ids, _, _ = strings.Cut(ids, "\n")
	return err != nil || len(strings.Fields(ids)) > 1
}

// CommandLine returns the arguments of a process with spaces between them, as pgrep -f
// sees them. It is empty for a kernel thread, and for a process that has exited.
func CommandLine(pid int) string {
	text, _ := readFile(pid, "cmdline")
	return strings.ReplaceAll(strings.TrimRight(text, "\x00"), "\x00", " ")
}

// CPUTime returns what all threads of a process have used so far, to the nanosecond, or
// zero if that is unknown. The clock's id is that of clock_getcpuclockid(3).
func CPUTime(pid int) time.Duration { return clock(int32(^pid<<3 | 2)) }

// Cgroup returns the control group that systemd has put a process in, such as
// /system.slice/worker.service. It is empty if the process has exited.
func Cgroup(pid int) string {
	// A container can leave an unused version 1 hierarchy behind, in which all are at the root.
	if unified := cgroupOf(pid, ""); len(unified) > len("/") {
		return unified
	}
	return cgroupOf(pid, "name=systemd")
}

// cgroupOf returns the path in a version 1 hierarchy, or else in the unified one.
func cgroupOf(pid int, controller string) (unified string) {
	text, _ := readFile(pid, "cgroup")
	for line := range strings.Lines(text) {
		_, line, _ = strings.Cut(strings.TrimSuffix(line, "\n"), ":")
		switch controllers, group, _ := strings.Cut(line, ":"); controllers {
		case controller:
			return group
		case "":
			unified = group
		}
	}
	return unified
}

// field returns the value in a "name: value" line, other than the first, of a process's file.
func field(pid int, file, name string) string {
	text, _ := readFile(pid, file)
	_, text, _ = strings.Cut(text, "\n"+name+":")
	text, _, _ = strings.Cut(text, "\n")
	return strings.TrimSpace(text)
}

func path(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// readFile takes half the system calls of os.ReadFile, which counts in a scan of every process.
func readFile(pid int, name string) (string, error) {
	fd, err := unix.Open(path(pid, name), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", os.NewSyscallError("open "+path(pid, name), err)
	}
	defer unix.Close(fd)
	var text bytes.Buffer
	var chunk [4096]byte
	for {
		n, err := unix.Read(fd, chunk[:])
		if n <= 0 {
			return text.String(), err
		}
		text.Write(chunk[:n])
		if n < len(chunk)/2 { // the kernel fills each read of these files, up to a whole line
			return text.String(), nil
		}
	}
}

// numbersIn lists the names in a folder that are numbers.
func numbersIn(folder string) []int {
	dir, err := os.Open(folder)
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0)
	return numbers(names)
}

func numbers(words []string) (all []int) {
	for _, word := range words {
		if n, err := strconv.Atoi(word); err == nil {
			all = append(all, n)
		}
	}
	return all
}
