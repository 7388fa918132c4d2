package logship

import (
	"bytes"
	"context"
	"errors"
	"io"
	"runtime"
	"time"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/sync/semaphore"

	"github.com/lastcalld/lastcall/internal/when"
)

const (
	// gzipLevel is as fast as 1 and packs better; 3 takes a fifth more CPU. See
	// BenchmarkCompress.
	gzipLevel = 2
	// maxPackers already compress over 2 GB/s, and each holds up to 5 MiB.
	maxPackers = 6
	// tries is how often one piece is sent before it makes way for others, and how often a
	// flush tries a log that cannot be read.
	tries = 3
)

var retryBackoff = when.Backoff{First: 100 * time.Millisecond, Limit: 2 * time.Second}

// An uploader compresses pieces and stores them, within bounds on CPU and memory.
//
// It spares the jobs by using few cores, not by a low priority: a thread that is
// starved would hold up the garbage collector, and with it the whole daemon.
type uploader struct {
	link      link
	permanent func(error) bool
	packers   chan *packer
	reserved  int // packers held back until hurry
	// memory holds when pieces turn out larger than the link was told to expect.
	memory  *semaphore.Weighted
	hurried chan struct{}
}

// newUploader returns an uploader that uses a quarter of the cores, or one.
func newUploader(opts Options) *uploader {
	cores := runtime.GOMAXPROCS(0)
	all := min(cores, maxPackers)
	u := &uploader{
		link: link{window: firstWindow}, permanent: opts.Permanent, memory: semaphore.NewWeighted(2 * maxWindow),
		packers: make(chan *packer, all), reserved: all - min(max(cores/4, 1), all), hurried: make(chan struct{}),
	}
	for range all - u.reserved {
		u.packers <- new(packer)
	}
	return u
}

// hurry lets the uploader use every core.
func (u *uploader) hurry() {
	if !u.inHurry() {
		close(u.hurried)
		for range u.reserved {
			u.packers <- new(packer)
		}
	}
}

func (u *uploader) inHurry() bool {
	select {
	case <-u.hurried:
		return true
	default:
		return false
	}
}

// A receipt describes an upload.
type receipt struct {
	size     int  // compressed
	repeated bool // a try that was given up may still arrive
}

// upload stores what fill writes as one piece, and ends the booking. An error of
// fill's is returned as a readError.
func (u *uploader) upload(ctx context.Context, booked *booking, put PutFunc, fill func(io.Writer, []byte) error) (receipt, error) {
	defer booked.resize(0)
	body, err := u.pack(ctx, fill)
	if err != nil {
		return receipt{}, err
	}
	defer u.memory.Release(weight(body))
	return u.send(ctx, booked, body, tries, put)
}

// send tries a body up to attempts times, or without limit for zero. After a stall the
// next try gets twice the patience, in case the store is only slow. A try from before
// the first flush loses that then, or it could hang through all of the flush.
func (u *uploader) send(ctx context.Context, booked *booking, body []byte, attempts int, put PutFunc) (receipt, error) {
	stalls, failed := 0, false
	err := when.Retry{Wait: retryBackoff.Wait, Attempts: attempts, Final: u.permanent}.Do(ctx, func(ctx context.Context) error {
		hurried, patience := u.inHurry(), stallTime<<min(stalls, 3)
		err := booked.carry(ctx, body, func() time.Duration {
			if u.inHurry() != hurried {
				return stallTime
			}
			return patience
		}, put)
		if failed = failed || err != nil; errors.Is(err, errStalled) {
			stalls++
		}
		return err
	})
	if errors.Is(err, errStalled) && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return receipt{len(body), failed}, err
}

func (u *uploader) pack(ctx context.Context, fill func(io.Writer, []byte) error) ([]byte, error) {
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case p := <-u.packers:
		defer func() { u.packers <- p }()
		if err := p.compress(gzipLevel, fill); err != nil {
			return nil, readError{err}
		}
		if err := u.memory.Acquire(ctx, weight(p.out.Bytes())); err != nil {
			return nil, context.Cause(ctx)
		}
		return bytes.Clone(p.out.Bytes()), nil
	}
}

func weight(body []byte) int64 { return min(int64(len(body)), maxWindow) }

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
