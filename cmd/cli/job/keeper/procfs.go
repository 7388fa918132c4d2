package keeper

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"syscall"
)

// signalDescendants signals every process below this one. Parents go first, so
// that a shell cannot answer its child's death by starting its next line.
func signalDescendants(signals ...syscall.Signal) {
	children := childrenByParent()
	for queue := children[os.Getpid()]; len(queue) > 0; queue = queue[1:] {
		pid := queue[0]
		for _, sig := range signals {
			_ = syscall.Kill(pid, sig)
		}
		queue = append(queue, children[pid]...)
		delete(children, pid)
	}
}

func childrenByParent() map[int][]int {
	children := map[int][]int{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// "pid (name) state parent ...", where the name may hold anything.
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > 1 {
			parent, _ := strconv.Atoi(string(fields[1]))
			children[parent] = append(children[parent], pid)
		}
	}
	return children
}

// catches reports whether a process has a handler for sig.
func catches(pid int, sig syscall.Signal) bool {
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	_, field, _ := bytes.Cut(status, []byte("\nSigCgt:"))
	var caught uint64
	_, _ = fmt.Sscanf(string(field), "%x", &caught)
	return caught>>(sig-1)&1 == 1
}
