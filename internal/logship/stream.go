package logship

import (
	"fmt"
	"os"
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

	sent   spans // confirmed by S3, or holes
	sealed spans // the part of sent that no piece will cover again
	holes  spans
	// pinned pieces were begun and not confirmed. They may yet arrive, and would
	// then replace a longer piece, so they are only ever sent again as they are.
	pinned map[int64]int64 // from start to end
	busy   []int64         // the starts of the pieces on their way

	modified  int64     // the file's time, in Unix nanoseconds
	grew      time.Time // when a change was last seen; zero until the first look
	shipped   time.Time // when a piece was last sent
	truncated bool      // the stream began with a truncation

	err      error // of the last piece, or the last look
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
	Tag     uint32
	Source  source
	Owner   uint32
	Longest int64  // the furthest that the content reached
	Ended   string // why nothing more can be read
}

// A fileRecord is a line of the ledger: a stream, and maybe news of a piece.
type fileRecord struct {
	streamState
	Begun  span `json:",omitzero"`
	Sent   span `json:",omitzero"`
	Sealed bool `json:",omitempty"`
}

func (s *stream) pieceName(part span) string {
	return fmt.Sprintf("%s-%015d.gz", s.name(), part.From)
}

func (s *stream) name() string { return fmt.Sprintf("%019d-%08x", s.Order, s.Tag) }

// extend takes in what the file has gained, or returns errTruncated. Zeros at
// its end may be room for lines to come, so they are taken in only when flushing.
func (s *stream) extend(file *os.File, now logdir.File, flushing bool) error {
	content := span{s.Source.Content.From, now.Size}
	if s.Source.Content.size() == 0 {
		content.From = firstWritten(file, now.Size, s.truncated)
		s.Tag = firstLineSum(file, content.From)
	}
	if content.To < s.Source.Content.To && s.Source.Content.size() > 0 {
		return errTruncated
	}
	if !flushing {
		content.To = lastWritten(file, span{content.From + s.Source.Content.size(), content.To})
	}
	// The old marks are checked last, so that the new ones are of the same content.
	head, tail, err := marks(file, content)
	if err == nil {
		err = s.Source.verify(file)
	}
	if err != nil {
		return err
	}
	unsearched := content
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
	s.Longest, s.modified, s.grew = max(s.Longest, content.To), now.Modified, time.Now()
	return nil
}

// pieces returns the pieces that hold something S3 has not confirmed.
func (s *stream) pieces() (pieces []span) {
	for _, gap := range s.sealed.gaps(s.Source.Content) {
		for from := gap.From; from < gap.To; from = pieceStart(from) + pieceSize {
			part := span{from, min(pieceStart(from)+pieceSize, gap.To)}
			if end, ok := s.pinned[from]; ok {
				part.To = min(part.To, end)
			}
			if len(s.sent.gaps(part)) > 0 {
				pieces = append(pieces, part)
			}
		}
	}
	return pieces
}

func (s *stream) pin(part span) {
	if s.pinned == nil {
		s.pinned = map[int64]int64{}
	}
	s.pinned[part.From] = part.To
}

// confirm notes that S3 has a piece.
func (s *stream) confirm(part span, seal bool) {
	if delete(s.pinned, part.From); len(s.pinned) == 0 {
		s.pinned = nil
	}
	s.sent.add(part)
	if seal {
		s.sealed.add(part)
	}
}

// missing returns the bytes that were seen and are not known to be in S3.
func (s *stream) missing() spans { return s.sent.gaps(span{s.Source.Content.From, s.Longest}) }

// writtenAt guesses when the byte before offset was written, as if the file had
// grown evenly.
func (s *stream) writtenAt(offset int64) int64 {
	content := s.Source.Content
	behind := float64(content.To-offset) / float64(max(content.size(), 1))
	return s.modified - int64(behind*float64(max(s.modified-s.Order, int64(time.Second))))
}

func (s *stream) release() {
	if s.Source.held != nil {
		s.Source.held.Close()
		s.Source.held = nil
	}
}
