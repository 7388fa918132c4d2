package checkpoint

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lastcalld/lastcall/internal/when"
	"github.com/lastcalld/lastcall/internal/words"
)

// transfersAtOnce is for all of a store's jobs together, and holds its buffers to 96 MiB.
const transfersAtOnce = 12

// A part is a piece with its place in a file.
type part struct {
	file *entry
	*piece
	at int64
}

// buffers lends out room for one data object at a time.
type buffers struct {
	lent chan struct{}
	pool sync.Pool
}

func newBuffers() *buffers {
	return &buffers{lent: make(chan struct{}, transfersAtOnce), pool: sync.Pool{New: func() any { return new([pieceSize]byte) }}}
}

// A transferGroup runs transfers until the first of them fails.
type transferGroup struct {
	*buffers
	ctx   context.Context
	group *errgroup.Group
	cut   error // why a transfer was not started
}

func (b *buffers) newGroup(ctx context.Context) *transferGroup {
	group, ctx := errgroup.WithContext(ctx)
	return &transferGroup{buffers: b, ctx: ctx, group: group}
}

// start waits for a free buffer.
func (g *transferGroup) start(transfer func(ctx context.Context, buffer []byte) error) {
	if g.cut = context.Cause(g.ctx); g.cut != nil {
		return
	}
	select {
	case <-g.ctx.Done():
		g.cut = context.Cause(g.ctx)
	case g.lent <- struct{}{}:
		g.group.Go(func() error {
			defer func() { <-g.lent }()
			buffer := g.pool.Get().(*[pieceSize]byte)
			err := transfer(g.ctx, buffer[:])
			if err == nil { // net/http may still be reading the body of a request that failed
				g.pool.Put(buffer)
			}
			return err
		})
	}
}

// wait returns nil only if every transfer was started and worked.
func (g *transferGroup) wait() error {
	if err := g.group.Wait(); err != nil {
		return err
	}
	return g.cut
}

// inParallel calls do for each number below n. With many small files, their system calls are most of the work.
func inParallel(n int, do func(i int) error) error {
	const atOnce, share = 8, 128
	var group errgroup.Group
	group.SetLimit(atOnce)
	for first := 0; first < n; first += share {
		group.Go(func() (err error) {
			for i := first; i < min(first+share, n) && err == nil; i++ {
				err = do(i)
			}
			return err
		})
	}
	return group.Wait()
}

// A meter shows the progress of a transfer on the terminal, once that has taken a second.
type meter struct {
	done atomic.Int64
	stop func()
}

func (m *meter) add(bytes int64) { m.done.Add(bytes) }

func (s *Store) startMeter(verb string, total int64) *meter {
	m := &meter{stop: func() {}}
	if s.opts.Terminal == nil {
		return m
	}
	ctx, cancel := context.WithCancel(context.Background())
	var drawing sync.WaitGroup
	drawing.Go(func() {
		const clearLine = "\r\x1b[K"
		if !when.Sleep(ctx, time.Second) {
			return
		}
		defer fmt.Fprint(s.opts.Terminal, clearLine)
		for again := true; again; again = when.Sleep(ctx, 250*time.Millisecond) {
			fmt.Fprintf(s.opts.Terminal, "%slastcall: %s the checkpoint: %s of %s", clearLine, verb, words.Bytes(m.done.Load()), words.Bytes(total))
		}
	})
	m.stop = func() {
		cancel()
		drawing.Wait()
	}
	return m
}
