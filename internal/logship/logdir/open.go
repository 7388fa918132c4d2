// Package logdir lets root read folders that other users can write to.
//
// A search decides which files may be read, and a later Open makes sure that it gets
// that very file. So no link that is put in place meanwhile can lead elsewhere.
// Nothing here blocks on a FIFO.
package logdir

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lastcalld/lastcall/internal/safepath"
)

// A Refusal says why a file is not read although it could be.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// The refusals.
const (
	ErrSymlink    Refusal = "a symbolic link, which is not followed"
	ErrBeyondLink Refusal = "reached through a link whose owner could not read it"
	ErrHardLink   Refusal = "has a hard link outside the configured paths"
	ErrNotRegular Refusal = "not a regular file"
)

// Refused reports whether err is a Refusal.
func Refused(err error) bool {
	_, refused := errors.AsType[Refusal](err)
	return refused
}

// ErrReplaced means that a path no longer leads to the file that was seen there.
var ErrReplaced = errors.New("the file was moved or replaced")

// An ID tells a file from every other, whatever its name.
type ID struct {
	Device, Inode uint64
	// Born is in Unix nanoseconds, or zero where the file system does not say.
	// Inode numbers are reused at once.
	Born int64
}

// A File is a directory entry at one moment.
type File struct {
	Path              string
	ID                ID
	Size              int64
	Modified, Changed int64 // Unix nanoseconds
	Owner, links      uint32
	mode              uint16
}

func (f File) is(kind uint16) bool { return f.mode&unix.S_IFMT == kind }

func statAt(dir int, name string, flags int) (File, error) {
	var st unix.Statx_t
	if err := unix.Statx(dir, name, flags|unix.AT_NO_AUTOMOUNT, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &st); err != nil {
		return File{}, err
	}
	nanos := func(t unix.StatxTimestamp) int64 { return t.Sec*1e9 + int64(t.Nsec) }
	return File{
		ID:   ID{unix.Mkdev(st.Dev_major, st.Dev_minor), st.Ino, nanos(st.Btime)},
		Size: int64(st.Size), Modified: nanos(st.Mtime), Changed: nanos(st.Ctime),
		Owner: st.Uid, links: st.Nlink, mode: st.Mode,
	}, nil
}

// Now returns a time that no file written from now on is older than. Files take
// theirs from a clock that lags the usual one by up to a tick.
func Now() int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now)
	return now.Nano()
}

func statFD(fd int) (File, error) { return statAt(fd, "", unix.AT_EMPTY_PATH) }

// Stat describes an open file, all but its path.
func Stat(file *os.File) (File, error) { return statFD(int(file.Fd())) }

// Deleted reports whether the file has no name left.
func (f File) Deleted() bool { return f.links == 0 }

// Open opens a file that was found earlier, if it still lies at that path.
func Open(name string, id ID) (*os.File, error) {
	file, _, err := open(name, id)
	return file, err
}

// Open opens a file for the first time: it must not have gained or lost a link
// since it was found.
func (f File) Open() (*os.File, error) {
	file, now, err := open(f.Path, f.ID)
	if err == nil && now.links != f.links {
		file.Close()
		return nil, ErrReplaced
	}
	return file, err
}

func open(name string, id ID) (*os.File, File, error) {
	fd, err := safepath.Open(name, unix.O_RDONLY, func(_, entry *unix.Stat_t) error {
		if kind := entry.Mode & unix.S_IFMT; kind == unix.S_IFCHR || kind == unix.S_IFBLK {
			return ErrReplaced // merely opening a device can set it off
		}
		return nil
	})
	if absent(err) || errors.Is(err, unix.ELOOP) {
		err = ErrReplaced
	}
	if err != nil {
		return nil, File{}, err
	}
	now, err := statFD(fd)
	if err == nil && (now.ID != id || !now.is(unix.S_IFREG)) {
		err = ErrReplaced
	}
	if err != nil {
		unix.Close(fd)
		return nil, File{}, err
	}
	return os.NewFile(uintptr(fd), name), now, nil
}

func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR)
}

// readNames passes a folder's names to take until that returns false. It holds only
// a few at a time, since a folder may have millions.
func readNames(dir int, take func(name string) bool) error {
	fd, err := unix.Openat(dir, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	folder := os.NewFile(uintptr(fd), "folder")
	defer folder.Close()
	for {
		names, err := folder.Readdirnames(1024)
		if errors.Is(err, io.EOF) {
			return nil
		}
		slices.Sort(names)
		if err != nil || slices.ContainsFunc(names, func(name string) bool { return !take(name) }) {
			return err
		}
	}
}
