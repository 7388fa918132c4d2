//go:build bench

package bench

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/test/rig"
)

var percent = unit{name: "%", size: 0.01}

// measureProbes counts all of the daemon's CPU time, its polls of IMDS included. No
// probe matches, so each has to consider every process. The 2,000 sleep; a process that has
// run since the last scan costs more, as its command line is read again.
func measureProbes(t *testing.T) {
	for i := range 2000 {
		idler := exec.Command("sleep", "600", fmt.Sprint("0.", i, strings.Repeat("0", 100)))
		idler.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		must(t, idler.Start())
		defer func() { _ = idler.Process.Kill(); _ = idler.Wait() }()
	}
	config := []byte("busy:\n")
	for i := range 10 {
		config = fmt.Appendf(config, "  - {process: '(^|/)[Ww]orker-%d\\b.*--job'}\n", i)
	}
	r := rig.New(t)
	r.WriteFile("config.yaml", string(config))
	r.StartDaemon()
	r.WaitState(api.Serving)
	time.Sleep(3 * time.Second)

	before, period := cpuTime(t, r.Daemon), unlessShort(time.Minute, 10*time.Second)
	time.Sleep(period)
	used := cpuTime(t, r.Daemon) - before
	if r.Protected() {
		t.Fatal("a probe matched")
	}
	r.StartCommand(exec.Command("sh", "-c", "sleep 60; :", "/worker-9", "--job"))
	r.WaitProtected(true)
	record(row{measure: "Ten `process` probes among 2,000 processes, share of a core", unit: percent, ours: used.Seconds() / period.Seconds(), atMost: new(0.02)})
}
