package job

import (
	"io"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/lastcalld/lastcall/cmd/cli/job/keeper"
)

// A process is a command under a keeper.
type process struct {
	cmd         *exec.Cmd
	orders      *os.File
	interrupted bool // set by wait
}

// start starts cmd under a keeper. It takes cmd over.
func start(cmd *exec.Cmd, watchAfterExit time.Duration) (*process, error) {
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	ours, theirs := os.NewFile(uintptr(ends[0]), "orders"), os.NewFile(uintptr(ends[1]), "orders")
	defer theirs.Close()

	cmd.ExtraFiles = append(append([]*os.File(nil), inherited()...), theirs)
	cmd.Args = append([]string{keeper.Name, strconv.Itoa(2 + len(cmd.ExtraFiles)), watchAfterExit.String(), cmd.Path}, cmd.Args...)
	cmd.Path = "/proc/self/exe" // still there after an upgrade has replaced the file
	if err := cmd.Start(); err != nil {
		ours.Close()
		return nil, err
	}
	return &process{cmd: cmd, orders: ours}, nil
}

// inherited lists the open files, from 3 up, that were passed to this program,
// such as make's job server. The keeper's socket must not take their place.
var inherited = sync.OnceValue(func() (files []*os.File) {
	for fd := uintptr(3); ; fd++ {
		flags, _, errno := syscall.Syscall(syscall.SYS_FCNTL, fd, syscall.F_GETFD, 0)
		if errno != 0 || flags&syscall.FD_CLOEXEC != 0 {
			return files
		}
		files = append(files, os.NewFile(fd, "inherited"))
	}
})

// kill sends SIGKILL to all the command's processes.
func (p *process) kill() {
	if conn, err := p.orders.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_WR) })
	}
}

// order fails only if the command has ended.
func (p *process) order(kind keeper.Order, sig syscall.Signal) {
	_, _ = p.orders.Write([]byte{byte(kind), byte(sig)})
}

// wait returns the command's exit status as a shell would, or why it could not
// be started. It calls exited, unless that is nil, as soon as the command is over.
func (p *process) wait(exited func()) (int, error) {
	defer p.orders.Close()
	var word [1]byte
	var failure error
	for {
		if _, err := io.ReadFull(p.orders, word[:]); err != nil {
			break
		}
		switch word[0] {
		case keeper.Exited:
			if exited != nil {
				exited()
			}
		case keeper.Interrupted:
			p.interrupted = true
		default:
			failure = syscall.Errno(word[0])
		}
	}
	if err := p.cmd.Wait(); p.cmd.ProcessState == nil {
		return 0, err
	}
	return keeper.ShellStatus(p.cmd.ProcessState.Sys().(syscall.WaitStatus)), failure
}
