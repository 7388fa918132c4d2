// Package rig runs the real binary against a fake of its own, for end-to-end tests.
//
//	func TestMain(m *testing.M) { rig.Main(m) }
//
//	func TestSpotNoticeDrains(t *testing.T) {
//		t.Parallel()
//		r := rig.New(t)
//		r.StartDaemon()
//		r.Interrupt(fake.SpotTerminate, fake.SpotWarning)
//		r.WaitState(api.Drained)
//	}
//
// No process inherits the test's environment, and none starts unless its IMDS
// and AWS endpoints are on loopback.
package rig

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
)

// Patience limits every wait. Only a failing test spends it.
const Patience = 30 * time.Second

// A Rig is one instance: its fake, its folder and the processes on it.
type Rig struct {
	*faketest.Host
	Dir        string // every process's working folder
	Socket     string
	StateDir   string
	ConfigFile string
	API        *api.Client
	// Env is the whole environment of later processes. Append to it; the last
	// value of a variable wins.
	Env []string
	// Daemon is the daemon that was started last.
	Daemon *Process

	t testing.TB
}

// New returns a rig on the instance of [fake.Cloud.Standard], in a new cloud.
func New(t testing.TB) *Rig {
	t.Helper()
	return On(t, faketest.NewCloud(t, fake.Options{}).Standard())
}

// InGroup returns a rig on the only instance of a group, in a new cloud.
func InGroup(t testing.TB, opts fake.GroupOptions) *Rig {
	t.Helper()
	return On(t, faketest.NewCloud(t, fake.Options{}).AddGroup(opts).Launch(fake.InstanceOptions{}))
}

// On returns a rig on any instance. Several rigs can share a cloud.
func On(t testing.TB, instance *fake.Instance) *Rig {
	t.Helper()
	// t.TempDir holds the test's name, and a socket's path has 108 bytes at most.
	dir, err := os.MkdirTemp("/tmp", "lc")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	r := &Rig{Host: faketest.Loopback(t, instance), Dir: dir, t: t}
	r.Socket, r.StateDir, r.ConfigFile = r.Path("lastcall.sock"), r.Path("state"), r.Path("config.yaml")
	r.API = api.NewClient(r.Socket)
	r.Env = append(r.Environment(), "PATH="+filepath.Dir(Binary(t))+":/usr/local/bin:/usr/bin:/bin", "HOME="+dir, "TMPDIR="+dir,
		"LASTCALL_SOCKET="+r.Socket, "LASTCALL_STATE_DIR="+r.StateDir)
	r.Configure("")
	return r
}

// Configure replaces the config file, for the next start. In the text, $DIR
// stands for Dir and $FAKE for the fake's endpoint. Without an imds section,
// imds.interval is 20ms.
func (r *Rig) Configure(yaml string) {
	r.t.Helper()
	if !strings.Contains("\n"+yaml, "\nimds:") {
		yaml += "\nimds: {interval: 20ms}\n"
	}
	r.WriteFile("config.yaml", strings.NewReplacer("$DIR", r.Dir, "$FAKE", r.Endpoint).Replace(yaml))
}

// Path returns the path of a file in Dir.
func (r *Rig) Path(name string) string { return filepath.Join(r.Dir, name) }

// WriteFile writes a file in Dir, with its folders, and returns its path.
func (r *Rig) WriteFile(name, content string) string {
	r.t.Helper()
	path := r.Path(name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		r.t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		r.t.Fatal(err)
	}
	return path
}

// ReadFile returns a file in Dir, or "" if there is none.
func (r *Rig) ReadFile(name string) string {
	content, _ := os.ReadFile(r.Path(name))
	return string(content)
}

// Exists reports whether Dir has this file.
func (r *Rig) Exists(name string) bool {
	_, err := os.Lstat(r.Path(name))
	return err == nil
}

// StartDaemon starts the daemon and waits until it answers on its socket.
func (r *Rig) StartDaemon() *Process {
	r.t.Helper()
	return r.StartDaemonAs(r.DaemonCommand(""))
}

// DaemonCommand returns the daemon's command line. A prelude, such as a ulimit, is
// run by a shell that then becomes the daemon.
func (r *Rig) DaemonCommand(prelude string) *exec.Cmd {
	args := []string{Binary(r.t), "daemon", "--config", r.ConfigFile}
	if prelude != "" {
		args = append([]string{"sh", "-ec", prelude + `; exec "$0" "$@"`}, args...)
	}
	return exec.Command(args[0], args[1:]...)
}

// StartDaemonAs is StartDaemon for a DaemonCommand.
func (r *Rig) StartDaemonAs(cmd *exec.Cmd) *Process {
	r.t.Helper()
	r.Daemon = r.StartCommand(cmd)
	r.Eventually("the daemon answers", func() bool {
		if r.Daemon.Exited() {
			r.t.Fatalf("the daemon exited with %d before it answered", r.Daemon.Wait().Code)
		}
		_, err := r.status()
		return err == nil
	})
	return r.Daemon
}

// StopDaemon stops the daemon as systemd would, and fails the test unless it exits with 0.
func (r *Rig) StopDaemon() {
	r.t.Helper()
	if code := r.Daemon.Stop().Code; code != 0 {
		r.t.Fatalf("the daemon exited with %d on SIGTERM", code)
	}
}

// KillDaemon crashes the daemon, and leaves its children alive.
func (r *Rig) KillDaemon() {
	r.t.Helper()
	r.Daemon.Kill()
}

// RestartDaemon stops the daemon and starts it again.
func (r *Rig) RestartDaemon() {
	r.t.Helper()
	r.StopDaemon()
	r.StartDaemon()
}

func (r *Rig) status() (api.Status, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	return r.API.Status(ctx)
}

// Status returns the daemon's status.
func (r *Rig) Status() api.Status {
	r.t.Helper()
	status, err := r.status()
	if err != nil {
		r.t.Fatal(err)
	}
	return status
}

// Eventually waits until a condition holds, and fails the test after [Patience].
func (r *Rig) Eventually(what string, holds func() bool) {
	r.t.Helper()
	if !poll(holds) {
		r.t.Fatalf("waited %s in vain until %s", Patience, what)
	}
}

func poll(holds func() bool) bool {
	for start := time.Now(); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > Patience {
			return false
		}
	}
	return true
}

// WaitStatus waits until the daemon's status meets a condition, and returns it.
func (r *Rig) WaitStatus(what string, holds func(api.Status) bool) (status api.Status) {
	r.t.Helper()
	var err error
	if !poll(func() bool { status, err = r.status(); return err == nil && holds(status) }) {
		r.t.Fatalf("waited %s in vain until %s; the last status was %+v (error: %v)", Patience, what, status, err)
	}
	return status
}

// WaitState waits until the daemon is in one of these states.
func (r *Rig) WaitState(states ...api.State) api.Status {
	r.t.Helper()
	return r.WaitStatus("the state is "+string(states[0]), func(s api.Status) bool { return slices.Contains(states, s.State) })
}

// WaitProtected waits until the fake has the instance protected, or not.
func (r *Rig) WaitProtected(want bool) {
	r.t.Helper()
	if !poll(func() bool { return r.Protected() == want }) {
		r.t.Fatalf("waited %s in vain for protection to be %t", Patience, want)
	}
}

// WaitFile waits until Dir has this file.
func (r *Rig) WaitFile(name string) {
	r.t.Helper()
	r.Eventually(name+" exists", func() bool { return r.Exists(name) })
}

// WaitCalls waits until the instance has made n more requests under a name of
// [fake.Fault.On]. After a few polls, a test can say that nothing came of them.
func (r *Rig) WaitCalls(name string, n int) {
	r.t.Helper()
	want := r.Count(name) + n
	r.Eventually("more requests for "+name+" arrive", func() bool { return r.Count(name) >= want })
}
