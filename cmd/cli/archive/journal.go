package archive

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"iter"
	"slices"

	"github.com/lastcalld/lastcall/internal/words"
)

const (
	// maxJournalPiece has room for one very large entry.
	maxJournalPiece = 64 << 20
	timeLength      = len("2027-01-02T08:29:07.797280Z")
)

// A cursor is at one line of what a drain stored of a journal.
type cursor struct {
	next       func() (unpacked, bool)
	rest, line []byte
	time       []byte // of the entry that the line belongs to
}

// advance reports false at the end.
func (c *cursor) advance() (bool, error) {
	for len(c.rest) == 0 {
		u, ok := c.next()
		if !ok || u.err != nil {
			return false, u.err
		}
		c.rest = u.text.Bytes()
	}
	end := bytes.IndexByte(c.rest, '\n') + 1
	if end == 0 {
		end = len(c.rest)
	}
	c.line, c.rest = c.rest[:end], c.rest[end:]
	if len(c.line) > timeLength && c.line[10] == 'T' && string(c.line[timeLength-1:timeLength+1]) == "Z " {
		c.time = append(c.time[:0], c.line[:timeLength]...)
	}
	return true, nil
}

// writeJournal merges the drains' copies by time, as each holds the journal since boot.
func (c *Catalog) writeJournal(ctx context.Context, out io.Writer, log *Log) error {
	var open, advancing []*cursor
	for _, v := range log.versions {
		c.tellMissingPieces(v)
		next, stop := iter.Pull(c.fetch(ctx, v.pieces, maxJournalPiece, max(readAhead/len(log.versions), 1)))
		defer stop()
		open = append(open, &cursor{next: next})
	}
	buffered := bufio.NewWriterSize(out, 64<<10)
	for advancing = slices.Clone(open); ; {
		for _, cur := range advancing {
			if more, err := cur.advance(); err != nil {
				return err
			} else if !more {
				open = slices.DeleteFunc(open, func(other *cursor) bool { return other == cur })
			}
		}
		if len(open) == 0 {
			return buffered.Flush()
		}
		first := slices.MinFunc(open, func(a, b *cursor) int { return bytes.Compare(a.time, b.time) })
		if _, err := buffered.Write(first.line); err != nil {
			return err
		}
		advancing = advancing[:0]
		for _, cur := range open {
			if bytes.Equal(cur.time, first.time) && bytes.Equal(cur.line, first.line) {
				advancing = append(advancing, cur)
			}
		}
	}
}

// tellMissingPieces goes by the numbers, which have no gaps and meet at the drain's start.
func (c *Catalog) tellMissingPieces(v *version) {
	want := min(v.pieces[0].position, 0)
	tell := func(next int64, where, key string) {
		if next > want {
			c.tell("%s: %s missing %s %s", v.name, words.Count(int(next-want), "piece"), where, c.archive.url(key))
		}
	}
	for _, p := range v.pieces {
		tell(p.position, "before", p.key)
		want = p.position + 1
	}
	tell(0, "after", v.pieces[len(v.pieces)-1].key)
}
