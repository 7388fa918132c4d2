package logship

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/lastcalld/lastcall/internal/logship/logdir"
)

// scanBatch is how many files a search hands over at a time.
const scanBatch = 4096

// A scan is one search of the configured paths. It runs beside the uploads, since it
// takes seconds if there are many files.
type scan struct {
	*logdir.Listing // set before batches is closed
	batches         chan []logdir.File
	began           time.Time
	flush           *flush // that was under way when it began
	seen            int
	found           map[logdir.ID]*logdir.File // the files that have a stream
	backlog         backlog                    // those that need one
}

func (t *tracker) search(ctx context.Context) *scan {
	sc := &scan{batches: make(chan []logdir.File, 4), began: time.Now(), found: map[logdir.ID]*logdir.File{}}
	go func() {
		defer t.opts.Recover()
		var batch []logdir.File
		handOver := func() {
			select {
			case sc.batches <- batch:
			case <-ctx.Done():
			}
			batch = nil
		}
		listing := logdir.Find(ctx, t.opts.Paths, t.opts.Exclude, func(file logdir.File) {
			if batch = append(batch, file); len(batch) == scanBatch {
				handOver()
			}
		})
		if handOver(); ctx.Err() == nil {
			sc.Listing = listing
			close(sc.batches)
		}
	}()
	return sc
}

// sortOut files a batch under the streams that it concerns, or in the scan's backlog.
func (t *tracker) sortOut(sc *scan, batch []logdir.File) {
	sc.seen += len(batch)
	for _, file := range batch {
		if t.followed[file.ID] != nil {
			sc.found[file.ID] = new(file)
		} else if !t.shelf.has(file) {
			sc.backlog.add(file)
		}
	}
}

// endScan brings the streams up to date with the disk.
func (t *tracker) endScan(sc *scan) {
	first := t.listing == nil && !t.resumed
	t.listing, t.admitted = sc.Listing, false
	clear(t.folders)
	var begun []*stream // those that were empty, and have been written to
	for _, s := range t.streams {
		s.moved = false
		found := sc.found[s.Source.ID]
		// A file may have been given its stream after the search had passed it.
		if s.Ended != "" || found == nil && sc.Has(s.Source.ID) && s.grew.After(sc.began) {
			continue
		}
		empty, modified := s.Source.Content.size() == 0, s.Modified
		if t.look(s, found); s.Ended == "" && empty && (s.Modified != modified || s.Source.Content.size() > 0) {
			begun = append(begun, s)
		}
	}
	for id, file := range sc.found {
		if t.followed[id] == nil { // it was truncated, or put on the shelf meanwhile
			sc.backlog.add(*file)
		}
	}
	if !first {
		for _, s := range t.rescueRotated(sc, begun) {
			t.truncated[s.Source.ID] = true
			sc.backlog.add(*sc.found[s.Source.ID])
		}
	}
	t.backlog = sc.backlog
	t.backlog.sort()
}

// look refreshes a stream, and deals with what goes wrong.
func (t *tracker) look(s *stream, found *logdir.File) {
	if err := t.refresh(s, found); errors.Is(err, errTruncated) {
		t.truncated[s.Source.ID] = true
		t.turnToCopy(s)
	} else {
		t.skip(string(s.Source.At), err)
	}
}

func (t *tracker) skip(name string, err error) {
	if err != nil && t.listing != nil {
		t.listing.Skip(name, err)
	}
}

func (t *tracker) skippedAMovedFile() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(t.listing.Skipped)), moved)
}

// glance takes in what the open files have gained, without waiting for a scan. All
// that may involve a rotation is left to that.
func (t *tracker) glance() {
	for _, s := range t.streams {
		if s.Source.held == nil || s.Source.Content.size() == 0 {
			continue
		}
		if now, err := logdir.Stat(s.Source.held); err == nil && now.Size > s.Source.Content.To {
			_ = t.read(s, s.Source.held)
		}
	}
}

// oweAll makes what the last scan saw the flush's task.
func (t *tracker) oweAll() {
	// A file's time may be a tick ahead of logdir.Now.
	t.owedKnown, t.flushTime = true, logdir.Now()+int64(20*time.Millisecond)
	for _, s := range t.streams {
		s.owed = s.Longest
	}
}

// admitBacklog gives the newest files of the backlog streams, as far as there is room.
// Live logs have room of their own.
func (t *tracker) admitBacklog() {
	unfinished := 0
	for _, s := range t.streams {
		if s.blank() || s.Ended == "" && !s.sent.has(s.Source.Content) {
			unfinished++
		}
	}
	for ; len(t.backlog.files) > 0; t.backlog.files = t.backlog.files[1:] {
		file := t.backlog.files[0]
		if unfinished >= 2*maxStreams || unfinished >= maxStreams && file.Modified < t.since {
			return
		}
		if !t.waits(file) {
			continue
		}
		if s := t.shelf.take(Path(file.Path), file.ID, file.Owner); s != nil {
			t.add(s)
			t.look(s, &file)
			s.owed = s.Longest
		}
		if t.followed[file.ID] == nil {
			t.skip(file.Path, t.admit(file))
		}
		unfinished++
	}
	t.backlog.files = nil
}

// waits reports whether a file of the backlog still needs a stream.
func (t *tracker) waits(file logdir.File) bool {
	return t.followed[file.ID] == nil && !t.shelf.has(file)
}
