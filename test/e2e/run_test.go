package e2e

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/internal/proc"
	"github.com/lastcalld/lastcall/test/rig"
)

// family is a script with the children that are hardest to find: one in a session
// of its own, and an orphan. It lists all four processes in the file "family".
const family = `
setsid sleep 600 & echo $! >pids
(sleep 600 & echo $! >>pids)
sleep 600 & echo $! $$ >>pids
mv pids family
wait`

// untilTold keeps a script alive, and its traps prompt, until the file "finish" exists.
const untilTold = `
touch ready
until [ -e finish ]; do sleep 0.02; done`

func runRig(t *testing.T) *rig.Rig {
	t.Parallel()
	r := rig.New(t)
	r.Configure("protection: {linger: 50ms}")
	r.StartDaemon()
	return r
}

// familyOf waits for the processes in the file "family", and returns a count of those alive.
func familyOf(t *testing.T, r *rig.Rig) (alive func() int) {
	r.WaitFile("family")
	var members []proc.ID
	for field := range strings.FieldsSeq(r.ReadFile("family")) {
		pid, _ := strconv.Atoi(field)
		member, err := proc.Identify(pid)
		if err != nil {
			t.Fatal(err)
		}
		members = append(members, member)
		t.Cleanup(func() { _ = member.Signal(proc.Kill) })
	}
	return func() (n int) {
		for _, member := range members {
			if member.Alive() {
				n++
			}
		}
		return n
	}
}

func TestKillingRunKillsEveryProcessOfItsCommandAndReleasesProtection(t *testing.T) {
	r := runRig(t)
	run := r.Start("run", "--", "sh", "-c", family)
	alive := familyOf(t, r)
	run.Kill()
	r.Eventually("no process is left", func() bool { return alive() == 0 })
	r.WaitProtected(false)
}

func TestAScriptThatDiesOfSIGTERMLeavesNoWorkRunningUnprotected(t *testing.T) {
	r := runRig(t)
	run := r.Start("run", "--", "sh", "-c", family)
	alive := familyOf(t, r)
	if code := run.Stop().Code; code != 143 || alive() != 0 {
		t.Errorf("run exited %d and left %d processes, want 143 and none", code, alive())
	}
}

func TestACommandThatFinishesMayLeaveADaemonBehind(t *testing.T) {
	r := runRig(t)
	r.MustRun("run", "--", "sh", "-c", "sleep 600 & echo $! >family")
	if familyOf(t, r)() != 1 {
		t.Error("the daemon was killed")
	}
}

func TestADrainOutOfTimeStopsEveryProcessAndRunExits76(t *testing.T) {
	for name, prelude := range map[string]string{"by SIGTERM": "trap 'exit 0' TERM", "by SIGKILL": "trap '' TERM"} {
		t.Run(name, func(t *testing.T) {
			r := runRig(t)
			run := r.Start("run", "--id", "slow", "--", "sh", "-c", prelude+family)
			alive := familyOf(t, r)
			r.MustRun("drain", "--within", "1s")
			if result := run.Wait(); result.Code != 76 || !strings.Contains(result.Stderr, "job slow was stopped by a drain (manual)") {
				t.Errorf("run ended with %+v", result)
			}
			if alive() != 0 {
				t.Errorf("%d processes are left", alive())
			}
		})
	}
}

func TestRunPassesSignalsOnButNotThoseThatNohupIgnores(t *testing.T) {
	r := runRig(t)
	script := `for s in HUP INT QUIT TERM USR1 USR2; do trap "echo $s" $s; done` + untilTold
	run := r.StartCommand(exec.Command("nohup", "lastcall", "run", "--", "sh", "-c", script))
	r.WaitFile("ready")
	run.Signal(syscall.SIGHUP)
	for _, name := range []string{"QUIT", "TERM", "USR1", "USR2"} {
		run.Signal(unix.SignalNum("SIG" + name))
		run.WaitOutput(name)
	}
	r.WriteFile("finish", "")
	if result := run.Wait(); result.Code != 0 || result.Stdout != "QUIT\nTERM\nUSR1\nUSR2\n" {
		t.Errorf("run ended with %+v", result)
	}
}

func TestACommandOutlivesACrashOfTheDaemonAndHearsOfANoticeOnce(t *testing.T) {
	r := runRig(t)
	run := r.Start("run", "--notice-signal", "USR1", "--", "sh", "-c", "trap 'echo notice' USR1; trap 'echo ping' USR2"+untilTold)
	r.WaitFile("ready")
	r.Interrupt(fake.SpotTerminate, fake.SpotWarning)
	run.WaitOutput("notice")

	r.KillDaemon()
	r.StartDaemon()
	r.WaitStatus("the job is held again", func(s api.Status) bool { return len(s.Jobs) == 1 && s.Jobs[0].Held })
	run.Signal(syscall.SIGUSR2)
	run.WaitOutput("ping")
	r.WriteFile("finish", "")
	if result := run.Wait(); result != (rig.Result{Stdout: "notice\nping\n"}) {
		t.Errorf("run ended with %+v", result)
	}
	r.WaitState(api.Drained)
}

func TestRunIsProtectedAgainByADaemonThatLostItsState(t *testing.T) {
	r := runRig(t)
	r.Start("run", "--", "sh", "-c", untilTold)
	r.WaitFile("ready")
	r.KillDaemon()
	if err := os.RemoveAll(r.StateDir); err != nil {
		t.Fatal(err)
	}
	r.SetProtected(false)
	r.StartDaemon()
	r.WaitProtected(true)
}

// onTerminal starts an interactive shell, and returns the keyboard.
func onTerminal(t *testing.T, r *rig.Rig) (keys func(string)) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		t.Skip("no terminals here:", err)
	}
	t.Cleanup(func() { keyboard.Close() })
	_ = unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0)
	n, _ := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	tty, err := os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer tty.Close()
	shell := exec.Command("sh", "-i")
	shell.Stdin, shell.Stdout, shell.Stderr = tty, tty, tty
	shell.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	r.StartCommand(shell)
	go func() { _, _ = io.Copy(io.Discard, keyboard) }()
	return func(text string) { _, _ = keyboard.WriteString(text) }
}

func TestOnATerminalTheCommandReadsKeysAndGetsCtrlCOnce(t *testing.T) {
	r := runRig(t)
	r.WriteFile("ask", `trap 'echo INT >>signals' INT; trap 'echo USR1 >>signals' USR1
read -r answer; echo "$answer" >answer`+untilTold)
	keys := onTerminal(t, r)
	keys("sh -c 'echo $$ >pid; exec lastcall run -- sh ask'; echo $? >status\n")
	r.WaitFile("pid")
	keys("yes\n")
	r.WaitFile("ready")
	keys("\x03")
	r.WaitFile("signals")

	// Signals are forwarded in order, so a second SIGINT would come before this one.
	pid, _ := strconv.Atoi(strings.TrimSpace(r.ReadFile("pid")))
	_ = syscall.Kill(pid, syscall.SIGUSR1)
	r.Eventually("SIGUSR1 arrives", func() bool { return strings.Contains(r.ReadFile("signals"), "USR1") })
	r.WriteFile("finish", "")
	r.Eventually("run exits", func() bool { return r.ReadFile("status") != "" })
	if got := r.ReadFile("answer") + r.ReadFile("signals") + r.ReadFile("status"); got != "yes\nINT\nUSR1\n0\n" {
		t.Errorf("got %q", got)
	}
}

func TestOnATerminalCtrlZAndAPagerWorkAsWithoutRun(t *testing.T) {
	r := runRig(t)
	r.WriteFile("work", untilTold)
	r.WriteFile("pager", `until [ -e ready ]; do sleep 0.02; done; read -r key </dev/tty; echo "$key" >key; exec cat`)
	keys := onTerminal(t, r)
	keys("lastcall run -- sh work | sh pager\n")
	r.WaitFile("ready")
	keys("q\n")
	r.WaitFile("key")
	keys("\x1atouch suspended\n")
	r.WaitFile("suspended")
	keys("touch finish; fg; echo $? >status\n")
	r.Eventually("the pipe ends well", func() bool { return r.ReadFile("status") == "0\n" })
	if jobs := r.Status().Jobs; len(jobs) != 0 {
		t.Errorf("jobs are left: %v", jobs)
	}
}
