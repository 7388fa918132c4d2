package queue_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcalld/lastcall/cloud/queue"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
)

const change = "ChangeMessageVisibility"

// A job has just received the only message of a queue.
type job struct {
	*faketest.Host
	source   *fake.Queue
	queue    *queue.Queue
	handle   string
	lease    *queue.Lease
	failures []error
}

func withJob(t *testing.T, story func(*testing.T, *job)) {
	synctest.Test(t, func(t *testing.T) {
		j := &job{Host: faketest.Standard(t)}
		j.source = j.Cloud.AddQueue(fake.QueueOptions{Visibility: 5 * time.Second})
		j.source.Send("encode")
		message, _ := j.source.Receive()
		j.queue, j.handle = queue.New(j.AWS, j.source.URL()), message.Handle
		story(t, j)
	})
}

// keep keeps the message for d, and returns when the lease has ended.
func (j *job) keep(t *testing.T, d time.Duration) {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	defer cancel()
	j.lease = j.queue.Keep(ctx, j.handle, func(err error) { j.failures = append(j.failures, err) })
	j.lease.Wait()
}

// hiddenFor is zero for a message that has come back, however briefly.
func (j *job) hiddenFor() time.Duration {
	if message := j.source.Messages()[0]; message.InFlight {
		return time.Until(message.VisibleAt)
	}
	return 0
}

func TestAMessageStaysHiddenForHoursAndOutlastsARestart(t *testing.T) {
	withJob(t, func(t *testing.T, j *job) {
		j.keep(t, 3*time.Hour-time.Second)
		if left := j.hiddenFor(); left < 40*time.Second || left > time.Minute || j.failures != nil {
			t.Errorf("hidden for %s more, after the failures %v", left, j.failures)
		}
		if err := j.lease.Return(t.Context(), 0); err != nil || j.hiddenFor() != 0 {
			t.Errorf("Return: %v, and hidden for %s", err, j.hiddenFor())
		}
	})
}

func TestAMessageGetsAllOfItsTwelveHours(t *testing.T) {
	withJob(t, func(t *testing.T, j *job) {
		limit := time.Now().Add(12 * time.Hour)
		time.Sleep(3 * time.Second)
		j.keep(t, 13*time.Hour)
		if lost := time.Until(limit) - j.hiddenFor(); lost > 2*time.Second || len(j.failures) != 1 || !errors.Is(j.failures[0], queue.ErrTwelveHours) {
			t.Errorf("it comes back %s early, after the failures %v", lost, j.failures)
		}
	})
}

func TestAnOutageIsReportedOnceAndRiddenOut(t *testing.T) {
	for _, kind := range []fake.FaultKind{fake.Throttle, fake.Hang, fake.Deny} {
		withJob(t, func(t *testing.T, j *job) {
			j.Cloud.Inject(fake.Fault{On: change, Kind: kind, Skip: 1, Times: 5})
			j.keep(t, 10*time.Minute)
			if j.hiddenFor() == 0 || len(j.failures) != 1 {
				t.Errorf("%s: hidden for %s, after the failures %v", kind, j.hiddenFor(), j.failures)
			}
		})
	}
}

func TestASlowExtensionCannotUndoAReturn(t *testing.T) {
	withJob(t, func(t *testing.T, j *job) {
		j.Cloud.Inject(fake.Fault{On: change, Kind: fake.Delay, Delay: 3 * time.Second, Times: 1})
		start := time.Now()
		j.keep(t, time.Second)
		if waited := time.Since(start); waited < 3*time.Second {
			t.Errorf("Keep returned after %s, with its call still on the way", waited)
		}
	})
}

func TestAMessageThatIsGoneIsNoFailure(t *testing.T) {
	for name, lose := range map[string]func(*testing.T, *job){
		"deleted": func(t *testing.T, j *job) {
			if err := j.queue.Delete(t.Context(), j.handle); err != nil || j.source.Counts().Deleted != 1 {
				t.Errorf("Delete: %v", err)
			}
		},
		"visible again":    func(*testing.T, *job) { time.Sleep(time.Minute) },
		"another receiver": func(_ *testing.T, j *job) { time.Sleep(time.Minute); j.source.Receive() },
	} {
		withJob(t, func(t *testing.T, j *job) {
			lose(t, j)
			j.keep(t, time.Hour)
			if err := j.lease.Return(t.Context(), 0); err != nil || j.failures != nil || j.Count(change) != 2 {
				t.Errorf("%s: Return: %v, Keep: %v, in %d calls", name, err, j.failures, j.Count(change))
			}
		})
	}
}

func TestAShortJobCostsNoCall(t *testing.T) {
	withJob(t, func(t *testing.T, j *job) {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		j.queue.KeepReceived(ctx, j.handle, func(err error) { t.Error(err) }).Wait()
		if calls := j.Count(change); calls != 0 {
			t.Errorf("%d calls", calls)
		}
	})
}

func TestErrorsNeverQuoteTheReceiptHandle(t *testing.T) {
	withJob(t, func(t *testing.T, j *job) {
		err := j.queue.Delete(t.Context(), "s3cr3t+/=")
		if err == nil || !strings.Contains(err.Error(), "not a valid receipt handle") || strings.Contains(err.Error(), "s3cr3t") {
			t.Errorf("Delete: %v", err)
		}
	})
}

func TestAMalformedReceiptHandleIsReported(t *testing.T) {
	withJob(t, func(t *testing.T, j *job) {
		j.handle = "not-a-handle"
		j.keep(t, time.Hour)
		if len(j.failures) != 1 || j.Count(change) != 1 || strings.Contains(j.failures[0].Error(), j.handle) {
			t.Errorf("%d calls, and the failures %v", j.Count(change), j.failures)
		}
	})
}

// SQS may honour a stale handle, and a return would then take the message from whoever has it now.
func TestAMessageIsNotReturnedOnceItsLeaseHasLapsed(t *testing.T) {
	for name, story := range map[string]func(j *job, mend func()){
		"during the outage": func(*job, func()) { time.Sleep(90 * time.Second) },
		"after the outage": func(j *job, mend func()) {
			time.Sleep(90 * time.Second)
			j.source.Receive()
			mend()
			time.Sleep(time.Minute)
		},
	} {
		withJob(t, func(t *testing.T, j *job) {
			mend := j.Cloud.Inject(fake.Fault{On: change, Kind: fake.ServerError, Skip: 1})
			lease := j.queue.Keep(t.Context(), j.handle, func(error) {})
			story(j, mend)
			lease.Stop()
			lease.Wait()
			mend()
			calls := j.Count(change)
			if err := lease.Return(t.Context(), 0); !errors.Is(err, queue.ErrLapsed) || j.Count(change) != calls {
				t.Errorf("%s: Return made %d calls, and gave %v", name, j.Count(change)-calls, err)
			}
		})
	}
}

func TestAReturnIsNotTriedBeyondItsLease(t *testing.T) {
	withJob(t, func(t *testing.T, j *job) {
		lapses := time.Now().Add(queue.LeaseTime)
		j.keep(t, time.Second)
		j.Cloud.Inject(fake.Fault{On: change, Kind: fake.ServerError})
		if err := j.lease.Return(t.Context(), 0); err == nil || !time.Now().Equal(lapses) {
			t.Errorf("Return gave %v with %s of the lease left", err, time.Until(lapses))
		}
	})
}

// inParallel receives n more messages, and calls do for all of their handles at once.
func (j *job) inParallel(n int, do func(handle string)) {
	var all sync.WaitGroup
	for range n {
		j.source.Send("more")
		message, _ := j.source.Receive()
		all.Go(func() { do(message.Handle) })
	}
	all.Wait()
}

func TestCallsForManyMessagesGoInBatches(t *testing.T) {
	withJob(t, func(t *testing.T, j *job) {
		j.inParallel(95, func(handle string) {
			lease := j.queue.Keep(t.Context(), handle, func(err error) { t.Error(err) })
			time.Sleep(time.Second)
			if err := errors.Join(lease.Return(t.Context(), time.Hour), j.queue.Delete(t.Context(), handle)); err != nil {
				t.Error(err)
			}
		})
		if changes, deletes := j.Count(change+"Batch"), j.Count("DeleteMessageBatch"); changes > 26 || deletes > 13 || j.source.Counts().Deleted != 95 {
			t.Errorf("%d changes and %d deletes left %+v", changes, deletes, j.source.Counts())
		}
	})
}

func TestAnEntryThatFailsIsRetriedOrReportedByItself(t *testing.T) {
	withJob(t, func(t *testing.T, j *job) {
		j.Cloud.Inject(fake.Fault{On: "DeleteMessage", Kind: fake.FailEntry, Times: 1})
		var bad sync.WaitGroup
		bad.Go(func() {
			time.Sleep(time.Millisecond) // so that it is not the entry that the fault hits
			if err := j.queue.Delete(t.Context(), "not-a-handle"); err == nil {
				t.Error("a bad handle was deleted")
			}
		})
		j.inParallel(9, func(handle string) {
			if err := j.queue.Delete(t.Context(), handle); err != nil {
				t.Error(err)
			}
		})
		bad.Wait()
		if j.source.Counts().Deleted != 9 {
			t.Errorf("the queue has %+v", j.source.Counts())
		}
	})
}

func TestAnExpiredFIFOHandleIsGoneAndNotMalformed(t *testing.T) {
	withJob(t, func(t *testing.T, j *job) {
		source := j.Cloud.AddQueue(fake.QueueOptions{Name: "jobs.fifo"})
		source.SendMessage(fake.Message{Body: "encode", Group: "a"})
		message, _ := source.Receive()
		time.Sleep(time.Minute)
		queue.New(j.AWS, source.URL()).Keep(t.Context(), message.Handle, func(err error) { t.Error(err) }).Wait()
	})
}
