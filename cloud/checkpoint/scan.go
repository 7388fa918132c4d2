package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A stamp changes whenever a file does. No program can set a file's change time back.
type stamp struct {
	inode                   uint64
	size, modified, changed int64
}

func stampOf(stat *unix.Stat_t) stamp {
	return stamp{stat.Ino, stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano()}
}

// A listing is what a folder held at one moment.
type listing struct {
	entries []*entry
	tally
}

// scan lists a folder without following links. It leaves out sockets, pipes and devices,
// which hold no data.
func scan(ctx context.Context, root *os.Root) (*listing, error) {
	l := new(listing)
	return l, l.addFolder(ctx, root, ".")
}

func (l *listing) addFolder(ctx context.Context, root *os.Root, folder string) error {
	found, err := l.readFolder(ctx, root, folder)
	if err != nil {
		return err
	}
	slices.SortFunc(found, func(a, b *entry) int { return strings.Compare(string(a.Path), string(b.Path)) })
	for _, e := range found {
		l.entries = append(l.entries, e)
		if e.Type == typeFolder {
			if err := l.addFolder(ctx, root, string(e.Path)); err != nil {
				return err
			}
		}
	}
	return nil
}

// readFolder reads in batches, so that a folder far past the limits is refused early.
func (l *listing) readFolder(ctx context.Context, root *os.Root, folder string) (found []*entry, _ error) {
	dir, err := root.OpenFile(folder, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	fd := int(dir.Fd())
	for ctx.Err() == nil {
		names, err := dir.Readdirnames(4096)
		if errors.Is(err, io.EOF) {
			return found, nil
		} else if err != nil {
			return nil, err
		}
		batch := make([]entry, len(names))
		if err := inParallel(len(names), func(i int) error { return batch[i].describe(fd, folder, names[i]) }); err != nil {
			return nil, err
		}
		for i := range batch {
			if e := &batch[i]; e.Type != "" {
				if err := l.add(e); err != nil {
					return nil, err
				}
				found = append(found, e)
			}
		}
	}
	return nil, context.Cause(ctx)
}

// describe fills the entry in from a name in an open folder. It gives no type to what is not stored.
func (e *entry) describe(fd int, folder, name string) error {
	var stat unix.Stat_t
	err := unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	e.Path, e.Mode, e.Modified, e.stamp = rawText(path.Join(folder, name)), permissions(stat.Mode&0o777), stat.Mtim.Nano(), stampOf(&stat)
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		e.Type, e.Size = typeFile, stat.Size
	case unix.S_IFDIR:
		e.Type = typeFolder
	case unix.S_IFLNK:
		target := make([]byte, unix.PathMax)
		var n int
		n, err = unix.Readlinkat(fd, name, target)
		e.Type, e.Target = typeLink, rawText(target[:max(n, 0)])
	}
	if errors.Is(err, fs.ErrNotExist) {
		return changedError(e.Path)
	} else if err != nil {
		return &fs.PathError{Op: "stat", Path: string(e.Path), Err: err}
	}
	return nil
}

// settle waits until any further write would change a stamp. Files are stamped by a
// clock that moves in ticks, and a second write within one tick leaves no trace.
func (l *listing) settle() {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME, &now) // fails only for an unknown clock
	var newest int64
	for _, e := range l.entries {
		if changed := e.stamp.changed; changed > now.Nano() {
			e.unsure.Store(true) // the clock was set back, or is a file server's
		} else if changed%int64(time.Second) == 0 {
			newest = max(newest, changed+int64(time.Second)) // a file system that keeps whole seconds
		} else {
			newest = max(newest, changed)
		}
	}
	// This waits for the kernel's clock, and so does not use Go's. The count ends it if that is set back.
	for range 1100 {
		if _ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now); now.Nano() > newest {
			return
		}
		_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(time.Millisecond))), nil)
	}
}

func changedError(name rawText) error {
	return fmt.Errorf("%q changed while it was being stored", name)
}

// checkUnchanged fails unless the folder still is as listed. What was read in between is
// then the folder of one moment, and no mix of two.
func (l *listing) checkUnchanged(ctx context.Context, root *os.Root) error {
	again, err := scan(ctx, root)
	if err != nil {
		return err
	}
	for i, now := range again.entries {
		if i == len(l.entries) {
			return changedError(now.Path)
		}
		if was := l.entries[i]; was.Path != now.Path || was.Type != now.Type || was.Type != typeFolder && was.stamp != now.stamp {
			return changedError(min(was.Path, now.Path))
		}
	}
	if len(l.entries) > len(again.entries) {
		return changedError(l.entries[len(again.entries)].Path)
	}
	return nil
}

// open opens a listed file to read it. Should it have become a pipe, that does not block.
func (e *entry) open(root *os.Root) (*os.File, error) {
	return root.OpenFile(string(e.Path), os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

// read fills content from a listed file.
func (e *entry) read(root *os.Root, content []byte, offset int64) error {
	file, err := e.open(root)
	if err == nil {
		defer file.Close()
		// Whoever has the file mapped into memory can change it without changing its stamp.
		if checkWriters(file) != nil {
			e.unsure.Store(true)
		}
		_, err = file.ReadAt(content, offset)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) {
		return changedError(e.Path)
	}
	return err
}

// checkWriters returns EAGAIN if any process has the file open or mapped for writing, and
// another error if the kernel cannot tell. It grants a read lease only if none has.
func checkWriters(file *os.File) error {
	fd := file.Fd()
	_, err := unix.FcntlInt(fd, unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, err = unix.FcntlInt(fd, unix.F_SETLEASE, unix.F_UNLCK)
	}
	return err
}

// beingWritten returns a listed file that some process has open for writing, or "".
func (l *listing) beingWritten(root *os.Root) rawText {
	for _, e := range l.entries {
		if e.Type != typeFile {
			continue
		}
		if file, err := e.open(root); err == nil {
			err = checkWriters(file)
			file.Close()
			if errors.Is(err, unix.EAGAIN) {
				return e.Path
			}
		}
	}
	return ""
}
