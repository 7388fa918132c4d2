package checkpoint

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/lastcalld/lastcall/internal/words"
)

const (
	localPrefix = "lastcall-checkpoint-"
	filesName   = "files"
	socketName  = "socket"
)

// A local is a private folder that holds the job's own, and the socket for `lastcall checkpoint`.
// It is locked while its holder lives, so that one which a killed holder left can be told and removed.
type local struct {
	path  string
	lock  *os.File
	holds string // the name of the job's folder in it
	// stampsHold is false on tmpfs, where a write to a mapped file changes no stamp even later.
	stampsHold bool
}

// prepareDir makes the folder that holds locals, and removes the abandoned ones.
func prepareDir(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	found, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, each := range found {
		if strings.HasPrefix(each.Name(), localPrefix) {
			removeIfAbandoned(filepath.Join(dir, each.Name()))
		}
	}
	return unix.Access(dir, unix.W_OK)
}

// removeIfAbandoned goes by the socket to tell a local from a user's folder with a name like it.
func removeIfAbandoned(path string) {
	if info, err := os.Lstat(filepath.Join(path, socketName)); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	if l, err := lockLocal(path); err == nil {
		_ = l.remove() // a later start tries again
	}
}

// newLocal gives a job the same path on every instance where it can, since programs
// write absolute paths into their checkpoints.
func newLocal(dir, name string, neverUsed bool) (*local, error) {
	path := filepath.Join(dir, localPrefix+name)
	removeIfAbandoned(path)
	err := fs.ErrExist
	if !neverUsed {
		err = os.Mkdir(path, 0o700)
	}
	if errors.Is(err, fs.ErrExist) {
		path += "+" + strings.ToLower(rand.Text()[:10])
		err = os.Mkdir(path, 0o700)
	}
	if err != nil {
		return nil, err
	}
	l, err := lockLocal(path)
	if err != nil {
		return nil, err
	}
	var volume unix.Statfs_t
	if err := errors.Join(unix.Statfs(path, &volume), os.Mkdir(l.files(), 0o700)); err != nil {
		return nil, errors.Join(err, l.remove())
	}
	l.stampsHold = volume.Type != unix.TMPFS_MAGIC
	return l, nil
}

// lockLocal fails if the folder is in use, or another user's.
func lockLocal(path string) (*local, error) {
	lock, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	locked, statErr := lock.Stat()
	named, _ := os.Lstat(path)
	if err = errors.Join(err, statErr); err == nil && (!os.SameFile(locked, named) || int(locked.Sys().(*syscall.Stat_t).Uid) != os.Geteuid()) {
		err = errors.New("it is someone else's")
	}
	if err != nil {
		lock.Close()
		return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
	}
	return &local{path: path, lock: lock, holds: filesName}, nil
}

func (l *local) files() string { return filepath.Join(l.path, filesName) }

// openFiles opens the job's folder anew, as the job may have put another in its place. A link that leads out is refused.
func (l *local) openFiles() (*os.Root, error) {
	outer, err := os.OpenRoot(l.path)
	if err != nil {
		return nil, err
	}
	defer outer.Close()
	return outer.OpenRoot(l.holds)
}

// withdraw moves the job's folder to a path that the job does not know.
func (l *local) withdraw() error {
	l.holds = "withdrawn"
	return os.Rename(l.files(), filepath.Join(l.path, l.holds))
}

func (l *local) checkRoom(needed int64) error {
	var volume unix.Statfs_t
	if err := unix.Statfs(l.path, &volume); err != nil {
		return os.NewSyscallError("statfs", err)
	}
	// Some file systems count no blocks at all.
	if free := volume.Bfree * uint64(volume.Bsize); volume.Blocks > 0 && free < uint64(needed) {
		return fmt.Errorf("it needs %s, and %s has %s free; name a larger volume with --checkpoint-dir",
			words.Bytes(needed), filepath.Dir(l.path), words.Bytes(int64(free)))
	}
	return nil
}

// remove deletes the socket last but for the folder itself, so that a removal which is cut short is finished later.
func (l *local) remove() error {
	defer l.lock.Close()
	if os.RemoveAll(filepath.Join(l.path, l.holds)) == nil && os.RemoveAll(l.path) == nil {
		return nil
	}
	// The job has made read-only folders.
	root, err := os.OpenRoot(l.path)
	if err != nil {
		return err
	}
	defer root.Close()
	makeWritable(root, ".")
	return os.RemoveAll(l.path)
}

func makeWritable(root *os.Root, folder string) {
	_ = root.Chmod(folder, 0o700) // the removal reports what is left
	dir, err := root.Open(folder)
	if err != nil {
		return
	}
	found, _ := dir.ReadDir(0)
	dir.Close()
	for _, each := range found {
		if each.IsDir() {
			makeWritable(root, filepath.Join(folder, each.Name()))
		}
	}
}
