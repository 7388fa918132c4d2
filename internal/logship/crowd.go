package logship

import (
	"cmp"
	"hash/maphash"
	"slices"

	"github.com/lastcalld/lastcall/internal/logship/logdir"
)

const (
	// maxStreams is how many unfinished files have a stream, and how many of the newest
	// keep theirs once they are finished.
	maxStreams = 4096
	// maxBacklog is how many more files are remembered by name. Another scan finds the rest.
	maxBacklog = 50_000
)

// A backlog is the files that wait for a stream.
type backlog struct {
	files []logdir.File
	// Those that were too old to be remembered:
	dropped      int
	droppedBytes int64
}

func (b *backlog) add(file logdir.File) {
	if b.files = append(b.files, file); len(b.files) == maxBacklog+maxBacklog/2 {
		b.sort()
	}
}

// sort puts the newest first, and drops those beyond the limit.
func (b *backlog) sort() {
	slices.SortFunc(b.files, func(a, b logdir.File) int {
		if a.Modified == b.Modified {
			return cmp.Compare(a.Path, b.Path)
		}
		return cmp.Compare(b.Modified, a.Modified)
	})
	keep := min(len(b.files), maxBacklog)
	for _, file := range b.files[keep:] {
		b.dropped, b.droppedBytes = b.dropped+1, b.droppedBytes+file.Size
	}
	b.files = slices.Delete(b.files, keep, len(b.files))
}

// A shelf remembers finished files in 40 bytes each: enough to see that one has not
// changed, and to give it its stream back if it has.
type shelf struct {
	seed    maphash.Seed
	entries map[uint64]shelved // by a hash of the file's path and ID
	files   int                // these two include files that are gone
	bytes   int64
}

type shelved struct {
	size, modified            int64
	unsealed, tag, head, tail uint32
}

func newShelf() shelf { return shelf{seed: maphash.MakeSeed(), entries: map[uint64]shelved{}} }

func (sh *shelf) key(name Path, id logdir.ID) uint64 {
	return maphash.String(sh.seed, string(name)) ^ maphash.Comparable(sh.seed, id)
}

// put takes a stream if it is finished, and has nothing unusual to remember or report.
func (sh *shelf) put(s *stream) bool {
	whole := span{0, s.Longest}
	if !s.shipped || len(s.busy)+len(s.pinned)+len(s.holes) > 0 || !s.sent.has(whole) {
		return false
	}
	unsealed := s.sealed.gaps(whole)
	switch {
	case s.Ended == endDeleted:
	case s.Ended != "", s.Order != s.Source.ID.Born, s.Source.At != s.Path, s.Source.Content != whole:
		return false
	case len(unsealed) > 1, len(unsealed) == 1 && unsealed[0].To != whole.To:
		return false
	default:
		sh.entries[sh.key(s.Path, s.Source.ID)] = shelved{whole.To, s.Modified, uint32(unsealed.size()), s.Tag, s.Source.Head, s.Source.Tail}
	}
	sh.files, sh.bytes = sh.files+1, sh.bytes+whole.To
	return true
}

// has reports whether a file is on the shelf, and still as it was when put there.
func (sh *shelf) has(file logdir.File) bool {
	e, ok := sh.entries[sh.key(Path(file.Path), file.ID)]
	return ok && e.size == file.Size && e.modified == file.Modified
}

// take returns a file's stream as it was put, or nil.
func (sh *shelf) take(name Path, id logdir.ID, owner uint32) *stream {
	key := sh.key(name, id)
	e, ok := sh.entries[key]
	if !ok {
		return nil
	}
	delete(sh.entries, key)
	sh.files, sh.bytes = sh.files-1, sh.bytes-e.size
	s := &stream{shipped: true, streamState: streamState{
		Path: name, Order: id.Born, Tag: e.tag, Owner: owner, Longest: e.size, Modified: e.modified,
		Source: source{At: name, ID: id, Content: span{0, e.size}, Head: e.head, Tail: e.tail},
	}}
	s.sent.add(span{0, e.size})
	s.sealed.add(span{0, e.size - int64(e.unsealed)})
	return s
}
