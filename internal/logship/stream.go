package logship

import (
	"maps"
	"os"
	"slices"
	"time"

	"github.com/lastcalld/lastcall/internal/logship/logdir"
)

const (
	// pieceSize is the grid on which files are cut. At this size a request costs a
	// small part of what compressing does, so a larger one would only take memory.
	pieceSize = 4 << 20
	// minPiece is the size up to which a log's last piece is replaced as it grows,
	// so that a slow log does not become a flood of objects.
	minPiece = 256 << 10
)

func pieceStart(offset int64) int64 { return offset - offset%pieceSize }

// A stream is what one file held from its creation or truncation to the next
// truncation. A path has one stream for each rotation.
//
// A piece is named by where it starts, and sending it again can only lengthen
// it. It ends on the grid, at the end of the file, or at a cut that the ledger
// holds. So a second run finds the same names, whatever was recorded and
// whichever uploads arrived, and no byte is in two objects.
type stream struct {
	streamState

	sent   spans // confirmed by the store, or holes
	sealed spans // the part of sent that no piece will cover again
	holes  spans
	// pinned pieces were begun and not confirmed. They may yet arrive, and would
	// then replace a longer piece, so they are only ever sent again as they are.
	pinned map[int64]int64 // from start to end
	busy   []int64         // the starts of the pieces on their way

	owed      int64     // the flush is done when the bytes before this are sent
	grew      time.Time // when a change was last seen; zero until the first look
	tailSent  time.Time // when the last piece was last begun
	shipped   bool      // some piece has arrived, if only an empty one
	truncated bool      // the stream began with a truncation
	ratio     float64   // what the last piece shrank to, or zero

	err      error // of the last piece, or the last look
	moved    bool  // its file must be looked at before the next try
	failures int   // in a row
	retry    time.Time
}

// streamState is the part of a stream that the ledger holds.
type streamState struct {
	Path Path // where the file was first seen
	// Order sorts a path's streams. It is the file's birth time if possible, which
	// a run without a ledger can find again.
	Order int64
	// Tag keeps such a run from overwriting the stream before a truncation.
	Tag      uint32
	Source   source
	Owner    uint32
	Longest  int64  // the furthest that the content reached
	Modified int64  `json:",omitempty"` // the file's time, in Unix nanoseconds
	Ended    string // why nothing more can be read
}

// A fileRecord is a line of the ledger: a stream, and maybe news of a piece. Or else
// it is only a part of the shelf.
type fileRecord struct {
	streamState
	Begun  span         `json:",omitzero"`
	Sent   span         `json:",omitzero"`
	Sealed bool         `json:",omitempty"`
	Shelf  *shelfRecord `json:",omitempty"`
}

// extend takes in what the file has gained, or returns errTruncated. Zeros at
// its end may be room for lines to come, so they are taken in only when flushing.
func (s *stream) extend(file *os.File, now logdir.File, flushing bool) error {
	if old := s.Source; old.PaddedTo > 0 {
		unchanged := now.Size == old.PaddedTo && now.Modified == s.Modified && blankAt(file, old.Content.To)
		// Zeros that are on their way must arrive before the lines that replace them.
		if unchanged || slices.ContainsFunc(s.busy, func(from int64) bool { return from >= old.Content.To }) {
			return old.verify(file)
		}
		s.dropPadding()
	}
	content := span{s.Source.Content.From, now.Size}
	if s.Source.Content.size() == 0 {
		content.From = firstWritten(file, now.Size, s.truncated)
		s.Tag = firstLineSum(file, content.From)
	}
	if content.To < s.Source.Content.To && s.Source.Content.size() > 0 {
		return errTruncated
	}
	content.To = lastWritten(file, span{content.From + s.Source.Content.size(), content.To})
	// The old marks are checked last, so that the new ones are of the same content.
	head, tail, err := marks(file, content)
	if err == nil {
		err = s.Source.verify(file)
	}
	if err != nil {
		return err
	}
	if flushing && content.To < now.Size {
		s.Source.PaddedTo = now.Size
	}
	unsearched := span{content.From, max(content.To, s.Source.PaddedTo)}
	if !s.grew.IsZero() {
		unsearched.From = max(content.From, s.Source.Content.To)
	}
	for _, hole := range findHoles(file, unsearched) {
		s.holes.add(hole)
		s.sent.add(hole)
		s.sealed.add(hole)
	}
	if s.Source.Content.size() == 0 {
		s.Longest = 0 // there was at most a hole
	}
	s.Source.Content, s.Source.Head, s.Source.Tail = content, head, tail
	s.Longest, s.Modified, s.grew = max(s.Longest, s.Source.extent().To), now.Modified, time.Now()
	return nil
}

// dropPadding forgets that the zeros after the content were sent.
func (s *stream) dropPadding() {
	end := s.Source.Content.To
	for _, set := range []*spans{&s.sent, &s.sealed, &s.holes} {
		set.cutAt(end)
	}
	maps.DeleteFunc(s.pinned, func(from, _ int64) bool { return from >= end })
	s.Source.PaddedTo, s.Longest, s.owed = 0, end, min(s.owed, end)
}

// pieces returns the pieces that hold something the store has not confirmed.
func (s *stream) pieces() (pieces []span) {
	gaps := s.sealed.gaps(s.Source.extent())
	if s.Ended != "" {
		if s.Source.kept == nil || len(s.busy) > 0 {
			return nil
		}
		gaps = s.sent.gaps(s.Source.keptSpan())
	}
	for _, gap := range gaps {
		for part := (span{To: gap.From}); part.To < gap.To; {
			if part = s.pieceFrom(part.To, gap.To); !s.sent.has(part) {
				pieces = append(pieces, part)
			}
		}
	}
	return pieces
}

// pieceFrom returns the piece that starts at from, and ends at limit at the latest.
func (s *stream) pieceFrom(from, limit int64) span {
	part := span{from, min(pieceStart(from)+pieceSize, limit)}
	if from < s.Source.Content.To {
		part.To = min(part.To, s.Source.Content.To)
	}
	for start, end := range s.pinned {
		if start == from {
			part.To = min(part.To, end)
		} else if start > from {
			part.To = min(part.To, start)
		}
	}
	return part
}

// newestOf returns about the last size bytes of a piece, or all of it if cutting
// would leave a scrap or shorten what the store may have.
func (s *stream) newestOf(part span, size int64) span {
	_, pinned := s.pinned[part.From]
	unsent := s.sent.gaps(part)
	if pinned || s.Ended != "" || part.To > s.Source.Content.To || len(unsent) == 0 || unsent[len(unsent)-1].size() < size+minPiece {
		return part
	}
	return span{part.To - size, part.To}
}

// sealBefore keeps the piece that ends at offset from growing, as another starts there.
func (s *stream) sealBefore(offset int64) {
	if i := s.sent.reaching(offset); i < len(s.sent) {
		s.sealed.add(span{s.sent[i].From, offset})
	}
}

// hasPieceAt reports whether a piece that starts at offset has been begun.
func (s *stream) hasPieceAt(offset int64) bool {
	_, pinned := s.pinned[offset]
	return pinned || slices.Contains(s.busy, offset) || s.sent.has(span{offset, offset + 1})
}

func (s *stream) pin(part span) {
	if s.pinned == nil {
		s.pinned = map[int64]int64{}
	}
	s.pinned[part.From] = part.To
}

// confirm notes that the store has a piece.
func (s *stream) confirm(part span, seal bool) {
	if delete(s.pinned, part.From); len(s.pinned) == 0 {
		s.pinned = nil
	}
	s.shipped = true
	s.sent.add(part)
	if seal {
		s.sealed.add(part)
	}
}

// missing returns the bytes that were seen and are not known to be stored.
func (s *stream) missing() spans { return s.sent.gaps(span{s.Source.Content.From, s.Longest}) }

// owes reports whether a piece has unsent bytes that a flush waits for.
func (s *stream) owes(part span) bool { return !s.sent.has(span{part.From, min(part.To, s.owed)}) }

// blank reports whether the file has always been empty, and no piece says so yet.
func (s *stream) blank() bool { return s.Longest == 0 && !s.shipped && s.Ended == "" }

// writtenAt guesses when the byte before offset was written, as if the file had
// grown evenly.
func (s *stream) writtenAt(offset int64) int64 {
	content := s.Source.Content
	if offset > content.To {
		return 0 // padding is worth the least
	}
	behind := float64(content.To-offset) / float64(max(content.size(), 1))
	return s.Modified - int64(behind*float64(max(s.Modified-s.Order, int64(time.Second))))
}

func (s *stream) release() {
	if s.Source.held != nil {
		s.Source.held.Close()
		s.Source.held = nil
	}
}
