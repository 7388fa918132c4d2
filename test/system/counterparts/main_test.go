//go:build system

// Package counterparts runs the real binary against servers that others wrote, so
// that a misreading of AWS which the daemon and the fake share does not go unseen.
// All listen on loopback. setup.sh installs them on the first run.
package counterparts

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/test/rig"
)

// tools is where setup.sh installs.
var tools string

func TestMain(m *testing.M) {
	if err := install(); err != nil {
		fmt.Fprintln(os.Stderr, "install the counterparts:", err)
		os.Exit(1)
	}
	rig.Main(m)
}

func install() error {
	cache, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	tools = filepath.Join(cache, "lastcall", "counterparts")
	setup := exec.Command("./setup.sh", tools)
	setup.Stdout, setup.Stderr = os.Stderr, os.Stderr
	return setup.Run()
}

func tool(name string, args ...string) *exec.Cmd {
	return exec.Command(filepath.Join(tools, "bin", name), args...)
}

// freePort returns a port on 127.0.0.1 for a server that cannot pick its own.
func freePort(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	_, port, err := net.SplitHostPort(listener.Addr().String())
	must(t, err)
	return port
}

// serve starts a server, and returns once it listens on the port.
func serve(r *rig.Rig, server *exec.Cmd, port string) *rig.Process {
	process := r.StartCommand(server)
	r.Eventually(process.String()+" listens", func() bool {
		conn, err := net.Dial("tcp", "127.0.0.1:"+port)
		return err == nil && conn.Close() == nil
	})
	return process
}

// drained waits for a drain to end with every step done, and returns its report.
func drained(t *testing.T, r *rig.Rig) (report api.Report) {
	t.Helper()
	r.WaitState(api.Drained)
	must(t, json.Unmarshal([]byte(r.MustRun("report", "--json")), &report))
	for _, step := range report.Steps {
		if step.Status != api.StepDone {
			t.Fatalf("a step was not done: %+v", step)
		}
	}
	return report
}

// startJob returns once a job runs. It lasts until the file "finish" exists.
func startJob(r *rig.Rig) *rig.Process {
	job := r.Start("run", "--", "sh", "-c", untilTold)
	r.WaitFile("started")
	return job
}

const untilTold = "touch started; until [ -e finish ]; do sleep 0.02; done"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
