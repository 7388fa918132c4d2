package logship

import (
	"bytes"
	"context"
	"io"
	"runtime"
	"time"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/sync/semaphore"
)

const (
	// gzipLevel is as fast as 1 and packs better; 3 takes a fifth more CPU. See
	// BenchmarkCompress.
	gzipLevel = 2
	// maxPackers already compress over 2 GB/s, and each holds up to 5 MiB.
	maxPackers = 6
	// maxInFlight bounds the compressed bytes that wait for the store's answer.
	maxInFlight = 16 << 20
	// earlyGrace is how long an upload from before the turn may go on in it. One
	// that hangs would otherwise hold back its log's last lines.
	earlyGrace = time.Second
	// tries is how often a log that cannot be read is tried in the flush.
	tries = 3
)

// An uploader compresses pieces and stores them, within bounds on CPU and memory.
//
// It spares the jobs by using few cores, not by a low priority: a thread that is
// starved would hold up the garbage collector, and with it the whole daemon.
type uploader struct {
	opts     Options
	packers  chan *packer
	reserved int // packers held back until hurry
	memory   *semaphore.Weighted

	early    context.Context
	endEarly context.CancelFunc
}

// newUploader returns an uploader that uses a quarter of the cores, or one.
func newUploader(opts Options) *uploader {
	cores := runtime.GOMAXPROCS(0)
	all := min(cores, maxPackers)
	u := &uploader{
		opts: opts, memory: semaphore.NewWeighted(maxInFlight),
		packers: make(chan *packer, all), reserved: all - min(max(cores/4, 1), all),
	}
	u.early, u.endEarly = context.WithCancel(context.Background())
	for range all - u.reserved {
		u.packers <- new(packer)
	}
	return u
}

// hurry lets the uploader use every core. It is called once, at the turn.
func (u *uploader) hurry() {
	time.AfterFunc(earlyGrace, u.endEarly)
	for range u.reserved {
		u.packers <- new(packer)
	}
}

// upload stores what fill writes as one piece of a log. An error of fill's is
// returned as a readError.
func (u *uploader) upload(ctx context.Context, logPath Path, piece string, fill func(io.Writer, []byte) error) error {
	body, err := u.pack(ctx, fill)
	if err != nil {
		return err
	}
	defer u.memory.Release(weight(body))
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if !closed(u.opts.Turn) {
		defer context.AfterFunc(u.early, cancel)()
	}
	return u.opts.Put(ctx, logPath, piece, body)
}

func (u *uploader) pack(ctx context.Context, fill func(io.Writer, []byte) error) ([]byte, error) {
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case p := <-u.packers:
		defer func() { u.packers <- p }()
		if err := p.compress(gzipLevel, fill); err != nil {
			return nil, readError{err}
		}
		if err := u.memory.Acquire(ctx, weight(p.out.Bytes())); err != nil {
			return nil, err
		}
		return bytes.Clone(p.out.Bytes()), nil
	}
}

// mayHaveTimedOut reports whether a Put took so long that an abandoned try may
// still arrive.
func mayHaveTimedOut(began time.Time) bool { return time.Since(began) >= 5*time.Second }

func weight(body []byte) int64 { return min(int64(len(body)), maxInFlight) }

// A readError is a fault of the log and not of the store.
type readError struct{ error }

func (e readError) Unwrap() error { return e.error }

// A packer is the memory that compressing needs, kept from piece to piece.
type packer struct {
	zip     *gzip.Writer
	scratch []byte
	out     bytes.Buffer
}

// compress leaves in p.out the gzip of what fill writes. Fill is lent a buffer
// to read into.
func (p *packer) compress(level int, fill func(io.Writer, []byte) error) (err error) {
	if p.zip == nil {
		if p.zip, err = gzip.NewWriterLevel(nil, level); err != nil {
			return err
		}
		p.scratch = make([]byte, 128<<10)
	}
	p.out.Reset()
	p.zip.Reset(&p.out)
	if err := fill(p.zip, p.scratch); err != nil {
		return err
	}
	return p.zip.Close()
}
