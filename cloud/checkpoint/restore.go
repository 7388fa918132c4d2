package checkpoint

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// writeSize is how much of a piece is written at once: so little that it is still in the processor's cache.
const writeSize = 256 << 10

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

	for _, e := range entries {
		switch {
		case e.Type == typeFolder:
			err = root.Mkdir(string(e.Path), 0o700)
		case e.Type == typeFile && e.Size == 0:
			err = e.write(root, nil, 0)
		}
		if err != nil {
			return err
		}
	}
	transfers := f.store.buffers.newGroup(ctx)
	for _, parts := range byObject(entries) {
		transfers.start(func(ctx context.Context, buffer []byte) error {
			last := parts[len(parts)-1]
			err := f.remote.download(ctx, last.Object, last.Offset+last.Size, func(body io.Reader) error {
				return writeParts(root, parts, bufio.NewReaderSize(body, 64<<10), buffer[:writeSize])
			})
			for _, part := range parts {
				meter.add(part.Size)
			}
			return err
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
	manifest := make([]byte, named.Size)
	err := f.remote.download(ctx, named.Object, named.Size, func(body io.Reader) error {
		_, err := io.ReadFull(body, manifest)
		return err
	})
	if err == nil {
		err = named.check(crc32.ChecksumIEEE(manifest))
	}
	if err != nil {
		return nil, tally{}, err
	}
	return parseManifest(manifest)
}

// byObject returns the parts that each object holds, in their order there. The objects of
// large files take turns, as writes to one file wait for each other.
func byObject(entries []*entry) [][]part {
	partsIn := map[string][]part{}
	for _, e := range entries {
		var at int64
		for i, p := range e.Pieces {
			partsIn[p.Object], at = append(partsIn[p.Object], part{e, &e.Pieces[i], at}), at+p.Size
		}
	}
	for _, parts := range partsIn {
		slices.SortFunc(parts, func(a, b part) int { return cmp.Compare(a.Offset, b.Offset) })
	}
	return slices.SortedFunc(maps.Values(partsIn), func(a, b []part) int { return cmp.Compare(a[0].at, b[0].at) })
}

// writeParts puts the parts of one object, which are in order, in their files. Several may be the same piece.
func writeParts(root *os.Root, parts []part, object *bufio.Reader, buffer []byte) error {
	var read int64
	for len(parts) > 0 {
		p, same := *parts[0].piece, 1
		for same < len(parts) && *parts[same].piece == p {
			same++
		}
		if p.Offset < read {
			return damaged("the manifest has pieces of %s%s that overlap", dataFolder, p.Object)
		}
		if _, err := object.Discard(int(p.Offset - read)); err != nil {
			return err
		}
		if err := writePiece(root, parts[:same], object, buffer); err != nil {
			return err
		}
		read, parts = p.Offset+p.Size, parts[same:]
	}
	return nil
}

// writePiece learns of damage only after it has written, which is soon enough: the job has not started.
func writePiece(root *os.Root, places []part, from io.Reader, buffer []byte) error {
	var sum uint32
	for done, size := int64(0), places[0].Size; done < size; done += int64(len(buffer)) {
		buffer = buffer[:min(int64(len(buffer)), size-done)]
		if _, err := io.ReadFull(from, buffer); err != nil {
			return err
		}
		sum = crc32.Update(sum, crc32.IEEETable, buffer)
		for _, place := range places {
			if err := place.file.write(root, buffer, place.at+done); err != nil {
				return err
			}
		}
	}
	return places[0].check(sum)
}

func (e *entry) write(root *os.Root, content []byte, offset int64) error {
	file, err := root.OpenFile(string(e.Path), os.O_WRONLY|os.O_CREATE|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(content, offset)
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
