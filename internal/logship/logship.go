// Package logship follows log files and journals, and sends them to a store in
// pieces.
//
// Every piece is a whole gzip file, and a log's pieces sort in the order of their
// content. Nothing is ever read back from the store: shipping stays right across a
// restart because the same bytes get the same name (see stream and feed).
package logship

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/internal/newest"
)

const (
	// windDown is how long shipping gets to stop. Only a file system that hangs needs more.
	windDown = time.Second
	// New lines wait a tenth of the time since shipping began, within these limits, so
	// that a drain of two days costs few requests.
	minLag, maxLag = 5 * time.Second, 5 * time.Minute
)

// Options say what to ship, and where to.
type Options struct {
	Paths, Exclude []string // as logdir.Find takes them
	Units          []string
	Journalctl     Journalctl
	Since          time.Time // journals are read forwards and backwards from here
	Dir            string    // for the progress that a second run takes up
	Log            *zap.Logger

	// Piece returns the function that stores a log's piece under this name.
	Piece func(log Path, name string) PutFunc
	// Permanent picks the errors of a PutFunc after which another try is pointless.
	Permanent func(error) bool
	// Recover is deferred first in every goroutine that reads or stores. After a panic
	// it should have the caller stop the Shipper.
	Recover func()
}

// A PutFunc makes one attempt to store a body. After an error it may have been stored
// all the same.
type PutFunc func(ctx context.Context, body io.ReadSeeker) error

// A Shipper keeps up with the logs until it is stopped. Flush and Stop must be called
// from one goroutine.
type Shipper struct {
	opts     Options
	uploader *uploader
	started  time.Time
	stop     context.CancelFunc
	stopped  chan struct{}

	files     *fileShipper
	feeds     []*feed
	followers []chan *flush // the files' and each feed's; each holds the newest flush
	newest    atomic.Pointer[flush]
	progress  atomic.Int64
	keepClose atomic.Bool
}

// A flush asks for all that the logs hold now.
type flush struct {
	began   time.Time
	synced  sync.Once    // journald has been asked to write out its lines
	waiting atomic.Int32 // the followers that have not finished it
	done    chan struct{}
}

func (f *flush) finish() {
	if f.waiting.Add(-1) == 0 {
		close(f.done)
	}
}

// Start begins to ship, until ctx ends or Stop is called.
func Start(ctx context.Context, opts Options) *Shipper {
	s := &Shipper{opts: opts, uploader: newUploader(opts), started: time.Now(), stopped: make(chan struct{})}
	ctx, s.stop = context.WithCancel(ctx)
	var running sync.WaitGroup
	follow := func(work func(context.Context, <-chan *flush)) {
		flushes := make(chan *flush, 1)
		s.followers = append(s.followers, flushes)
		running.Go(func() {
			defer opts.Recover()
			work(ctx, flushes)
		})
	}
	s.files = newFileShipper(s)
	follow(s.files.follow)
	journals := newJournalShipper(s)
	for _, f := range s.feeds {
		follow(func(ctx context.Context, flushes <-chan *flush) { journals.follow(ctx, f, flushes) })
	}
	go func() {
		defer close(s.stopped)
		running.Wait()
		journals.close()
	}()
	return s
}

// Flush sends all that the logs hold now. The channel is closed when that has arrived
// or cannot, unless Flush is called again first. From the first call on, shipping uses
// every core.
func (s *Shipper) Flush() <-chan struct{} {
	s.uploader.hurry()
	f := &flush{began: time.Now(), done: make(chan struct{})}
	f.waiting.Store(int32(len(s.followers)))
	s.newest.Store(f)
	for _, flushes := range s.followers {
		newest.Put(flushes, f)
	}
	return f.done
}

// Progress counts the pieces that flushes waited for and that have arrived.
func (s *Shipper) Progress() int64 { return s.progress.Load() }

// KeepClose has new lines wait as briefly as at the start, however long ago that was.
func (s *Shipper) KeepClose(on bool) { s.keepClose.Store(on) }

// lag is how long a few new lines may wait.
func (s *Shipper) lag() time.Duration {
	if s.keepClose.Load() {
		return minLag
	}
	return min(max(time.Since(s.started)/10, minLag), maxLag)
}

// Send stores a body that is no piece, at once and until it has arrived, fails for
// good or ctx ends. It works after Stop too.
func (s *Shipper) Send(ctx context.Context, body []byte, put PutFunc) error {
	booked := s.uploader.link.book(int64(len(body)), true)
	defer booked.resize(0)
	_, err := s.uploader.send(ctx, booked, body, 0, put)
	return err
}

// Outcome says how far shipping has come with what the last flush asked for.
func (s *Shipper) Outcome() Outcome { return s.outcome(notYet, time.After(windDown)) }

// Stop ends the shipping, and says what became of what the last flush asked for.
func (s *Shipper) Stop() Outcome {
	s.stop()
	select {
	case <-s.stopped:
	case <-time.After(windDown):
	}
	return s.outcome(outOfTime, time.After(windDown/10))
}

// outcome gives the reason pending for what is merely unsent.
func (s *Shipper) outcome(pending string, giveUp <-chan time.Time) Outcome {
	var o Outcome
	if !s.files.inspect(func() { o = s.files.outcome(pending) }, giveUp) {
		for _, name := range s.opts.Paths {
			o.NotShipped = append(o.NotShipped, Remark{Path: Path(name), Reason: "reading hangs; what was shipped is unknown"})
		}
	}
	s.addJournals(&o, pending)
	o.shorten()
	return o
}
