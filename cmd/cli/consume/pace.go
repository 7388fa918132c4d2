package consume

import (
	"context"
	"fmt"
	"sync"
	"time"
)

const (
	// maxPolls is enough for 20,000 messages a second from an SQS that is 10 ms away.
	maxPolls = 20
	// gatherTime is how long a few free slots wait for more, so that they share a receive.
	gatherTime = 20 * time.Millisecond
	// maxUnsettled limits the messages whose work is over and whose delete or return
	// is not, for when SQS answers receives and nothing else.
	maxUnsettled = 500

	// After failuresToSlow failures in a row the host may be broken. It then takes one
	// message each slowInterval, so that it cannot use up the tries of a whole queue.
	failuresToSlow = 5
	slowInterval   = time.Minute
)

// A load counts the messages that a consumer has, or may be about to get.
type load struct {
	asked   int // by polls whose messages have not been started yet
	working int // each in a slot
	inHand  int // working, or not yet deleted or given back
}

// A pace decides when to receive, and how many messages. One goroutine calls next
// and pollBegins, and any may call the rest.
type pace struct {
	slots, batch int
	changed      chan struct{}
	slowed       condition

	mu           sync.Mutex
	now          load
	pausedUntil  time.Time
	polls        int
	allowedPolls int // above one only while the queue has a backlog
	gatherUntil  time.Time
	failures     int       // in a row
	slowUntil    time.Time // counts only while slowed
}

func newPace(slots, batch int, log func(string)) *pace {
	return &pace{
		slots: slots, batch: batch, allowedPolls: 1, changed: make(chan struct{}, 1),
		slowed: condition{log: log, over: "a message has succeeded; back to full speed"},
	}
}

// next returns how many messages to ask for. If a poll is not due, it waits until
// that may have changed, and returns zero.
func (p *pace) next(ctx context.Context) int {
	n, at := p.due()
	var timeUp <-chan time.Time
	switch wait := time.Until(at); {
	case n == 0:
	case wait <= 0:
		return n
	default:
		timeUp = time.After(wait)
	}
	select {
	case <-p.changed:
	case <-timeUp:
	case <-ctx.Done():
	}
	return 0
}

// due returns the size of the next poll, and when it may begin.
func (p *pace) due() (n int, at time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	free := p.slots - p.now.asked - p.now.working
	switch {
	case free <= 0 || p.polls >= p.allowedPolls || p.now.inHand-p.now.working >= maxUnsettled:
		return 0, at
	case p.failures >= failuresToSlow && p.polls > 0:
		return 0, at
	case time.Now().Before(p.pausedUntil):
		return 1, p.pausedUntil
	case p.failures >= failuresToSlow:
		return 1, p.slowUntil
	case free >= p.batch || free*4 >= p.slots: // no more than a quarter of the slots ever wait
		return min(free, p.batch), at
	case p.gatherUntil.IsZero():
		p.gatherUntil = time.Now().Add(gatherTime)
	}
	return free, p.gatherUntil
}

// change updates the counts, and wakes next.
func (p *pace) change(update func()) {
	p.mu.Lock()
	update()
	p.mu.Unlock()
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

// pollBegins takes n slots. It reports whether the poll stays the only one until it ends.
func (p *pace) pollBegins(n int) (alone bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.polls++
	p.now.asked += n
	p.gatherUntil = time.Time{}
	return p.polls == 1 && p.allowedPolls == 1
}

// pollEnds gives up the poll's claim on slots. A full answer means that more messages
// are waiting, so one more poll may run beside the others.
func (p *pace) pollEnds(asked, got int) {
	p.change(func() {
		p.polls--
		p.now.asked -= asked
		switch got {
		case asked:
			p.allowedPolls = min(p.allowedPolls+1, (p.slots+p.batch-1)/p.batch, maxPolls)
		case 0:
			p.allowedPolls = 1
		default:
			p.allowedPolls = (p.allowedPolls + 1) / 2
		}
	})
}

func (p *pace) workBegins() {
	p.change(func() {
		p.now.working++
		p.now.inHand++
		p.slowUntil = time.Now().Add(slowInterval)
	})
}

func (p *pace) workEnds() { p.change(func() { p.now.working-- }) }
func (p *pace) settled()  { p.change(func() { p.now.inHand-- }) }

// pauseFor has no poll begin for d.
func (p *pace) pauseFor(d time.Duration) { p.change(func() { p.pausedUntil = time.Now().Add(d) }) }

func (p *pace) succeeded() {
	p.change(func() {
		p.failures = 0
		p.slowed.end()
	})
}

func (p *pace) failed(why string) {
	p.change(func() {
		if p.failures++; p.failures == failuresToSlow {
			p.slowUntil = time.Now().Add(slowInterval)
			p.slowed.begin(fmt.Sprintf("consume takes one message a minute until one succeeds, because %d in a row have failed; the last: %.300s", failuresToSlow, why))
		}
	})
}

func (p *pace) load() load {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.now
}

func (p *pace) problem() string {
	what, _ := p.slowed.current()
	return what
}
