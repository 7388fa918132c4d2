package logship

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
)

const (
	ownUnit = "lastcall.service"
	// journalPoll is how often journalctl is asked for new entries.
	journalPoll = 5 * time.Second
	// lastPiece numbers the newest piece of a backlog. Older ones count down.
	lastPiece = 999_999_999
)

// A feed is half of a unit's journal. The backlog is read backwards from the
// drain's start and the rest forwards, so the newest entries go first, and a
// second run cuts the same pieces even without a ledger.
type feed struct {
	feedState
	tail    int    // the size of the unsealed last piece in S3
	pinned  *batch // failed, and may yet arrive, so it is sent again as it is
	shipped time.Time
	done    bool
	err     error
}

// feedState is a line of the ledger: where the sealed pieces end.
type feedState struct {
	Unit    string
	Backlog bool
	Pieces  int
	Bytes   int64
	Cursor  string
	Reached time.Time // the time of the entry at Cursor
}

func (f *feed) path() Path { return Path("journal/" + f.Unit) }

func (f *feed) pieceName() string {
	if f.Backlog {
		return fmt.Sprintf("0-%09d.gz", lastPiece-f.Pieces)
	}
	return fmt.Sprintf("1-%09d.gz", f.Pieces)
}

type journalShipper struct {
	opts     Options
	uploader *uploader
	ledger   *ledger[feedState]
	divide   time.Time // between backlog and the rest
	started  time.Time
	reading  chan struct{} // before the turn, one journalctl runs at a time
	synced   sync.Once
}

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

func shipJournals(ctx context.Context, opts Options, u *uploader) (o Outcome) {
	var feeds []*feed
	for _, unit := range opts.units() {
		feeds = append(feeds, &feed{feedState: feedState{Unit: unit}}, &feed{feedState: feedState{Unit: unit, Backlog: true}})
	}
	if feeds == nil {
		return o
	}
	j := &journalShipper{
		opts: opts, uploader: u, reading: make(chan struct{}, 1),
		divide: time.Unix(max(opts.Since.Unix(), 1), 0), started: time.Now(),
	}
	j.ledger = openLedger(opts.Dir, "journals", opts.Log, func(state feedState) {
		for _, f := range feeds {
			if f.Unit == state.Unit && f.Backlog == state.Backlog {
				f.feedState = state
			}
		}
	})
	defer j.ledger.close()

	var wg sync.WaitGroup
	for _, f := range feeds {
		wg.Go(func() { j.follow(ctx, f) })
	}
	wg.Wait()
	for halves := range slices.Chunk(feeds, 2) {
		var size int64
		for _, f := range halves {
			size += f.Bytes + int64(f.tail)
			if !f.done {
				o.NotShipped = append(o.NotShipped, j.remark(f))
			}
		}
		if o.Bytes += size; size > 0 {
			o.Journals++
		} else if halves[0].done && halves[1].done {
			o.Notes = append(o.Notes, Remark{Path: halves[0].path(), Reason: "has no entries"})
		}
	}
	return o
}

// follow ships a feed until it is done, or cannot be.
func (j *journalShipper) follow(ctx context.Context, f *feed) {
	var flushBegan time.Time
	for failures := 0; ctx.Err() == nil; {
		if flushBegan.IsZero() && closed(j.opts.Turn) {
			j.synced.Do(func() { j.opts.Journalctl.sync(ctx) })
			flushBegan, failures = time.Now(), 0
		}
		flushing := !flushBegan.IsZero()
		more, err := j.advance(ctx, f, flushing)
		wait := journalPoll
		switch _, local := errors.AsType[readError](err); {
		case err == nil:
			f.err, failures = nil, 0
			// A unit that never stops writing must not keep the flush going.
			if f.done = !more && f.Backlog || flushing && (!more || !f.Backlog && f.Reached.After(flushBegan)); f.done {
				return
			}
		case ctx.Err() != nil:
			return
		default:
			if f.err == nil {
				j.opts.Log.Warn("cannot ship a log", zap.Stringer("path", f.path()), zap.Error(err))
			}
			f.err = err
			if failures++; flushing && (j.opts.Permanent(err) || local && failures >= tries) {
				return
			}
			wait = earlyBackoff.Wait(failures, rand.Float64())
		}
		if !more {
			select {
			case <-time.After(wait):
			case <-j.opts.Turn:
			case <-ctx.Done():
			}
		}
	}
}

// advance ships a feed's next piece, and reports whether more is waiting.
func (j *journalShipper) advance(ctx context.Context, f *feed, flushing bool) (more bool, err error) {
	repeated := f.pinned != nil
	if !repeated {
		b, err := j.read(ctx, f)
		if err != nil {
			return false, readError{err}
		}
		due := flushing || f.Backlog || len(b.text) >= minPiece || time.Since(f.shipped) >= lag(j.started)
		if len(b.text) <= f.tail || !due {
			return false, nil
		}
		f.pinned = &b
	}
	b, began := f.pinned, time.Now()
	err = j.uploader.upload(ctx, f.path(), f.pieceName(), func(w io.Writer, _ []byte) error {
		_, err := w.Write(b.text)
		return err
	})
	if err != nil {
		return false, err
	}
	f.pinned, f.tail, f.shipped = nil, len(b.text), time.Now()
	next := feedState{f.Unit, f.Backlog, f.Pieces + 1, f.Bytes + int64(len(b.text)), b.cursor, b.reached}
	// Any run would cut a full piece here. Another cut needs the ledger.
	if (len(b.text) >= minPiece || repeated || mayHaveTimedOut(began)) && (j.ledger.write(next) || b.full) {
		f.feedState, f.tail = next, 0
	}
	return b.full || repeated, nil
}

func (j *journalShipper) read(ctx context.Context, f *feed) (batch, error) {
	select {
	case j.reading <- struct{}{}:
		defer func() { <-j.reading }()
	case <-j.opts.Turn:
	case <-ctx.Done():
	}
	return j.opts.Journalctl.read(ctx, f.feedState, j.divide)
}

func (j *journalShipper) remark(f *feed) Remark {
	side, edge, why := "after", j.divide, outOfTime
	if f.Backlog {
		side = "before"
	}
	if f.Cursor != "" {
		edge = f.Reached
	}
	if f.err != nil {
		why = f.err.Error()
	}
	return Remark{Path: f.path(), Reason: fmt.Sprintf("entries %s %s may be missing: %s", side, edge.UTC().Format(entryTime), why)}
}
