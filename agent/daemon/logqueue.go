package daemon

import (
	"bytes"
	"io"
	"sync"
	"time"
)

const (
	// lineWait is how long the writer of a line waits for the log's reader.
	lineWait = 50 * time.Millisecond
	// lastLinesWait is the same for a daemon that is stopping.
	lastLinesWait = time.Second
	// maxBacklog is how many bytes may wait for a reader that has stalled.
	maxBacklog = 1 << 20
)

// A logQueue passes lines to the log's reader. A reader that stalls, as journald does
// on a busy disk, holds up no drain: lines wait for it, and past the backlog are dropped.
// While it keeps up, Write waits for it, so that a crash loses no line.
type logQueue struct {
	to io.Writer

	mu      sync.Mutex
	lines   [][]byte
	backlog int
	empty   chan struct{} // closed once the lines are out; nil while none are on their way
}

func (q *logQueue) Write(line []byte) (int, error) {
	q.mu.Lock()
	if q.backlog < maxBacklog {
		q.lines, q.backlog = append(q.lines, bytes.Clone(line)), q.backlog+len(line)
	}
	behind := q.empty != nil
	if !behind {
		q.empty = make(chan struct{})
		go q.pass()
	}
	q.mu.Unlock()
	if !behind {
		q.wait(lineWait)
	}
	return len(line), nil
}

func (q *logQueue) pass() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.lines) > 0 {
		line := q.lines[0]
		q.mu.Unlock()
		_, _ = q.to.Write(line) // there is nowhere to say so
		q.mu.Lock()
		q.lines, q.backlog = q.lines[1:], q.backlog-len(line)
	}
	close(q.empty)
	q.lines, q.empty = nil, nil
}

func (q *logQueue) wait(limit time.Duration) {
	q.mu.Lock()
	empty := q.empty
	q.mu.Unlock()
	if empty != nil {
		select {
		case <-empty:
		case <-time.After(limit):
		}
	}
}

// Sync implements zapcore.WriteSyncer.
func (q *logQueue) Sync() error {
	q.wait(lastLinesWait)
	return nil
}
