//go:build system

package system

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
)

const searchPath = "PATH=/usr/local/bin:/usr/sbin:/usr/bin"

// A machine is a container that plays one instance of the fake. Its disk and its
// network last from boot to boot.
type machine struct {
	*faketest.Host
	t       *testing.T
	format  format
	dir     string
	network string // the path of its namespace

	init string        // systemd's pid, as the host sees it
	off  chan struct{} // closed when the latest boot is over
}

// newMachine makes the test parallel.
func newMachine(t *testing.T, f format) *machine {
	return newMachineOn(t, f, (*fake.Cloud).Standard)
}

// newMachineOn is newMachine for an instance of the test's own making.
func newMachineOn(t *testing.T, f format, launch func(*fake.Cloud) *fake.Instance) *machine {
	t.Parallel()
	m := &machine{t: t, format: f, dir: t.TempDir()}
	for _, name := range []string{"changes/var/log/journal", "work", "root"} {
		must(t, os.MkdirAll(filepath.Join(m.dir, name), 0o755))
	}
	m.network = inNewNetwork(t, func() {
		output(t, exec.Command("ip", "link", "set", "lo", "up"))
		m.Host = faketest.Loopback(t, launch(faketest.NewCloud(t, fake.Options{})))
	})
	m.write("/etc/lastcall/environment", strings.Join(m.Environment(), "\n")+"\n")
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(m.journal("--lines=150"))
		}
	})
	return m
}

// inNewNetwork calls setUp in a new network namespace, where its sockets stay.
func inNewNetwork(t *testing.T, setUp func()) (path string) {
	runtime.LockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	must(t, err)
	defer home.Close()
	must(t, unix.Unshare(unix.CLONE_NEWNET))
	network, err := os.Open("/proc/thread-self/ns/net")
	must(t, err)
	t.Cleanup(func() { network.Close() })
	setUp()
	must(t, unix.Setns(int(home.Fd()), unix.CLONE_NEWNET))
	runtime.UnlockOSThread()
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), network.Fd())
}

// onDisk is where the host finds a file that the machine has added or changed.
func (m *machine) onDisk(path string) string { return filepath.Join(m.dir, "changes", path) }

// write puts a file on a machine that is off.
func (m *machine) write(path, text string) {
	must(m.t, os.MkdirAll(filepath.Dir(m.onDisk(path)), 0o755))
	must(m.t, os.WriteFile(m.onDisk(path), []byte(text), 0o644))
}

// read returns a file that the machine wrote, or "".
func (m *machine) read(path string) string {
	text, _ := os.ReadFile(m.onDisk(path))
	return strings.TrimSpace(string(text))
}

func (m *machine) has(path string) bool {
	_, err := os.Stat(m.onDisk(path))
	return err == nil
}

func (m *machine) journal(args ...string) string {
	args = append(args, "--directory", m.onDisk("/var/log/journal"), "--output=short-precise", "--no-hostname")
	out, _ := exec.Command("journalctl", args...).CombinedOutput()
	return string(out)
}

// container returns the command that runs the machine, and the cgroup it will fill.
func (m *machine) container(nspawnArgs ...string) (cmd *exec.Cmd, cgroup string) {
	own := output(m.t, exec.Command("sh", "-c", `echo "$(findmnt -fn -t cgroup2 -o TARGET)$(sed -n 's/^0:://p' /proc/self/cgroup)"`))
	cgroup, err := os.MkdirTemp(own, "lastcall-test")
	must(m.t, err)
	must(m.t, os.Chmod(cgroup, 0o755))
	handle, err := os.Open(cgroup)
	must(m.t, err)
	m.t.Cleanup(func() {
		handle.Close()
		eventually(m.t, "the container's cgroup is empty", func() bool { return removeCgroup(cgroup) == nil })
	})

	cmd = exec.CommandContext(m.t.Context(), "nsenter", append([]string{
		"--net=" + m.network, "unshare", "--mount", "--cgroup", "--pid", "--fork", "--kill-child", "--mount-proc",
		"testdata/container.sh", filepath.Join(tools, "rootfs"), m.dir, "--bind-ro=" + built + ":/packages",
	}, nspawnArgs...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(handle.Fd()), Pdeathsig: syscall.SIGKILL}
	return cmd, cgroup
}

func removeCgroup(root string) error {
	var folders []string
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			folders = append(folders, path)
		}
		return err
	})
	for _, folder := range slices.Backward(folders) {
		err = errors.Join(err, os.Remove(folder))
	}
	return err
}

// offline runs a script on the machine's disk with no systemd, as in a chroot.
func (m *machine) offline(script string) string {
	m.t.Helper()
	cmd, _ := m.container("sh", "-ec", script)
	return output(m.t, cmd)
}

// boot returns once the boot has finished.
func (m *machine) boot() {
	m.t.Helper()
	cmd, cgroup := m.container("--boot")
	var console bytes.Buffer
	cmd.Stdout, cmd.Stderr = &console, &console
	must(m.t, cmd.Start())
	off := make(chan struct{})
	m.off = off
	go func() {
		defer close(off)
		_ = cmd.Wait()
	}()
	eventually(m.t, "the boot has finished", func() bool {
		if m.isOff() {
			m.t.Fatalf("the container did not boot:\n%s", &console)
		}
		pids, _ := os.ReadFile(filepath.Join(cgroup, "payload/init.scope/cgroup.procs"))
		m.init, _, _ = strings.Cut(string(pids), "\n")
		state, _ := m.try("systemctl is-system-running")
		return state == "running" || state == "degraded"
	})
}

func (m *machine) isOff() bool {
	select {
	case <-m.off:
		return true
	default:
		return false
	}
}

// powerOff returns once the machine is off.
func (m *machine) powerOff() {
	m.t.Helper()
	m.pressPowerButton()
	eventually(m.t, "the machine is off", m.isOff)
}

func (m *machine) pressPowerButton() { _, _ = m.try("systemctl --no-block poweroff") }

func (m *machine) command(script string) *exec.Cmd {
	return exec.CommandContext(m.t.Context(), "nsenter", "--target="+m.init, "--all", "env", "-i", searchPath, "HOME=/root", "timeout", "120", "sh", "-ec", script)
}

// run runs a script as root on a machine that is on. It must succeed.
func (m *machine) run(script string) string {
	m.t.Helper()
	return output(m.t, m.command(script))
}

// try is run for a script that may fail.
func (m *machine) try(script string) (out string, exitCode int) {
	cmd := m.command(script)
	text, _ := cmd.CombinedOutput()
	return strings.TrimSpace(string(text)), cmd.ProcessState.ExitCode()
}

// want runs a script, and compares what it prints.
func (m *machine) want(script, want string) {
	m.t.Helper()
	if got, _ := m.try(script); got != want {
		m.t.Errorf("%s printed %q, want %q", script, got, want)
	}
}

// await runs a script until it prints what is wanted.
func (m *machine) await(script, want string) {
	m.t.Helper()
	eventually(m.t, script+" prints "+want, func() bool {
		got, _ := m.try(script)
		return got == want
	})
}
