package checkpointtest

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"

	"github.com/lastcalld/lastcall/cloud/checkpoint"
)

// atEachRequest calls try for the first request of an action, the second, and so on until the action has no such request.
func (w *world) atEachRequest(try func(n int) *host) {
	for n := 0; !w.Failed(); n++ {
		if requests, _ := try(n).counts(); requests <= n {
			if n < 2 {
				w.Errorf("the action made only %d requests", n)
			}
			return
		}
	}
}

func killAtAnyPointOfASave(w *world) {
	step := 0
	for _, death := range []fate{killedBefore, killedAfter} {
		w.atEachRequest(func(n int) *host {
			h := w.restored("job")
			step++
			h.work(2 * step)
			allowed := []tree{h.saved()}
			h.work(2*step + 1)
			h.plan(at(n, death))
			if h.Save(h.ctx) == nil {
				allowed = nil
			}
			w.expect("job", append(allowed, h.tree())...)
			return h
		})
	}
	last := w.restored("job")
	last.saved()
	if stored := w.storedBytes(); stored > 560_000 {
		w.Errorf("what the killed hosts left is not deleted: %v", w.objects())
	}
	last.Delete(last.ctx)
	w.expectNothingStored()
}

func killAtAnyPointOfADelete(w *world) {
	for _, death := range []fate{killedBefore, killedAfter} {
		w.atEachRequest(func(n int) *host {
			h := w.restored("job")
			h.work(n)
			want := h.saved()
			h.plan(at(n, death))
			h.Delete(h.ctx)
			next := w.expect("job", want, "")
			next.Delete(next.ctx)
			w.expectNothingStored()
			return h
		})
	}
}

// everyRequestMayFailOnce runs a job's whole life, in which no action may fail.
func everyRequestMayFailOnce(w *world) {
	var lives sync.WaitGroup
	for _, f := range []fate{throttled, conflict, reset, answerLost, answerCut} {
		lives.Go(func() {
			id := fmt.Sprint("job", f)
			w.atEachRequest(func(n int) *host {
				h, want := w.newHost(), tree("")
				h.plan(at(n, f))
				for step := range 2 {
					folder, err := h.store.Restore(h.ctx, id)
					if err != nil {
						w.Errorf("fate %d at request %d: %v", f, n, err)
						return h
					}
					defer folder.Close()
					if h.Folder = folder; h.tree() != want {
						w.Errorf("fate %d at request %d: restored\n%swant\n%s", f, n, h.tree(), want)
					}
					if step == 0 {
						h.write("state", 100, n)
						w.must(h.Save(h.ctx))
						want = h.tree()
					}
				}
				h.Delete(h.ctx)
				return h
			})
		})
	}
	lives.Wait()
	w.expectNothingStored()
}

func anEarlierHolderChangesNothing(w *world) {
	saver, deleter, sleeper := w.restored("job"), w.restored("job"), w.restored("job")
	sleeper.work(1)
	owner := w.expect("job", sleeper.saved())
	owner.work(2)
	want, objects := owner.saved(), fmt.Sprint(w.objects())

	saver.work(3)
	if err := saver.Save(saver.ctx); !errors.Is(err, checkpoint.ErrTakenOver) {
		w.Errorf("an earlier holder's save: %v", err)
	}
	deleter.Delete(deleter.ctx)
	if log := fmt.Sprint(deleter.log); !strings.Contains(log, "was not deleted: another holder") {
		w.Errorf("an earlier holder's delete logged %s", log)
	}
	if now := fmt.Sprint(w.objects()); now != objects {
		w.Errorf("the bucket had %s, and now has %s", objects, now)
	}

	last := w.expect("job", want)
	last.Delete(last.ctx)
	sleeper.work(4)
	if sleeper.Leave(sleeper.ctx, "") {
		w.Error("an earlier holder brought a deleted checkpoint back")
	}
	w.expectNothingStored()

	// The new holder may come at any point of a save. If that is confirmed, the new holder has it.
	w.atEachRequest(func(n int) *host {
		h, next := w.restored("job"), w.newHost()
		h.work(10 + n)
		allowed := []tree{h.saved()}
		h.work(100 + n)
		var seen, want tree
		h.plan(func(_ *http.Request, i int) fate {
			if i == n && next.restore("job") == nil {
				seen = next.tree()
				next.write("state", 10, n)
				w.must(next.Save(next.ctx))
				want = next.tree()
			}
			return delivered
		})
		if h.Save(h.ctx) == nil {
			allowed = nil
		}
		if requests, _ := h.counts(); requests > n {
			if !seen.isOneOf(append(allowed, h.tree())) {
				w.Errorf("at request %d, the new holder got\n%s", n, seen)
			}
			w.expect("job", want)
		}
		return h
	})
}

func oneOfManyHoldersOwnsIt(w *world) {
	hosts := make([]*host, 5)
	var restoring sync.WaitGroup
	for i := range hosts {
		hosts[i] = w.newHost()
		restoring.Go(func() { w.must(hosts[i].restore("job")) })
	}
	if restoring.Wait(); w.Failed() {
		return
	}
	var confirmed []tree
	for i, h := range hosts {
		h.work(i)
		if h.Save(h.ctx) == nil {
			confirmed = append(confirmed, h.tree())
		}
	}
	if len(confirmed) != 1 {
		w.Fatalf("%d holders could save", len(confirmed))
	}
	w.expect("job", confirmed...)
}
