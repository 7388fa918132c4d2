//go:build bench

package bench

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lastcalld/lastcall/test/rig"
)

const isolated = "LASTCALL_BENCH_ISOLATED"

// TestMain moves to a network namespace that has only loopback, since a peer may
// have ideas of its own about where to connect.
func TestMain(m *testing.M) {
	if os.Getenv(isolated) == "" {
		os.Exit(runIsolated())
	}
	if err := raiseLoopback(); err != nil {
		log.Fatalf("bring loopback up: %v", err)
	}
	load, _ := os.ReadFile("/proc/loadavg")
	rig.Main(m)
	fmt.Printf("\nLoad at the start: %.4s\n", load)
	printTables(os.Stdout)
}

// TestBench takes one measure at a time, in the order of the tables.
func TestBench(t *testing.T) {
	t.Run("notice", measureNotice)
	t.Run("hook", measureHook)
	t.Run("idle", measureIdle)
	t.Run("probes", measureProbes)
	t.Run("binary", measureBinary)
	t.Run("run", measureRun)
	t.Run("socket", measureJobStart)
	t.Run("consume", measureConsume)
	t.Run("stop", measureStop)
	t.Run("checkpoint", measureCheckpoints)
	t.Run("logs", measureLogs)
	t.Run("flush", measureFlush)
	t.Run("slowlink", measureSlowLink)
	t.Run("crowd", measureCrowd)
	t.Run("history", measureHistory)
	t.Run("readback", measureReadBack)
	t.Run("dns", measureDNS)
	t.Run("growth", measureGrowth)
}

func runIsolated() int {
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), isolated+"=1"), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET, Pdeathsig: unix.SIGKILL}
	if os.Getuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
	}
	if err := cmd.Run(); cmd.ProcessState == nil {
		log.Fatalf("make a network namespace: %v; allow user namespaces, or run as root", err)
	}
	return cmd.ProcessState.ExitCode()
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}
