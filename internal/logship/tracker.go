package logship

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"time"

	"github.com/lastcalld/lastcall/internal/logship/logdir"
	"github.com/lastcalld/lastcall/internal/proc"
)

const (
	// maxHeld is how many of the most recently written files are kept open.
	maxHeld = 512
	// deletedGrace is how long a deleted file must be quiet before it is let go.
	// Until then its writer may add to it, and its disk space stays in use.
	deletedGrace = time.Minute
	// Unsent bytes are copied to memory up to these limits, for one log and for all.
	maxKept, maxKeptInAll = 2 << 20, 8 << 20
)

// Why a stream ends.
const (
	endDeleted   = "the file was deleted or moved away"
	endTruncated = "the file was truncated, and no whole copy was found beside it"
	endOvertaken = "the file's first lines were rotated away"
)

// A tracker follows the configured files through growth and rotation.
//
// So that any number of files fits in memory, only a few thousand have a stream at a
// time. The others wait in the backlog, or are finished and on the shelf.
type tracker struct {
	opts      Options
	ledger    *ledger[fileRecord]
	streams   []*stream
	followed  map[logdir.ID]*stream // those that have not ended
	latest    map[Path]*stream
	backlog   backlog
	shelf     shelf
	maxHeld   int
	kept      int64              // bytes, of all streams
	resumed   bool               // an earlier run left progress
	truncated map[logdir.ID]bool // files that wait for their next stream

	flushing bool
	// owedKnown is set once the last flush has had its scan. Files born until flushTime
	// are part of that flush.
	owedKnown bool
	flushTime int64

	// Of rotated files that no scan saw under their first name:
	since          int64 // the file time from which they count
	judged         map[logdir.ID]bool
	unread, unsure []Remark

	// From the last scan:
	listing  *logdir.Listing                       // nil until one has ended
	folders  map[string]map[logdir.ID]*logdir.File // those that had to be searched
	admitted bool                                  // some file of its backlog has been given a stream
}

func newTracker(opts Options) *tracker {
	t := &tracker{
		opts: opts, followed: map[logdir.ID]*stream{}, latest: map[Path]*stream{}, shelf: newShelf(),
		maxHeld: min(maxHeld, proc.MaxFiles()/4), judged: map[logdir.ID]bool{}, truncated: map[logdir.ID]bool{},
		folders: map[string]map[logdir.ID]*logdir.File{},
	}
	t.replay()
	if t.since, t.resumed = logdir.Now(), len(t.streams) > 0; t.resumed {
		if last, err := logdir.Stat(t.ledger.file); err == nil {
			t.since = last.Modified // logs rotate while the daemon is down, too
		}
	}
	return t
}

func (t *tracker) add(s *stream) {
	t.streams = append(t.streams, s)
	t.followed[s.Source.ID] = s
	if last := t.latest[s.Path]; last == nil || last.Order < s.Order {
		t.latest[s.Path] = s
	}
}

func (t *tracker) unfollow(s *stream) {
	if t.followed[s.Source.ID] == s {
		delete(t.followed, s.Source.ID)
	}
}

func (t *tracker) record(s *stream) { t.ledger.write(fileRecord{streamState: s.streamState}) }

func (t *tracker) releaseAll() {
	for _, s := range t.streams {
		s.release()
	}
}

func (t *tracker) closeLedger() {
	if t.shelf.files > 0 {
		t.ledger.replace(t.summarize)
	}
	t.ledger.close()
}

// live reports whether a log has been written to since shipping began.
func (t *tracker) live(s *stream) bool { return s.Modified >= t.since }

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
	case s.grew.IsZero() || now.Modified != s.Modified || now.Size != s.Source.Content.To || now.Size > 0 && s.Source.Content.size() == 0:
		return s.Source.use(func(file *os.File) error { return t.read(s, file) })
	case now.Deleted() && len(s.missing()) == 0 && time.Since(s.grew) > deletedGrace:
		t.end(s, endDeleted)
	}
	return nil
}

// read takes in what a stream's file has gained, and keeps the newest unsent bytes in
// memory if there is room. Logs that are not being written get half of it at most.
func (t *tracker) read(s *stream, file *os.File) error {
	now, err := logdir.Stat(file) // a listing's size may be from before a truncation
	if err == nil {
		err = s.extend(file, now, t.flushing && (!t.owedKnown || s.grew.IsZero()))
	}
	unsent := s.sent.gaps(s.Source.Content)
	if err != nil || len(unsent) == 0 {
		return err
	}
	room := maxKeptInAll - t.kept + int64(len(s.Source.kept))
	if !t.live(s) {
		room -= maxKeptInAll / 2
	}
	part := unsent[len(unsent)-1]
	if part.From = max(part.From, part.To-maxKept); part.size() > room || s.Source.keeps(part) {
		return nil
	}
	kept := make([]byte, part.size())
	if _, err := file.ReadAt(kept, part.From); err == nil && s.Source.verify(file) == nil {
		t.dropKept(s)
		s.Source.kept, s.Source.keptAt, t.kept = kept, part.From, t.kept+part.size()
	}
	return nil
}

func (t *tracker) dropKept(s *stream) {
	t.kept -= int64(len(s.Source.kept))
	s.Source.kept = nil
}

func (t *tracker) locate(s *stream, found *logdir.File) (logdir.File, error) {
	if found != nil {
		s.Source.At = Path(found.Path)
	}
	switch {
	case s.Source.held != nil:
		return logdir.Stat(s.Source.held)
	case found != nil:
		return *found, nil
	}
	files, err := t.beside(s)
	if found = files[s.Source.ID]; found == nil {
		return logdir.File{}, cmp.Or(err, fs.ErrNotExist)
	}
	return t.locate(s, found)
}

// beside returns the files in the folder where a stream's file was last seen.
func (t *tracker) beside(s *stream) (map[logdir.ID]*logdir.File, error) {
	return t.filesIn(path.Dir(string(s.Source.At)))
}

// filesIn returns those files of a folder that are followed, or that were written,
// made or renamed since just before shipping began.
func (t *tracker) filesIn(folder string) (map[logdir.ID]*logdir.File, error) {
	if t.folders[folder] == nil {
		files := map[logdir.ID]*logdir.File{}
		err := logdir.List(folder, func(file logdir.File) {
			if file.Changed >= t.since-int64(time.Second) || t.followed[file.ID] != nil {
				files[file.ID] = new(file)
			}
		})
		if err != nil {
			return nil, err
		}
		t.folders[folder] = files
	}
	return t.folders[folder], nil
}

func (t *tracker) end(s *stream, why string) {
	t.unfollow(s)
	if s.Ended, s.owed = why, s.Longest; moved(s.err) {
		s.err, s.failures = nil, 0 // what was kept can still be sent
	}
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
func (t *tracker) admit(found logdir.File) error {
	s := t.successor(Path(found.Path), found, t.truncated[found.ID])
	file, err := found.Open()
	if err != nil {
		return err
	}
	defer file.Close()
	if err := t.read(s, file); err != nil {
		return err
	}
	if found.ID.Born <= t.flushTime {
		s.owed = s.Longest
	}
	delete(t.truncated, found.ID)
	t.admitted = true
	t.add(s)
	t.record(s)
	return nil
}

// tidy sorts the streams from the newest, and takes finished ones out of a crowd.
func (t *tracker) tidy(removed func(*stream)) {
	slices.SortStableFunc(t.streams, func(a, b *stream) int { return cmp.Compare(b.Modified, a.Modified) })
	newest := min(len(t.streams), maxStreams)
	others := slices.DeleteFunc(t.streams[newest:], func(s *stream) bool {
		if !t.shelf.put(s) {
			return false
		}
		if t.latest[s.Path] == s {
			delete(t.latest, s.Path)
		}
		t.unfollow(s)
		t.dropKept(s)
		s.release()
		removed(s)
		return true
	})
	t.streams = t.streams[:newest+len(others)]
}

// holdNewest keeps open the files most likely to be rotated next.
func (t *tracker) holdNewest() {
	t.tidy(func(*stream) {})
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
