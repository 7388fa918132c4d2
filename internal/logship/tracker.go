package logship

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lastcalld/lastcall/internal/logship/logdir"
)

const (
	// maxHeld is how many of the most recently written files are kept open.
	maxHeld = 512
	// deletedGrace is how long a deleted file must be quiet before it is let go.
	// Until then its writer may add to it, and its disk space stays in use.
	deletedGrace = time.Minute
)

// Why a stream ends.
const (
	endDeleted   = "the file was deleted or moved away"
	endTruncated = "the file was truncated, and no copy was found beside it"
	endOvertaken = "the file's first lines were rotated away"
)

// A tracker follows the configured files through growth and rotation.
type tracker struct {
	opts    Options
	ledger  *ledger[fileRecord]
	streams []*stream
	latest  map[Path]*stream
	maxHeld int
	// flushing is set from the step's turn on.
	flushing bool

	// Of rotated files that no scan saw under their first name:
	since          int64 // the file time from which they count
	judged         map[logdir.ID]bool
	unread, unsure []Remark

	// From the last scan:
	skipped   map[string]error
	unmatched []string
	folders   map[string]map[logdir.ID]*logdir.File // those that had to be searched
}

func newTracker(opts Options) *tracker {
	t := &tracker{opts: opts, latest: map[Path]*stream{}, maxHeld: maxHeld, judged: map[logdir.ID]bool{}}
	var files unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &files) == nil {
		t.maxHeld = int(min(maxHeld, files.Cur/4))
	}
	type identity struct {
		path  Path
		order int64
	}
	known := map[identity]*stream{}
	t.ledger = openLedger(opts.Dir, "files", opts.Log, func(record fileRecord) {
		id := identity{record.Path, record.Order}
		if known[id] == nil {
			known[id] = &stream{streamState: record.streamState}
			t.add(known[id])
		}
		s := known[id]
		s.streamState = record.streamState
		if record.Begun.size() > 0 {
			s.pin(record.Begun)
		}
		if record.Sent.size() > 0 {
			s.confirm(record.Sent, record.Sealed)
		}
	})
	if t.since = logdir.Now(); len(t.streams) > 0 {
		if last, err := logdir.Stat(t.ledger.file); err == nil {
			t.since = last.Modified // logs rotate while the daemon is down, too
		}
	}
	return t
}

func (t *tracker) add(s *stream) {
	t.streams = append(t.streams, s)
	if last := t.latest[s.Path]; last == nil || last.Order < s.Order {
		t.latest[s.Path] = s
	}
}

func (t *tracker) record(s *stream) { t.ledger.write(fileRecord{streamState: s.streamState}) }

func (t *tracker) close() {
	for _, s := range t.streams {
		s.release()
	}
	t.ledger.close()
}

// scan brings the streams up to date with the disk.
func (t *tracker) scan(ctx context.Context) {
	listing := logdir.Find(ctx, t.opts.Paths, t.opts.Exclude)
	if ctx.Err() != nil {
		return
	}
	first := t.skipped == nil && len(t.streams) == 0
	t.skipped, t.unmatched, t.folders = listing.Skipped, listing.Unmatched, map[string]map[logdir.ID]*logdir.File{}
	found := byID(listing.Files)
	followed := make(map[logdir.ID]bool, len(t.streams))
	truncated := map[logdir.ID]bool{}
	var begun []*stream // those that were empty, and have been written to
	for _, s := range t.streams {
		if s.Ended != "" {
			continue
		}
		empty, modified := s.Source.Content.size() == 0, s.modified
		if err := t.refresh(s, found[s.Source.ID]); errors.Is(err, errTruncated) {
			truncated[s.Source.ID] = true
			t.turnToCopy(s)
		} else if err != nil {
			t.skipped[string(s.Source.At)] = err
		}
		if s.Ended == "" {
			followed[s.Source.ID] = true
			if empty && (s.modified != modified || s.Source.Content.size() > 0) {
				begun = append(begun, s)
			}
		}
	}
	if !first {
		for _, s := range t.rescueRotated(found, followed, begun) {
			followed[s.Source.ID], truncated[s.Source.ID] = false, true
		}
	}
	for _, file := range listing.Files {
		if !followed[file.ID] {
			t.admit(file, truncated[file.ID])
		}
	}
	t.holdNewest()
}

// refresh looks at a stream's file, wherever that is now. Found is nil if the
// configured paths no longer lead to it.
func (t *tracker) refresh(s *stream, found *logdir.File) error {
	now, err := t.locate(s, found)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		t.end(s, endDeleted)
	case err != nil:
		return err
	// Writing through a memory map changes neither the size nor, at once, the time.
	// So a file whose content stops short of its size is always looked at.
	case s.grew.IsZero() || now.Modified != s.modified || now.Size != s.Source.Content.To || now.Size > 0 && s.Source.Content.size() == 0:
		return s.Source.use(func(file *os.File) error {
			// The listing's size may be from before a truncation.
			now, err := logdir.Stat(file)
			if err != nil {
				return err
			}
			return s.extend(file, now, t.flushing)
		})
	case now.Deleted() && len(s.missing()) == 0 && time.Since(s.grew) > deletedGrace:
		t.end(s, endDeleted)
	}
	return nil
}

func (t *tracker) locate(s *stream, found *logdir.File) (logdir.File, error) {
	if found == nil && s.Source.held != nil {
		return logdir.Stat(s.Source.held)
	}
	if found == nil {
		files, err := t.beside(s)
		if found = files[s.Source.ID]; found == nil {
			return logdir.File{}, cmp.Or(err, fs.ErrNotExist)
		}
	}
	s.Source.At = Path(found.Path)
	return *found, nil
}

// beside returns the files in the folder where a stream's file was last seen.
func (t *tracker) beside(s *stream) (map[logdir.ID]*logdir.File, error) {
	return t.filesIn(path.Dir(string(s.Source.At)))
}

func (t *tracker) filesIn(folder string) (map[logdir.ID]*logdir.File, error) {
	if t.folders[folder] == nil {
		files, err := logdir.List(folder)
		if err != nil {
			return nil, err
		}
		t.folders[folder] = byID(files)
	}
	return t.folders[folder], nil
}

func byID(files []logdir.File) map[logdir.ID]*logdir.File {
	index := make(map[logdir.ID]*logdir.File, len(files))
	for i, file := range files {
		index[file.ID] = &files[i]
	}
	return index
}

func (t *tracker) end(s *stream, why string) {
	s.Ended = why
	s.release()
	t.record(s)
}

// successor returns a stream that sorts after all the others of its path.
func (t *tracker) successor(name Path, found logdir.File, truncated bool) *stream {
	s := &stream{truncated: truncated, streamState: streamState{
		Path: name, Order: found.ID.Born, Owner: found.Owner, Source: source{At: name, ID: found.ID},
	}}
	if last := t.latest[name]; last != nil {
		s.Order = max(s.Order, last.Order+1)
	}
	return s
}

// admit starts a stream for a file that is new, or newly truncated.
func (t *tracker) admit(found logdir.File, truncated bool) {
	s := t.successor(Path(found.Path), found, truncated)
	file, err := found.Open()
	if err == nil {
		defer file.Close()
		if found, err = logdir.Stat(file); err == nil {
			err = s.extend(file, found, t.flushing)
		}
	}
	if err != nil {
		t.skipped[string(s.Path)] = err
		return
	}
	t.add(s)
	t.record(s)
}

// holdNewest keeps open the files most likely to be rotated next.
func (t *tracker) holdNewest() {
	slices.SortStableFunc(t.streams, func(a, b *stream) int { return cmp.Compare(b.modified, a.modified) })
	room := t.maxHeld
	for _, s := range t.streams {
		switch {
		case s.Ended != "":
		case room > 0:
			if room--; s.Source.held == nil {
				s.Source.held, _ = logdir.Open(string(s.Source.At), s.Source.ID)
			}
		case len(s.busy) == 0:
			s.release()
		}
	}
}
