package logship

import (
	"fmt"
	"regexp"
	"strconv"
	"sync"
)

// MaxPiece is the most that a file's piece holds.
const MaxPiece = pieceSize

func (s *stream) name() string { return fmt.Sprintf("%019d-%08x", s.Order, s.Tag) }

func (s *stream) pieceName(part span) string { return fmt.Sprintf("%s-%015d.gz", s.name(), part.From) }

func (f *feed) pieceName() string {
	if f.Backlog {
		return fmt.Sprintf("0-%09d.gz", lastPiece-f.Pieces)
	}
	return fmt.Sprintf("1-%09d.gz", f.Pieces)
}

// A PieceName is what a piece's name says about it.
type PieceName struct {
	// Stream is the same for all pieces of one file between two truncations. It is empty
	// for a journal.
	Stream string
	// Position is a file's offset. A journal's pieces are numbered from 0 up since the drain
	// began, and from -1 down before that.
	Position int64
}

var pieceNames = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:(\d{19}-[0-9a-f]{8})-(\d{15,18})|([01])-(\d{9}))\.gz$`)
})

// ParsePieceName reports false for a name that no piece has.
func ParsePieceName(name string) (PieceName, bool) {
	match := pieceNames().FindStringSubmatch(name)
	if match == nil {
		return PieceName{}, false
	}
	position, _ := strconv.ParseInt(match[2]+match[4], 10, 64)
	if match[3] == "0" {
		position -= lastPiece + 1
	}
	return PieceName{match[1], position}, true
}

// ParseStream returns about when a stream's file was made, in Unix nanoseconds, and the
// checksum of its first line, which is zero if it had none yet.
func ParseStream(stream string) (born int64, tag uint32) {
	_, _ = fmt.Sscanf(stream, "%d-%x", &born, &tag)
	return born, tag
}
