package logship

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lastcalld/lastcall/internal/logship/logdir"
)

const (
	// scanEvery is stretched so that scanning takes at most a twentieth of a core. The
	// files that are held open are looked at that often in any case.
	scanEvery = time.Second
	scanShare = 20
	// A first scan that has seen this many files lets uploads start before it ends.
	crowd = 4 * scanBatch
	// refillAfter is how many uploads end before more of the backlog gets streams.
	refillAfter = 512
	// worthSending is how much of a log may wait for the flush, or for its lag.
	worthSending = 1 << 20
)

// A fileShipper ships files. One goroutine owns all its state, and each upload
// gets a copy of what it needs.
type fileShipper struct {
	*tracker
	shipper  *Shipper
	requests chan func() // to be run by that goroutine
	stopped  chan struct{}

	flush    *flush // the one under way
	scan     *scan  // the same
	nextScan time.Time
	rescans  int // of this flush, for files that moved as they were opened

	tails, queue []piece // live logs' last lines, and the rest; both newest first
	inFlight     int
	workers      workers
	finished     chan piece
	settled      int     // uploads since the last plan
	ratio        float64 // what the last large piece shrank to, or 1
	warned       bool
}

func newFileShipper(s *Shipper) *fileShipper {
	return &fileShipper{
		shipper: s, requests: make(chan func()), stopped: make(chan struct{}),
		workers: make(workers), finished: make(chan piece, flushUploads+tailUploads), ratio: 1,
	}
}

// inspect runs look while nothing changes, unless reading hangs until giveUp.
func (f *fileShipper) inspect(look func(), giveUp <-chan time.Time) bool {
	done := make(chan struct{})
	select {
	case f.requests <- func() { defer close(done); look() }:
		<-done
	case <-f.stopped:
		look()
	case <-giveUp:
		return false
	}
	return true
}

func (f *fileShipper) follow(ctx context.Context, flushes <-chan *flush) {
	f.tracker = newTracker(f.shipper.opts)
	defer f.closeLedger() // last, as the outcome need not wait for it
	defer close(f.stopped)
	defer f.releaseAll()
	defer close(f.workers)
	f.startScan(ctx)
	for tick := time.Tick(scanEvery); ctx.Err() == nil; f.dispatch(ctx) {
		var batches <-chan []logdir.File
		if f.scan != nil {
			batches = f.scan.batches
		}
		select {
		case <-ctx.Done():
		case request := <-f.requests:
			request()
		case batch, more := <-batches:
			f.takeBatch(ctx, batch, more)
		case p := <-f.finished:
			f.settle(ctx, p)
			if f.settled++; f.inFlight+len(f.tails)+len(f.queue) == 0 || f.settled >= refillAfter && len(f.backlog.files) > 0 {
				f.plan(ctx)
			}
		case <-tick:
			if f.scan == nil && !time.Now().Before(f.nextScan) {
				f.startScan(ctx)
			} else {
				f.glance()
				f.plan(ctx)
			}
		case f.flush = <-flushes:
			f.flushing, f.owedKnown, f.rescans = true, false, 0
			for _, s := range f.streams {
				s.failures = 0
			}
			f.glance()
			f.plan(ctx)
		}
	}
	for f.inFlight > 0 {
		f.settle(ctx, <-f.finished)
	}
}

func (f *fileShipper) startScan(ctx context.Context) {
	if f.scan == nil {
		f.scan = f.search(ctx)
		f.scan.flush = f.flush
	}
}

func (f *fileShipper) takeBatch(ctx context.Context, batch []logdir.File, more bool) {
	sc := f.scan
	if more {
		f.sortOut(sc, batch)
		if f.listing == nil && sc.seen >= crowd && len(f.queue) == 0 {
			f.backlog = backlog{files: batch}
			f.backlog.sort()
			f.backlog.files = batch[:min(len(batch), 2*flushUploads)]
			f.plan(ctx)
		}
		return
	}
	f.endScan(sc)
	if f.flush != nil && sc.flush == f.flush && !f.owedKnown {
		f.oweAll()
	}
	f.scan, f.nextScan = nil, sc.began.Add(scanShare*time.Since(sc.began))
	f.plan(ctx)
}

// plan fills the queues afresh, and ends the flush if nothing more can be done for it.
func (f *fileShipper) plan(ctx context.Context) {
	f.admitBacklog()
	f.holdNewest()
	f.tails, f.queue, f.settled = nil, nil, 0
	owing := false
	for _, s := range f.streams {
		owing = owing || s.moved || slices.ContainsFunc(s.busy, func(from int64) bool { return from < s.owed || s.blank() })
		if !f.ready(s) {
			continue
		}
		parts := s.pieces()
		if s.blank() && (f.flushing || len(f.backlog.files) > 0) {
			parts, owing = []span{{}}, true // shows that the file was there, and empty
		}
		for _, part := range parts {
			owing = owing || s.owes(part)
			if slices.Contains(s.busy, part.From) || !f.due(s, part) {
				continue
			}
			if p := (piece{stream: s, part: part, written: s.writtenAt(part.To)}); f.live(s) && part.To == s.Source.Content.To {
				f.tails = append(f.tails, p)
			} else {
				f.queue = append(f.queue, p)
			}
		}
	}
	slices.SortStableFunc(f.queue, func(a, b piece) int { return cmp.Compare(b.written, a.written) })

	switch {
	case f.admitted && f.backlog.dropped > 0 && len(f.backlog.files) < maxBacklog/4:
		f.startScan(ctx)
	case !f.flushing:
	case !f.owedKnown || slices.ContainsFunc(f.streams, func(s *stream) bool { return s.moved }):
		f.startScan(ctx)
	case owing:
	case f.scan != nil && f.rescans > 0:
	case f.rescans < tries && f.skippedAMovedFile():
		f.rescans++
		f.startScan(ctx)
	default:
		f.flush.finish()
		f.flush, f.flushing = nil, false
	}
}

// ready reports whether a stream is worth a try now.
func (f *fileShipper) ready(s *stream) bool {
	switch {
	case s.moved:
		return false
	case s.failures == 0:
		return true
	case !f.flushing:
		return time.Now().After(s.retry)
	}
	return f.shipper.worthRetrying(s.err, s.failures)
}

// worthRetrying reports whether a flush should try again after failures in a row.
func (s *Shipper) worthRetrying(err error, failures int) bool {
	if _, local := errors.AsType[readError](err); local {
		return failures < tries
	}
	return !s.opts.Permanent(err)
}

// due holds back the last few lines of a log that was sent not long ago. During a flush
// it also holds back the bulk of what was written since, or a busy log could keep the
// flush from ever ending.
func (f *fileShipper) due(s *stream, part span) bool {
	_, pinned := s.pinned[part.From]
	switch content := s.Source.Content; {
	case pinned, s.Ended != "", s.blank(), s.owes(part), f.flushing && !f.owedKnown:
		return true
	case part.To != content.To:
		return !f.flushing
	case time.Since(s.tailSent) >= f.shipper.lag():
		return true
	default:
		return !f.flushing && (part.size() >= worthSending || !s.Source.keeps(span{content.To - 1, content.To}))
	}
}
