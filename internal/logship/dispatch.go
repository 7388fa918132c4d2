package logship

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/internal/logship/logdir"
	"github.com/lastcalld/lastcall/internal/when"
)

const (
	// Uploads at once. Small files are bound by round trips, and S3 takes about
	// 3,500 objects a second under one prefix.
	earlyUploads = 32
	flushUploads = 128
	// tailUploads more may carry live logs' last lines.
	tailUploads = 16
	// usualRatio is about what text logs shrink to.
	usualRatio = 0.2
)

// earlyBackoff spaces out the tries at a failing log while there is time.
var earlyBackoff = when.Backoff{First: time.Second, Limit: 5 * time.Minute}

var errPanicked = errors.New("the upload panicked")

// A piece is one upload.
type piece struct {
	stream  *stream
	part    span
	written int64

	recorded bool // the ledger knows where it ends
	repeated bool // another upload of it may still be on its way
	packed   int  // its size when compressed
	err      error
}

// dispatch starts as many uploads as the link has room for.
func (f *fileShipper) dispatch(ctx context.Context) {
	for ctx.Err() == nil {
		p, found := f.takeNext()
		if !found {
			return
		}
		if f.ready(p.stream) {
			f.begin(ctx, p)
		}
	}
}

// takeNext takes the piece whose turn it is out of its queue, if there is room for one.
func (f *fileShipper) takeNext() (p piece, found bool) {
	link, limit := &f.shipper.uploader.link, earlyUploads
	if f.shipper.newest.Load() != nil {
		limit = flushUploads
	}
	switch {
	case len(f.tails) > 0 && f.inFlight < limit+tailUploads && (f.inFlight == 0 || link.hasRoom(true)):
		p, f.tails = f.tails[0], f.tails[1:]
		return p, true
	case len(f.queue) == 0 || f.inFlight >= limit:
	case f.inFlight == 0 || link.hasRoom(false):
		p, f.queue = f.queue[0], f.queue[1:]
		return p, true
	case link.keepsUp():
		// A few large pieces fill the window. Small ones cost round trips rather than bytes,
		// so on such a link they go alongside.
		if i := slices.IndexFunc(f.queue, func(p piece) bool { return p.part.size() < minPiece }); i >= 0 {
			p = f.queue[i]
			f.queue = slices.Delete(f.queue, i, i+1)
			return p, true
		}
	}
	return p, false
}

// begin uploads a piece, or on a slow link its newest part. The rest is next in the queue.
func (f *fileShipper) begin(ctx context.Context, p piece) {
	s, uploader := p.stream, f.shipper.uploader
	ratio := cmp.Or(s.ratio, f.ratio)
	if slices.Contains([]string{".gz", ".zst", ".xz", ".bz2"}, path.Ext(string(s.Path))) {
		ratio = 1
	}
	part := s.newestOf(p.part, uploader.link.pieceSize(ratio))
	_, p.repeated = s.pinned[part.From]
	// A cut that is off the grid is safe only if a second run will find it in the ledger.
	if p.recorded = p.repeated || f.ledger.write(fileRecord{streamState: s.streamState, Begun: part}); p.recorded {
		if part != p.part {
			f.queue = slices.Insert(f.queue, 0, piece{stream: s, part: span{p.part.From, part.From}})
		}
		if p.part = part; part.size() > 0 {
			s.pin(part)
		}
	}
	s.sealBefore(p.part.From)
	f.inFlight, s.busy = f.inFlight+1, append(s.busy, p.part.From)
	tail := p.part.To == s.Source.Content.To
	if tail {
		s.tailSent = time.Now()
	}
	booked := uploader.link.book(int64(ratio*float64(p.part.size())), tail && f.live(s))
	put, source := f.opts.Piece(s.Path, s.pieceName(p.part)), s.Source
	f.workers.do(func() {
		defer f.opts.Recover()
		p.err = readError{errPanicked}
		defer func() { f.finished <- p }()
		sent, err := uploader.upload(ctx, booked, put, func(w io.Writer, scratch []byte) error {
			return source.copyTo(w, p.part, scratch)
		})
		p.packed, p.repeated, p.err = sent.size, p.repeated || sent.repeated, err
	})
}

// workers are goroutines that stay for the next upload, until the channel is closed. A new
// one must first grow its stack for the SDK's deep calls, which is a third of a small upload's cost.
type workers chan func()

// do starts work at once, on a goroutine that is idle or else on a new one.
func (w workers) do(work func()) {
	select {
	case w <- work:
	default:
		go func() {
			for ; work != nil; work = <-w {
				work()
			}
		}()
	}
}

func (f *fileShipper) settle(ctx context.Context, p piece) {
	s := p.stream
	f.inFlight--
	s.busy = slices.DeleteFunc(s.busy, func(from int64) bool { return from == p.part.From })
	switch {
	case p.err == nil:
		f.arrived(p)
	case ctx.Err() != nil && errors.Is(p.err, context.Cause(ctx)):
	case moved(p.err):
		// Pieces that were on their way together count as one failure.
		if s.err, s.moved = p.err, true; len(s.busy) == 0 {
			s.failures++
		}
	default:
		if !f.warned {
			f.warned = true
			f.opts.Log.Warn("cannot ship a log", zap.Stringer("path", s.Path), zap.Error(p.err))
		}
		if s.err = p.err; f.flushing || time.Now().After(s.retry) {
			s.failures++
			s.retry = time.Now().Add(earlyBackoff.Wait(s.failures, rand.Float64()))
		}
	}
}

func (f *fileShipper) arrived(p piece) {
	s, large := p.stream, p.part.size() >= minPiece
	if s.owes(p.part) || s.blank() {
		f.shipper.progress.Add(1)
	}
	if large {
		s.ratio = float64(p.packed) / float64(p.part.size())
		f.ratio = max(s.ratio, usualRatio)
	}
	seal := p.part.To%pieceSize == 0 || p.recorded && (large || p.repeated) || s.hasPieceAt(p.part.To)
	s.confirm(p.part, seal)
	f.ledger.write(fileRecord{streamState: s.streamState, Sent: p.part, Sealed: seal})
	if s.sent.has(s.Source.keptSpan()) {
		f.dropKept(s)
	}
	if len(s.missing()) == 0 {
		s.err, s.failures = nil, 0
	}
}

// moved reports whether err only means that the file needs another look.
func moved(err error) bool {
	return errors.Is(err, errTruncated) || errors.Is(err, logdir.ErrReplaced) || errors.Is(err, os.ErrClosed)
}
