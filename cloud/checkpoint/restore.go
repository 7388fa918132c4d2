package checkpoint

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// unpack fills the empty folder from the latest checkpoint. After an error the folder must not be used.
func (f *Folder) unpack(ctx context.Context) error {
	entries, total, err := f.fetchManifest(ctx)
	if err != nil {
		return err
	}
	if err := f.local.checkRoom(total.bytes); err != nil {
		return err
	}
	root, err := f.local.openFiles()
	if err != nil {
		return err
	}
	defer root.Close()
	meter := f.store.startMeter("restoring", total.bytes)
	defer meter.stop()

	var objects []string
	partsIn := map[string][]part{}
	for _, e := range entries {
		switch {
		case e.Type == typeFolder:
			err = root.Mkdir(string(e.Path), 0o700)
		case e.Type == typeFile && len(e.Pieces) != 1:
			err = root.WriteFile(string(e.Path), nil, 0o600)
		}
		if err != nil {
			return err
		}
		var at int64
		for i, p := range e.Pieces {
			if partsIn[p.Object] == nil {
				objects = append(objects, p.Object)
			}
			partsIn[p.Object], at = append(partsIn[p.Object], part{e, &e.Pieces[i], at}), at+p.Size
		}
	}
	transfers := f.store.buffers.newGroup(ctx)
	for _, object := range objects {
		transfers.start(func(ctx context.Context, buffer []byte) error {
			body, err := f.remote.download(ctx, object, buffer)
			if err != nil {
				return err
			}
			for _, part := range partsIn[object] {
				if err := part.write(root, body); err != nil {
					return err
				}
				meter.add(part.Size)
			}
			return nil
		})
	}
	if err := transfers.wait(); err != nil {
		return err
	}
	if err := finishEntries(root, entries); err != nil {
		return err
	}
	f.stock.reset(entries)
	return nil
}

func (f *Folder) fetchManifest(ctx context.Context) ([]*entry, tally, error) {
	named := f.latest.Manifest
	if !named.fits(maxManifest) {
		return nil, tally{}, damaged("%s names no manifest", headName)
	}
	manifest, err := f.remote.download(ctx, named.Object, make([]byte, named.Size))
	if err == nil {
		manifest, err = named.in(manifest)
	}
	if err != nil {
		return nil, tally{}, err
	}
	return parseManifest(manifest)
}

// write checks the part against its checksum, and puts it in its file.
func (p part) write(root *os.Root, object []byte) error {
	content, err := p.in(object)
	if err != nil {
		return err
	}
	file, err := root.OpenFile(string(p.file.Path), os.O_WRONLY|os.O_CREATE|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(content, p.at)
	return errors.Join(err, file.Close())
}

// finishEntries makes the links, and sets modes and times. A folder comes after what it
// holds, as it may be read-only, and as a new name in it would change its time.
func finishEntries(root *os.Root, entries []*entry) error {
	err := inParallel(len(entries), func(i int) error {
		if entries[i].Type != typeFile {
			return nil
		}
		return entries[i].finish(root)
	})
	for _, e := range slices.Backward(entries) {
		if err == nil && e.Type != typeFile {
			err = e.finish(root)
		}
	}
	return err
}

func (e *entry) finish(root *os.Root) (err error) {
	name := string(e.Path)
	if e.Type == typeLink {
		err = root.Symlink(string(e.Target), name)
	} else {
		err = root.Chmod(name, fs.FileMode(e.Mode))
	}
	if err != nil {
		return err
	}
	// os.Root cannot set the time of a link. It has just shown that this path stays inside.
	path, modified := filepath.Join(root.Name(), name), unix.NsecToTimespec(e.Modified)
	var stat unix.Stat_t
	if err = unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW); err == nil {
		err = unix.Lstat(path, &stat)
	}
	if err != nil {
		return &fs.PathError{Op: "set the time of", Path: name, Err: err}
	}
	// A write sets the file's time to now, which shows unless that is its time already.
	e.stamp = stampOf(&stat)
	e.unsure.Store(e.stamp.modified == e.stamp.changed)
	return nil
}
