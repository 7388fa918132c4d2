package logship

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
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
	entries map[uint64]shelved // by a hash of the file's path and ID
	files   int                // these two include files that are gone
	bytes   int64
}

type shelved struct {
	size, modified            int64
	unsealed, tag, head, tail uint32
}

func newShelf() shelf { return shelf{entries: map[uint64]shelved{}} }

func (sh *shelf) key(name Path, id logdir.ID) uint64 {
	sum := sha256.Sum256(appendWords([]byte(name), id.Device, id.Inode, uint64(id.Born)))
	return binary.LittleEndian.Uint64(sum[:])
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

func appendWords(data []byte, words ...uint64) []byte {
	for _, word := range words {
		data = binary.LittleEndian.AppendUint64(data, word)
	}
	return data
}

// A shelfRecord is a part of the shelf, as the ledger holds it.
type shelfRecord struct {
	Entries []byte // five words each
	Files   int    `json:",omitempty"`
	Bytes   int64  `json:",omitempty"`
}

const entrySize = 5 * 8

// save passes the shelf to write, in parts that fit a line of the ledger.
func (sh *shelf) save(write func(fileRecord)) {
	part := shelfRecord{Files: sh.files, Bytes: sh.bytes}
	for key, e := range sh.entries {
		part.Entries = appendWords(part.Entries, key, uint64(e.size), uint64(e.modified),
			uint64(e.unsealed)<<32|uint64(e.tag), uint64(e.head)<<32|uint64(e.tail))
		if len(part.Entries) == 1000*entrySize {
			write(fileRecord{Shelf: &part})
			part = shelfRecord{}
		}
	}
	write(fileRecord{Shelf: &part})
}

func (sh *shelf) load(part *shelfRecord) {
	sh.files, sh.bytes = sh.files+part.Files, sh.bytes+part.Bytes
	for rest := part.Entries; len(rest) >= entrySize; rest = rest[entrySize:] {
		word := func(i int) uint64 { return binary.LittleEndian.Uint64(rest[8*i:]) }
		sh.entries[word(0)] = shelved{int64(word(1)), int64(word(2)), uint32(word(3) >> 32), uint32(word(3)), uint32(word(4) >> 32), uint32(word(4))}
	}
}
