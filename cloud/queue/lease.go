package queue

import (
	"context"
	"errors"
	"time"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/internal/when"
)

// LeaseTime is how long a message is hidden at a time. What is left of it at a
// renewal outlasts a restart of the daemon, yet a dead host's messages soon come back.
const LeaseTime = time.Minute

const renewEvery = LeaseTime / 3

var (
	// ErrTwelveHours says that a message can be hidden no longer.
	ErrTwelveHours = errors.New("SQS hides a message for 12 hours at most, and will deliver this one again within a minute")
	// ErrLapsed says that a message was not returned because its lease had run out.
	ErrLapsed = errors.New("it could not be kept hidden all along, so another consumer may have it by now")
)

// A Lease keeps one message hidden in the background. It ends at Stop or Return, when
// its context ends, or when the message is gone or its 12 hours are used up.
type Lease struct {
	queue  *Queue
	handle string
	failed func(error)
	stop   context.CancelFunc
	done   chan struct{}

	// These belong to the lease's goroutine until done is closed.
	hiddenUntil time.Time // zero until we have hidden the message ourselves
	hadGap      bool      // a renewal came too late
}

// Keep hides a message now, and keeps it hidden. It calls failed for the first of
// each run of failures, and keeps trying.
func (q *Queue) Keep(ctx context.Context, receiptHandle string, failed func(error)) *Lease {
	l := &Lease{queue: q, handle: receiptHandle, failed: failed}
	return l.start(ctx, 0)
}

// KeepReceived is Keep for a message that was just received with a visibility
// timeout of LeaseTime. For a short job it makes no call at all.
func (q *Queue) KeepReceived(ctx context.Context, receiptHandle string, failed func(error)) *Lease {
	l := &Lease{queue: q, handle: receiptHandle, failed: failed, hiddenUntil: wallClock().Add(LeaseTime)}
	return l.start(ctx, renewEvery)
}

func (l *Lease) start(ctx context.Context, wait time.Duration) *Lease {
	ctx, l.stop = context.WithCancel(ctx)
	l.done = make(chan struct{})
	go func() {
		defer close(l.done)
		for when.Sleep(ctx, wait) && l.renew(ctx) {
			wait = renewEvery
		}
	}()
	return l
}

// Stop ends the renewals. Unless it is deleted, the message comes back within LeaseTime.
func (l *Lease) Stop() { l.stop() }

// Wait returns when the lease has ended and none of its calls is under way.
func (l *Lease) Wait() { <-l.done }

// Return makes the message visible again after delay, trying until ctx ends or the
// lease runs out. A message that is gone is no error.
//
// Once the lease has lapsed, Return does nothing and fails with ErrLapsed. SQS may
// honour a stale receipt handle, and so take the message from its next receiver.
func (l *Lease) Return(ctx context.Context, delay time.Duration) error {
	l.Stop()
	l.Wait() // a late renewal would hide the message again
	if l.lapsed() {
		return ErrLapsed
	}
	if !l.hiddenUntil.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, l.hiddenUntil)
		defer cancel()
	}
	err := l.queue.changes.retry(ctx, entry{l.handle, delay})
	if gone(err) || malformed(err) {
		return nil
	}
	return redact(err, l.handle)
}

// renew tries until the message is hidden again, and reports false if the lease is over.
func (l *Lease) renew(ctx context.Context) bool {
	final := func(err error) bool { return gone(err) || malformed(err) || beyondLimit(err) }
	reported := false
	err := when.Retry{Wait: cloud.Backoff.Wait, Final: final}.Do(ctx, func(ctx context.Context) error {
		err := l.hide(ctx, LeaseTime)
		if err != nil && !final(err) && !reported {
			reported = true
			l.failed(redact(err, l.handle))
		}
		return err
	})
	switch {
	case malformed(err): // the message is not being hidden, and will run twice
		l.failed(redact(err, l.handle))
	case beyondLimit(err):
		l.takeWhatIsLeft(ctx)
		l.failed(ErrTwelveHours)
	}
	return err == nil
}

// takeWhatIsLeft searches for the longest time that SQS still grants. It refuses
// too long a one without saying what is left, and we may not have seen the receive.
func (l *Lease) takeWhatIsLeft(ctx context.Context) {
	granted := max(time.Until(l.hiddenUntil), 0)
	for refused := LeaseTime; refused-granted > time.Second && ctx.Err() == nil; {
		if try := (granted + refused) / 2; l.hide(ctx, try) == nil {
			granted = try
		} else {
			refused = try
		}
	}
}

// hide makes one attempt, and waits for its answer even if ctx ends.
func (l *Lease) hide(ctx context.Context, d time.Duration) error {
	asked := wallClock()
	err := l.queue.changes.submit(context.WithoutCancel(ctx), entry{l.handle, d})
	if err == nil {
		l.hadGap, l.hiddenUntil = l.lapsed(), asked.Add(d.Truncate(time.Second))
	}
	return err
}

// lapsed reports whether the message may have been visible at some time.
func (l *Lease) lapsed() bool {
	return l.hadGap || (!l.hiddenUntil.IsZero() && !wallClock().Before(l.hiddenUntil))
}

// wallClock returns a time that, unlike Go's monotonic one, counts a hibernation.
func wallClock() time.Time { return time.Now().Round(0) }
