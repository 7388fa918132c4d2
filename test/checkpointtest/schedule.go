package checkpointtest

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"testing"
)

var schedules = flag.Int("checkpoint-schedules", 0, "run this many random schedules of the checkpoint store")

func (s Suite) runSchedules(t *testing.T) {
	t.Parallel()
	for seed := range max(*schedules, s.Schedules) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s.run(t, func(w *world) {
				(&schedule{world: w, lax: s.LaxConditions, random: rand.New(rand.NewPCG(uint64(seed), 0)), allowed: []tree{""}}).play()
			})
		})
	}
}

// A schedule has holders of one id restore, save, delete and die at random, over links that
// fail, and in the middle of each other's actions. It knows only what each call returned.
type schedule struct {
	*world
	lax    bool
	random *rand.Rand
	story  []string

	hosts   []*host // all that ever ran
	holders []*host // those that have restored and are not over, the latest last
	acting  *host   // whose action the present one has interrupted
	// allowed is what a restore may give: the last checkpoint that was confirmed or
	// restored, and those that the latest holder has tried to store since.
	allowed  []tree
	restores []tree // what each successful restore gave
	latest   *host  // that restored last
}

func (s *schedule) play() {
	for range 25 {
		s.act()
	}
	s.deliverHeld()
	last := s.restore(s.newHost())
	if last != nil {
		last.Delete(last.ctx)
		s.expectNothingStored()
	}
	if last == nil || s.Failed() {
		s.Error(strings.Join(s.story, "\n"))
	}
}

func (s *schedule) tell(format string, args ...any) {
	s.story = append(s.story, fmt.Sprintf(format, args...))
}

func (s *schedule) deliverHeld() {
	for _, h := range s.hosts {
		h.deliverHeld()
	}
}

func (s *schedule) act() {
	var h *host
	if n := len(s.holders); n > 0 {
		h = s.holders[max(n-1-s.random.IntN(4)/3*s.random.IntN(n), 0)] // mostly the latest
	}
	switch choice := s.random.IntN(10); {
	case choice == 0:
		s.tell("the requests that were held up arrive")
		s.deliverHeld()
	case h == nil || h == s.acting || h.ctx.Err() != nil || choice < 4:
		// Of two restores at once, nobody outside can tell which was last.
		if s.acting == nil || s.acting.Folder != nil {
			h = s.newHost()
			s.hosts = append(s.hosts, h)
			s.makeTrouble(h)
			s.restore(h)
		}
	case choice == 4:
		s.makeTrouble(h)
		s.delete(h)
	default:
		s.change(h)
		s.makeTrouble(h)
		s.save(h)
	}
}

// makeTrouble plans the fates of the host's next requests, and perhaps what others do during one of them.
func (s *schedule) makeTrouble(h *host) {
	troubles := []fate{throttled, conflict, reset, answerLost, answerLost, answerCut, forbidden, killedBefore, killedAfter, heldUp, heldUp, heldUp}
	interruptAt, interruptions := s.random.IntN(12), 1+s.random.IntN(4)
	if s.lax {
		troubles, interruptions = troubles[:len(troubles)-3], 1
	}
	if s.acting != nil {
		interruptAt = -1
	}
	fates := map[int]fate{}
	for range s.random.IntN(4) {
		fates[s.random.IntN(10)] = troubles[s.random.IntN(len(troubles))]
	}
	s.tell("fates %v", fates)
	h.plan(func(_ *http.Request, n int) fate {
		if n == interruptAt {
			s.tell("during request %d (", n)
			s.acting = h
			for range interruptions {
				s.act()
			}
			s.acting = nil
			s.tell(")")
		}
		return fates[n]
	})
}

func (s *schedule) change(h *host) {
	for range 1 + s.random.IntN(4) {
		name := fmt.Sprint("d", s.random.IntN(2), "/f", s.random.IntN(4))
		if size := []int{-1, 0, 10, 500, 5000, 270_000}[s.random.IntN(6)]; size < 0 {
			s.must(os.RemoveAll(h.path(name)))
		} else {
			h.write(name, size, s.random.IntN(3)) // so that earlier content comes back
		}
	}
}

func (s *schedule) restore(h *host) *host {
	err := h.restore("job")
	s.tell("%p restores: %v", h, err)
	if err != nil {
		if strings.Contains(err.Error(), "damaged") {
			s.Error(err)
		}
		return nil
	}
	got := h.tree()
	if !got.isOneOf(s.allowed) {
		s.Errorf("restored\n%s\nwant one of\n%s", got, s.allowed)
	}
	s.allowed, s.restores, s.holders, s.latest = []tree{got}, append(s.restores, got), append(s.holders, h), h
	return h
}

func (s *schedule) save(h *host) {
	saving, wasLatest, restores := h.tree(), h == s.latest, len(s.restores)
	if wasLatest {
		s.allowed = append(s.allowed, saving)
	}
	err := h.Save(h.ctx)
	s.tell("%p saves: %v", h, err)
	switch {
	case err != nil:
	case !wasLatest:
		s.Error("an earlier holder's save was confirmed")
	case len(s.restores) == restores:
		s.allowed = []tree{saving}
	case s.restores[restores] != saving:
		s.Error("a save was confirmed, and the holder that took over meanwhile did not get it")
	}
}

func (s *schedule) delete(h *host) {
	if h == s.latest {
		s.allowed = append(s.allowed, "")
	}
	h.Delete(h.ctx)
	h.kill()
	s.tell("%p deletes: %v", h, h.log)
}
