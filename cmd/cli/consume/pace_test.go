package consume

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

// awaitPoll returns the size of the next poll, or zero if none is due within a day.
func awaitPoll(t *testing.T, p *pace) (n int, after time.Duration) {
	t.Helper()
	began := time.Now()
	ctx, cancel := context.WithTimeout(t.Context(), 24*time.Hour)
	defer cancel()
	for n == 0 && ctx.Err() == nil {
		n = p.next(ctx)
	}
	return n, time.Since(began)
}

func wantPoll(t *testing.T, p *pace, size int, wait time.Duration) (alone bool) {
	t.Helper()
	if n, after := awaitPoll(t, p); n != size || after != wait {
		t.Fatalf("a poll for %d after %s, want one for %d after %s", n, after, size, wait)
	}
	return p.pollBegins(size)
}

func wantNoPoll(t *testing.T, p *pace) {
	t.Helper()
	if n, after := awaitPoll(t, p); n != 0 {
		t.Fatalf("a poll for %d after %s, want none", n, after)
	}
}

// bring ends a poll with got messages.
func bring(p *pace, asked, got int) {
	for range got {
		p.workBegins()
	}
	p.pollEnds(asked, got)
}

func TestAfterFiveFailuresOneMessageAMinuteIsTakenUntilOneSucceeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPace(50, 10, func(string) {})
		for range 4 {
			p.failed("exit 1")
		}
		p.succeeded()
		for range 4 {
			p.failed("exit 1")
		}
		wantPoll(t, p, 10, 0)
		bring(p, 10, 0)

		p.failed("exit 1")
		for range 3 {
			wantPoll(t, p, 1, time.Minute)
			bring(p, 1, 0)
			wantPoll(t, p, 1, 0) // an empty poll has cost nothing
			wantNoPoll(t, p)
			bring(p, 1, 1)
			p.failed("exit 1")
		}
		if p.problem() == "" {
			t.Error("there is no problem")
		}
		p.succeeded()
		if wantPoll(t, p, 10, 0); p.problem() != "" {
			t.Errorf("the problem stays: %s", p.problem())
		}
	})
}

func TestPollsRunSideBySideOnlyWhileThereIsABacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPace(100, 10, func(string) {})
		if !wantPoll(t, p, 10, 0) {
			t.Error("the first poll is not a long one")
		}
		wantNoPoll(t, p)
		bring(p, 10, 10)
		for range 2 {
			if wantPoll(t, p, 10, 0) {
				t.Error("one of two polls is a long one")
			}
		}
		bring(p, 10, 0)
		wantNoPoll(t, p)
		bring(p, 10, 0)
		if !wantPoll(t, p, 10, 0) {
			t.Error("an idle consumer's poll is not a long one")
		}
	})
}

func TestAFewOfManySlotsWaitBrieflyToShareAReceive(t *testing.T) {
	for slots, wait := range map[int]time.Duration{1: 0, 4: 0, 10: gatherTime} {
		synctest.Test(t, func(t *testing.T) {
			p := newPace(slots, 10, func(string) {})
			wantPoll(t, p, slots, 0)
			bring(p, slots, slots)
			wantNoPoll(t, p)
			p.workEnds()
			wantPoll(t, p, 1, wait)
		})
	}
}

func TestNothingIsReceivedWhileMessagesPileUpInHand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPace(1, 10, func(string) {})
		p.pauseFor(time.Second)
		wantPoll(t, p, 1, time.Second)
		bring(p, 1, 0)
		for range maxUnsettled {
			wantPoll(t, p, 1, 0)
			bring(p, 1, 1)
			p.workEnds()
		}
		wantNoPoll(t, p)
		p.settled()
		wantPoll(t, p, 1, 0)
	})
}
