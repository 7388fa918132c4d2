package logship

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"os"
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

	// scanEvery is stretched so that scanning takes at most a twentieth of a core.
	scanEvery = time.Second
	scanShare = 20

	// worthSending is how much of a log may wait for the flush, or for its lag.
	worthSending = 1 << 20
)

// earlyBackoff spaces out the tries at a failing log while there is time.
var earlyBackoff = when.Backoff{First: time.Second, Limit: 5 * time.Minute}

// lag is how long a few new lines may wait. It grows with the drain, so that a
// wait of two days costs few requests.
func lag(started time.Time) time.Duration {
	return min(max(time.Since(started)/10, 5*time.Second), 5*time.Minute)
}

// A piece is one upload.
type piece struct {
	stream  *stream
	part    span
	written int64

	recorded bool // the ledger knows where it ends
	repeated bool // another upload of it may still be on its way
	err      error
}

// A fileShipper ships files. One goroutine owns all its state, and each upload
// gets a copy of what it needs.
type fileShipper struct {
	*tracker
	uploader *uploader
	started  time.Time

	queue    []piece // newest first
	inFlight int
	finished chan piece
	stale    bool // the files need another look
	warned   bool
}

// shipFiles keeps up with the files until the step's turn, and then sends what
// they hold at that moment.
func shipFiles(ctx context.Context, opts Options, u *uploader) Outcome {
	f := &fileShipper{
		tracker: newTracker(opts), uploader: u,
		started: time.Now(), finished: make(chan piece, flushUploads),
	}
	defer f.close()
	turn := opts.Turn
	if closed(turn) {
		turn, f.flushing, f.stale = nil, true, true
	}
	nextScan := time.NewTimer(f.plan(ctx))
	defer nextScan.Stop()
	for ctx.Err() == nil {
		f.dispatch(ctx)
		if f.flushing && f.inFlight == 0 {
			if f.plan(ctx); len(f.queue) == 0 {
				break
			}
			continue
		}
		select {
		case <-ctx.Done():
		case p := <-f.finished:
			f.settle(ctx, p)
		case <-nextScan.C:
			nextScan.Reset(f.plan(ctx))
		case <-turn:
			turn, f.flushing, f.stale = nil, true, true
			for _, s := range f.streams {
				s.failures = 0
			}
			nextScan.Reset(f.plan(ctx))
		}
	}
	for f.inFlight > 0 {
		f.settle(ctx, <-f.finished)
	}
	return f.outcome()
}

// plan fills the queue afresh, and returns when to do so again.
func (f *fileShipper) plan(ctx context.Context) time.Duration {
	began := time.Now()
	f.stale = f.stale || !f.flushing
	for try := 0; f.stale && try < tries; try++ {
		f.scan(ctx)
		f.stale = f.flushing && slices.ContainsFunc(slices.Collect(maps.Values(f.skipped)), moved)
	}
	f.queue = nil
	for _, s := range f.streams {
		if !f.ready(s) {
			continue
		}
		parts := s.pieces()
		if f.flushing && s.Longest == 0 && s.shipped.IsZero() {
			parts = []span{{}} // shows that the file was there, and empty
		}
		for _, part := range parts {
			if !slices.Contains(s.busy, part.From) && f.due(s, part) {
				f.queue = append(f.queue, piece{stream: s, part: part, written: s.writtenAt(part.To)})
			}
		}
	}
	slices.SortStableFunc(f.queue, func(a, b piece) int { return cmp.Compare(b.written, a.written) })
	return max(scanEvery, scanShare*time.Since(began))
}

// ready reports whether a stream is worth a try now.
func (f *fileShipper) ready(s *stream) bool {
	switch {
	case s.Ended != "":
		return false
	case s.failures == 0:
		return true
	case !f.flushing:
		return time.Now().After(s.retry)
	}
	if _, local := errors.AsType[readError](s.err); local {
		return s.failures < tries
	}
	return !f.opts.Permanent(s.err)
}

// due holds back the last few lines of a log that was sent not long ago.
func (f *fileShipper) due(s *stream, part span) bool {
	return f.flushing || part.To < s.Source.Content.To || part.size() >= worthSending ||
		time.Since(s.shipped) >= lag(f.started)
}

func (f *fileShipper) dispatch(ctx context.Context) {
	limit := earlyUploads
	if f.flushing {
		limit = flushUploads
	}
	for ; f.inFlight < limit && len(f.queue) > 0; f.queue = f.queue[1:] {
		p, s := f.queue[0], f.queue[0].stream
		if !f.ready(s) {
			continue
		}
		f.inFlight++
		s.busy = append(s.busy, p.part.From)
		_, p.repeated = s.pinned[p.part.From]
		p.recorded = p.repeated || f.ledger.write(fileRecord{streamState: s.streamState, Begun: p.part})
		if p.recorded && p.part.size() > 0 {
			s.pin(p.part)
		}
		logPath, name, source := s.Path, s.pieceName(p.part), s.Source
		go func() {
			began := time.Now()
			p.err = f.uploader.upload(ctx, logPath, name, func(w io.Writer, scratch []byte) error {
				return source.copyTo(w, p.part, scratch)
			})
			p.repeated = p.repeated || mayHaveTimedOut(began)
			f.finished <- p
		}()
	}
}

func (f *fileShipper) settle(ctx context.Context, p piece) {
	s := p.stream
	f.inFlight--
	s.busy = slices.DeleteFunc(s.busy, func(from int64) bool { return from == p.part.From })
	switch {
	case p.err == nil:
		seal := p.part.To%pieceSize == 0 || p.recorded && (p.part.size() >= minPiece || p.repeated)
		s.confirm(p.part, seal)
		f.ledger.write(fileRecord{streamState: s.streamState, Sent: p.part, Sealed: seal})
		if s.shipped = time.Now(); len(s.missing()) == 0 {
			s.err, s.failures = nil, 0
		}
	case errors.Is(p.err, context.Canceled), ctx.Err() != nil && errors.Is(p.err, ctx.Err()):
	case moved(p.err):
		// Pieces that were on their way together count as one failure.
		if s.err, f.stale = p.err, true; len(s.busy) == 0 {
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

// moved reports whether err only means that the file needs another look.
func moved(err error) bool {
	return errors.Is(err, errTruncated) || errors.Is(err, logdir.ErrReplaced) || errors.Is(err, os.ErrClosed)
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
