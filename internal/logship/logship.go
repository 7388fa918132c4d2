// Package logship follows log files and journals, and sends them to a store in
// pieces.
//
// Every piece is a whole gzip file, and a log's pieces sort in the order of their
// content. Nothing is ever read back from the store: shipping stays right across a
// restart because the same bytes get the same name (see stream and feed).
package logship

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/internal/when"
)

// windDown is how long shipping gets to stop. Only a file system that hangs needs more.
const windDown = time.Second

// Options say what to ship, and where to.
type Options struct {
	Paths, Exclude []string // as logdir.Find takes them
	Units          []string
	Journalctl     Journalctl
	Since          time.Time // journals are read forwards and backwards from here
	Dir            string    // for the progress that a second run takes up
	Log            *zap.Logger
	Turn           <-chan struct{}

	// Put stores a piece. After an error it may have been stored all the same.
	Put func(ctx context.Context, log Path, piece string, body []byte) error
	// Permanent picks the errors of Put after which another try is pointless.
	Permanent func(error) bool
}

// Ship keeps up with the logs until Turn is closed, sends what they hold at that
// moment, and returns.
func Ship(ctx context.Context, opts Options) Outcome {
	u := newUploader(opts)
	files, journals := make(chan Outcome, 1), make(chan Outcome, 1)
	go func() { files <- shipFiles(ctx, opts, u) }()
	go func() { journals <- shipJournals(ctx, opts, u) }()
	select {
	case <-opts.Turn:
		u.hurry()
	case <-ctx.Done():
	}

	patience, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	defer context.AfterFunc(ctx, func() {
		when.Sleep(patience, windDown)
		giveUp()
	})()
	logs := Outcome{NotShipped: []Remark{}, Refused: []Remark{}, Notes: []Remark{}}
	collect := func(result chan Outcome, names []string) {
		select {
		case o := <-result:
			logs.add(o)
		case <-patience.Done():
			if len(result) > 0 {
				logs.add(<-result)
				return
			}
			for _, name := range names {
				logs.NotShipped = append(logs.NotShipped, Remark{Path: Path(name), Reason: "reading hangs; what was shipped is unknown"})
			}
		}
	}
	collect(files, opts.Paths)
	collect(journals, opts.Units)
	return logs
}
