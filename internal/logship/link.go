package logship

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// The window is the compressed bytes that may be on their way at once.
	minWindow, firstWindow, maxWindow = 64 << 10, 1 << 20, 16 << 20
	// queueTime is how long the link should take over a full window. A log's last line
	// waits about that long, and that much is wasted when time runs out.
	queueTime = time.Second
	// piecesInWindow keeps several connections busy, as one alone rarely fills a link.
	piecesInWindow = 8
	// requestSize is about what an upload's headers take.
	requestSize = 2 << 10
	// stallTime is how long an upload may stand still, beyond what its size explains.
	stallTime = 5 * time.Second
	// firstRate, in bytes a second, is assumed until an upload has shown the real one.
	firstRate = 32 << 10
)

var errStalled = errors.New("no answer in time")

// A link sizes the uploads by how long they take. The window grows while they arrive
// within queueTime, and shrinks while they do not.
type link struct {
	mu           sync.Mutex
	window       int64
	load, urgent int64         // bytes booked, and how many of those are live logs' last lines
	latency      time.Duration // of the quickest upload on an almost idle link, or zero
	measured     bool
}

// hasRoom reports whether another upload may start. Urgent ones have a window of their own.
func (l *link) hasRoom(urgent bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.load < l.window || urgent && l.urgent < l.window
}

// keepsUp reports whether the link carries even the largest window in time.
func (l *link) keepsUp() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.window == maxWindow
}

// pieceSize returns how many bytes of a log that shrinks to this ratio suit one upload.
func (l *link) pieceSize(ratio float64) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return int64(min(max(float64(l.window/piecesInWindow)/ratio, minPiece), pieceSize))
}

// A booking is one upload's share of the window.
type booking struct {
	link   *link
	urgent bool
	size   int64
}

func (l *link) book(size int64, urgent bool) *booking {
	b := &booking{link: l, urgent: urgent}
	b.resize(size + requestSize)
	return b
}

func (b *booking) resize(size int64) {
	b.link.mu.Lock()
	defer b.link.mu.Unlock()
	if b.link.load += size - b.size; b.urgent {
		b.link.urgent += size - b.size
	}
	b.size = size
}

// carry makes one attempt at an upload. It gives up only when the body has stood still
// for patience, and for as long as the network's buffers could take to empty.
func (b *booking) carry(ctx context.Context, body []byte, patience func() time.Duration, put PutFunc) error {
	b.resize(int64(len(body)) + requestSize)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	reader := &watchedReader{body: bytes.NewReader(body), began: time.Now()}
	load, _ := b.link.state()
	go func() {
		for tick := time.Tick(time.Second); ; {
			select {
			case <-ctx.Done():
				return
			case <-tick:
				if _, needs := b.link.state(); reader.idle() >= patience()+needs.Truncate(time.Second) {
					cancel(errStalled)
				}
			}
		}
	}()
	err := put(ctx, reader)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err == nil || errors.Is(err, errStalled) {
		b.link.learn(b.size, load, time.Since(reader.began), err == nil)
	}
	return err
}

// state returns the bytes booked, and a generous guess at how long they will take.
func (l *link) state() (load int64, needs time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.measured {
		return l.load, time.Duration(l.load) * time.Second / firstRate
	}
	return l.load, 4 * queueTime * time.Duration(l.load) / time.Duration(l.window)
}

// learn changes the window by one upload's share, so that after a full round of them
// it holds what the link carries in the target time.
func (l *link) learn(size, loadBefore int64, took time.Duration, arrived bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	took = max(took, time.Millisecond)
	load := max(l.load, loadBefore)
	if arrived && load <= 2*minWindow && (l.latency == 0 || took < l.latency) {
		l.latency = took
	}
	l.measured = l.measured || arrived
	// A store that is slow to answer is no reason to send less.
	speed := float64(queueTime+2*l.latency) / float64(took)
	change := int64(float64(size) * min(speed-1, 4))
	switch {
	case speed < 1:
		l.window = max(min(l.window, load)+change, minWindow)
	case arrived && load >= l.window/2: // an idle link shows nothing of its limit
		l.window = min(l.window+change, maxWindow)
	}
}

// A watchedReader knows when it was last read.
type watchedReader struct {
	body  *bytes.Reader
	began time.Time
	read  atomic.Int64 // the time since began
}

func (r *watchedReader) Read(p []byte) (int, error) {
	r.read.Store(int64(time.Since(r.began)))
	return r.body.Read(p)
}

// WriteTo spares the checksums a copy of the body. The HTTP transport does not use it,
// as it reads through a limit.
func (r *watchedReader) WriteTo(w io.Writer) (int64, error) { return r.body.WriteTo(w) }

func (r *watchedReader) Seek(offset int64, whence int) (int64, error) {
	return r.body.Seek(offset, whence)
}

func (r *watchedReader) idle() time.Duration {
	return time.Since(r.began) - time.Duration(r.read.Load())
}
