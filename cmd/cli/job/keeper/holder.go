package keeper

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lastcalld/lastcall/internal/proc"
)

// ErrNotUp says that the keeper ended before it could start anything, as it does
// when it cannot have the threads or memory that it needs.
var ErrNotUp = errors.New("the " + name + " process ended as it started")

// A Keeper is the holder's side of a keeper process. It is safe for concurrent use.
type Keeper struct {
	link    link
	sending sync.Mutex
	gone    chan struct{}

	mu       sync.Mutex
	lastID   int
	commands map[int]*Command // nil once the keeper has gone
}

// Start starts a keeper.
//
// In the foreground it keeps one command. Both stay in this process's group, which
// a terminal therefore treats as the shell's own. In the background, the keeper and
// each of its commands have a group of their own, so Ctrl-C does not reach them.
func Start(background bool) (*Keeper, error) {
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	theirs := os.NewFile(uintptr(ends[1]), "holder")
	defer theirs.Close()
	ours, err := newLink(ends[0])
	if err != nil {
		return nil, err
	}
	files := append(slices.Clone(inherited()), theirs)
	process := &exec.Cmd{
		Path:   "/proc/self/exe", // still there after an upgrade has replaced the file
		Args:   []string{name, strconv.Itoa(2 + len(files)), strconv.FormatBool(background)},
		Stderr: os.Stderr, ExtraFiles: files, SysProcAttr: &syscall.SysProcAttr{Setpgid: background},
	}
	if err := process.Start(); err != nil {
		ours.Close()
		return nil, err
	}
	k := &Keeper{link: ours, gone: make(chan struct{}), commands: map[int]*Command{}}
	go func() {
		defer close(k.gone)
		k.readReports()
		ours.Close()
		_ = process.Wait()
	}()
	return k, nil
}

// inherited lists the open files, from 3 up, that were passed to this program,
// such as make's job server. The keeper's socket must not take their place.
var inherited = sync.OnceValue(func() (files []*os.File) {
	for fd := uintptr(3); ; fd++ {
		if flags, err := unix.FcntlInt(fd, unix.F_GETFD, 0); err != nil || flags&unix.FD_CLOEXEC != 0 {
			return files
		}
		files = append(files, os.NewFile(fd, "inherited"))
	}
})

// Close kills the commands that still run, and waits for the keeper to exit.
func (k *Keeper) Close() {
	_ = k.link.CloseWrite() // fails if it has gone already
	<-k.gone
}

// Alive reports whether the keeper can take a command.
func (k *Keeper) Alive() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.commands != nil
}

func (k *Keeper) readReports() {
	up := false
	for r, _, err := receive[report](k.link); err == nil; r, _, err = receive[report](k.link) {
		up = true
		k.mu.Lock()
		switch c := k.commands[r.ID]; {
		case c == nil:
		case r.Over:
			c.markOver()
		case r.Exit != nil:
			c.markOver()
			k.finish(c, *r.Exit, nil)
		default:
			k.finish(c, Exit{}, r.Errno)
		}
		k.mu.Unlock()
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, c := range k.commands {
		if up { // the kernel kills a main process with its keeper
			c.markOver()
			k.finish(c, Exit{Status: 128 + int(syscall.SIGKILL), Told: true, CutWriter: "the " + name + " process was killed, and the command with it"}, nil)
		} else {
			k.finish(c, Exit{}, ErrNotUp)
		}
	}
	k.commands = nil
}

func (k *Keeper) finish(c *Command, exit Exit, err error) {
	delete(k.commands, c.id)
	c.exit, c.err = exit, err
	close(c.progress)
}

// A Spec says what to run.
type Spec struct {
	Path string
	Args []string
	Env  []string // set on top of this process's variables

	Stdin, Stdout, Stderr *os.File
	StopSignal            proc.Signal
	Grace                 time.Duration // for what an interrupted command leaves behind, if more than [Grace]
	WatchDir              string        // see Exit.CutWriter
}

// An Exit is how a command ended.
type Exit struct {
	// Status is the main process's, as a shell gives it.
	Status int
	// Told says that someone told the command to end, so that an exit 0 proves nothing.
	// A signal that was sent straight to one of its processes cannot be seen.
	Told bool
	// CutWriter, unless empty, says in a clause that a signal ended, or may have
	// ended, a process that had a file under WatchDir open for writing.
	CutWriter string
}

// A Command is one that the keeper has been told to start.
type Command struct {
	keeper   *Keeper
	id       int
	progress chan struct{}
	over     bool
	exit     Exit
	err      error
}

// Run has the keeper start a command. The caller may close the files at once.
func (k *Keeper) Run(spec Spec) (*Command, error) {
	k.mu.Lock()
	if k.commands == nil {
		k.mu.Unlock()
		return nil, ErrNotUp
	}
	k.lastID++
	c := &Command{keeper: k, id: k.lastID, progress: make(chan struct{}, 1)}
	k.commands[c.id] = c
	k.mu.Unlock()

	err := c.send(order{Start: &startOrder{
		Path: []byte(spec.Path), Args: bytesOf(spec.Args), Env: bytesOf(spec.Env), WatchDir: []byte(spec.WatchDir),
		StopSignal: int(spec.StopSignal), Grace: spec.Grace,
	}}, int(spec.Stdin.Fd()), int(spec.Stdout.Fd()), int(spec.Stderr.Fd()))
	if err != nil && !errors.Is(err, syscall.EPIPE) { // a keeper that has gone finishes its commands
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.commands, c.id)
		return nil, err
	}
	return c, nil
}

func (c *Command) markOver() {
	if !c.over {
		c.over = true
		c.progress <- struct{}{}
	}
}

func (c *Command) send(o order, files ...int) error {
	c.keeper.sending.Lock()
	defer c.keeper.sending.Unlock()
	o.ID = c.id
	return send(c.keeper.link, o, files...)
}

// Notify sends sig to the command's topmost processes that handle it, when they do.
func (c *Command) Notify(sig proc.Signal) { _ = c.send(order{Kind: orderNotify, Signal: int(sig)}) }

// Forward passes one of the [Forwarded] signals to the main process, unless that
// has had it too, as it has from Ctrl-C and from systemd.
func (c *Command) Forward(sig proc.Signal) { _ = c.send(order{Kind: orderForward, Signal: int(sig)}) }

// Stop sends the stop signal down the tree, and kills what is left after within.
func (c *Command) Stop(within time.Duration) { _ = c.send(order{Kind: orderStop, Within: within}) }

// Progress delivers one value as soon as a command that started is over. It is
// closed, up to a moment later, when the result is known.
func (c *Command) Progress() <-chan struct{} { return c.progress }

// Result returns how the command ended, or why it did not start, once it is done.
func (c *Command) Result() (Exit, error) { return c.exit, c.err }
