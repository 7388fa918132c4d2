package archive

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"iter"
	"sync"

	"github.com/klauspost/compress/gzip"

	"github.com/lastcalld/lastcall/internal/logship"
)

// readAhead is how many of one log's pieces are fetched at once.
const readAhead = 8

var (
	// fullBuffers have room for exactly one full piece, so that small pieces pin no large buffers.
	fullBuffers = sync.Pool{New: func() any { return bytes.NewBuffer(make([]byte, 0, logship.MaxPiece)) }}
	unzippers   = sync.Pool{New: func() any { return new(gzip.Reader) }}
)

// An unpacked piece has text unless err is set.
type unpacked struct {
	*piece
	text *bytes.Buffer
	err  error
}

func (u unpacked) release() {
	if u.text.Cap() == logship.MaxPiece {
		u.text.Reset()
		fullBuffers.Put(u.text)
	}
}

// gunzip returns out's errors as they are, and those of the gzip data as a fault.
func gunzip(out io.Writer, zipped io.Reader) error {
	zip := unzippers.Get().(*gzip.Reader)
	defer unzippers.Put(zip)
	w := &carefulWriter{Writer: out}
	err := zip.Reset(zipped)
	if err == nil {
		_, err = zip.WriteTo(w)
	}
	if w.err != nil || err == nil {
		return w.err
	}
	return fault{fmt.Errorf("it is damaged: %w", err)}
}

// A carefulWriter remembers its error.
type carefulWriter struct {
	io.Writer
	err error
}

func (w *carefulWriter) Write(data []byte) (n int, err error) {
	n, w.err = w.Writer.Write(data)
	return n, w.err
}

type limitedBuffer struct {
	buffer *bytes.Buffer
	limit  int64
}

func (b limitedBuffer) Write(data []byte) (int, error) {
	if int64(b.buffer.Len()+len(data)) > b.limit {
		return 0, fault{errTooLarge}
	}
	return b.buffer.Write(data)
}

func (c *Catalog) unpack(ctx context.Context, p *piece, limit int64) unpacked {
	u, zipped := unpacked{piece: p, text: new(bytes.Buffer)}, new(bytes.Buffer)
	if p.stored >= largeLog {
		u.text = fullBuffers.Get().(*bytes.Buffer)
	}
	// Bytes that do not compress grow a little.
	if u.err = c.archive.get(ctx, p.key, limit+limit/8, zipped); u.err == nil {
		u.err = gunzip(limitedBuffer{u.text, limit}, zipped)
	}
	return u
}

// fetch yields the pieces in order, each valid until the next. One that is faulty is told of and
// left out, and any other error is the last thing yielded.
func (c *Catalog) fetch(ctx context.Context, pieces []*piece, limit int64, ahead int) iter.Seq[unpacked] {
	return func(yield func(unpacked) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		var underWay []chan unpacked
		for len(pieces)+len(underWay) > 0 {
			for ; len(pieces) > 0 && len(underWay) < ahead; pieces = pieces[1:] {
				p, result := pieces[0], make(chan unpacked, 1)
				underWay = append(underWay, result)
				go func() { result <- c.unpackAny(ctx, p, limit) }()
			}
			u := <-underWay[0]
			underWay = underWay[1:]
			more := isFault(u.err) || yield(u) && u.err == nil
			if u.release(); !more {
				return
			}
		}
	}
}

// unpackAny returns a piece, or the first of its twins that is whole.
func (c *Catalog) unpackAny(ctx context.Context, p *piece, limit int64) (u unpacked) {
	all := append([]*piece{p}, p.twins...)
	for _, candidate := range all {
		if u = c.unpack(ctx, candidate, limit); !isFault(u.err) {
			break
		}
		c.tell("cannot read %s: %v", c.archive.url(candidate.key), u.err)
	}
	for _, twin := range all {
		twin.size, twin.counted = int64(u.text.Len()), u.err == nil
		c.archive.Progress(c.done.Add(twin.stored), c.total.Load())
	}
	return u
}
