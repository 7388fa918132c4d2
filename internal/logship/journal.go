package logship

import (
	"context"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/internal/proc"
)

const (
	ownUnit = "lastcall.service"
	// journalPoll is how often journalctl is asked for new entries.
	journalPoll = 5 * time.Second
	// lastPiece numbers the newest piece of a backlog. Older ones count down.
	lastPiece = 999_999_999
	// backlogUploads at once leave most of a slow link to the newest lines.
	backlogUploads = 2
)

// A feed is half of a unit's journal. The backlog is read backwards from the
// drain's start and the rest forwards, so the newest entries go first, and a
// second run cuts the same pieces even without a ledger.
type feed struct {
	feedState
	tail    int    // the size of the unsealed last piece in the store
	pinned  *batch // failed, and may yet arrive, so it is sent again as it is
	shipped time.Time
	flushed *flush // the last one that it met in full
	err     error
	// seen is a copy of the feed, for other goroutines.
	seen *atomic.Pointer[feed]
}

// feedState is a line of the ledger: where the sealed pieces end.
type feedState struct {
	Unit    string
	Backlog bool
	Pieces  int
	Bytes   int64
	Cursor  string
	Reached time.Time // the time of the entry at Cursor
	Boot    string    `json:",omitempty"`
	Done    bool      `json:",omitempty"` // the backlog has been read to its start
	// Unsealed lines say where the last piece ended, and count only in a later boot. The
	// journal may then have lost those entries, and others must not take their name.
	Unsealed bool `json:",omitempty"`
}

func (f *feed) path() Path { return Path("journal/" + f.Unit) }

func (f *feed) publish() { f.seen.Store(new(*f)) }

type journalShipper struct {
	*Shipper
	ledger   *ledger[feedState]
	boot     string
	reading  chan struct{} // until the first flush, one journalctl runs at a time
	backlogs chan struct{}
}

// divide is the time between the backlogs and the rest.
func (s *Shipper) divide() time.Time { return time.Unix(max(s.opts.Since.Unix(), 1), 0) }

// units returns the configured units and, with them, the daemon's own.
func (opts Options) units() []string {
	if len(opts.Units) == 0 {
		return nil
	}
	units := append(slices.Clone(opts.Units), ownUnit)
	for i, unit := range units {
		if unit == "lastcall" {
			units[i] = ownUnit
		}
	}
	slices.Sort(units)
	return slices.Compact(units)
}

// newJournalShipper gives the Shipper its feeds.
func newJournalShipper(s *Shipper) *journalShipper {
	j := &journalShipper{
		Shipper: s, boot: strings.ReplaceAll(proc.Host{}.BootID(), "-", ""),
		reading: make(chan struct{}, 1), backlogs: make(chan struct{}, backlogUploads),
	}
	for _, unit := range s.opts.units() {
		for _, backlog := range []bool{false, true} {
			s.feeds = append(s.feeds, &feed{feedState: feedState{Unit: unit, Backlog: backlog}, seen: new(atomic.Pointer[feed])})
		}
	}
	if s.feeds == nil {
		return j
	}
	j.ledger = openLedger(s.opts.Dir, "journals", s.opts.Log, func(state feedState) {
		for _, f := range s.feeds {
			if f.Unit == state.Unit && f.Backlog == state.Backlog && (!state.Unsealed || state.Boot != j.boot) {
				f.feedState = state
			}
		}
	})
	for _, f := range s.feeds {
		if f.Unsealed = false; f.Boot == "" || !f.Backlog && f.Boot != j.boot {
			f.Boot = j.boot
			j.ledger.write(f.feedState)
		}
		f.publish()
	}
	return j
}

func (j *journalShipper) close() {
	if j.ledger != nil {
		j.ledger.close()
	}
}

// follow ships a feed until ctx ends.
func (j *journalShipper) follow(ctx context.Context, f *feed, flushes <-chan *flush) {
	var flush *flush // the one under way
	for wait, failures := time.Duration(0), 0; ; f.publish() {
		select {
		case <-ctx.Done():
			return
		case flush = <-flushes:
			flush.synced.Do(func() { j.opts.Journalctl.sync(ctx) })
			failures = 0
		case <-time.After(wait):
		}
		more, err := j.advance(ctx, f, flush != nil)
		over := false
		switch {
		case err == nil:
			f.err, failures, wait = nil, 0, journalPoll
			// A unit that never stops writing must not keep the flush going.
			if over = flush != nil && (!more || !f.Backlog && f.Reached.After(flush.began)); over {
				f.flushed = flush
			}
		case ctx.Err() != nil:
			return
		default:
			if f.err == nil {
				j.opts.Log.Warn("cannot ship a log", zap.Stringer("path", f.path()), zap.Error(err))
			}
			f.err, failures = err, failures+1
			wait, over = earlyBackoff.Wait(failures, rand.Float64()), flush != nil && !j.worthRetrying(err, failures)
		}
		if over {
			f.publish()
			flush.finish()
			flush = nil
		}
		if more || flush != nil {
			wait = 0
		}
	}
}

// advance ships a feed's next piece, and reports whether more is waiting.
func (j *journalShipper) advance(ctx context.Context, f *feed, flushing bool) (more bool, err error) {
	if f.Done {
		return false, nil
	}
	repeated := f.pinned != nil
	if !repeated {
		b, err := j.read(ctx, f)
		if err != nil {
			return false, readError{err}
		}
		if f.Backlog && len(b.text) == 0 {
			f.Done = true
			j.ledger.write(f.feedState)
		}
		due := flushing || f.Backlog || len(b.text) >= minPiece || time.Since(f.shipped) >= j.lag()
		if len(b.text) <= f.tail || !due {
			return false, nil
		}
		f.pinned = &b
	}
	b := f.pinned
	sent, err := j.upload(ctx, f, b.text)
	if err != nil {
		return false, err
	}
	if f.pinned, f.tail, f.shipped = nil, len(b.text), time.Now(); flushing {
		j.progress.Add(1)
	}
	next := f.feedState
	next.Pieces, next.Bytes, next.Cursor, next.Reached = f.Pieces+1, f.Bytes+int64(len(b.text)), b.cursor, b.reached
	next.Done = f.Backlog && !b.full
	next.Unsealed = !next.Done && len(b.text) < minPiece && !repeated && !sent.repeated
	// Any run would cut a full piece or a backlog here. Another cut needs the ledger.
	if recorded := j.ledger.write(next); !next.Unsealed && (recorded || b.full || next.Done) {
		f.feedState, f.tail = next, 0
	}
	return b.full || repeated, nil
}

func (j *journalShipper) upload(ctx context.Context, f *feed, text []byte) (receipt, error) {
	if f.Backlog {
		j.backlogs <- struct{}{} // those ahead return when ctx ends
		defer func() { <-j.backlogs }()
	}
	booked := j.uploader.link.book(int64(usualRatio*float64(len(text))), !f.Backlog)
	return j.uploader.upload(ctx, booked, j.opts.Piece(f.path(), f.pieceName()), func(w io.Writer, _ []byte) error {
		_, err := w.Write(text)
		return err
	})
}

func (j *journalShipper) read(ctx context.Context, f *feed) (batch, error) {
	select {
	case j.reading <- struct{}{}:
		defer func() { <-j.reading }()
	case <-j.uploader.hurried:
	case <-ctx.Done():
	}
	boot := f.Boot
	if boot == j.boot {
		boot = ""
	}
	return j.opts.Journalctl.read(ctx, f.feedState, j.divide(), boot)
}
