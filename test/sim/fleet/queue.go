package fleet

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// A job is one client's. Clients are numbered from zero.
type job struct {
	client int
	length time.Duration
}

// A queue serves clients that each send their next job when their last has finished.
type queue struct {
	inTurn bool

	mu     sync.Mutex
	chance *rand.Rand
	demand int // how many clients go on sending
	open   int // jobs that wait or run
	jobs   []job
	idle   []chan job
}

// newQueue returns a queue with a client for each instance.
func newQueue(s Scenario) *queue {
	q := &queue{inTurn: s.InTurn, chance: rand.New(rand.NewPCG(s.Seed, 0)), demand: s.Size, open: s.Size}
	for client := range s.Size {
		q.offer(job{client, jobLength(q.chance)})
	}
	return q
}

// jobLength has a mean of 68 s. Each of the three kinds takes about a third of the
// workers' time.
func jobLength(chance *rand.Rand) time.Duration {
	shortest, longest := 5*time.Second, time.Minute
	switch kind := chance.IntN(100); {
	case kind < 1:
		shortest, longest = 10*time.Minute, 2*time.Hour
	case kind < 10:
		shortest, longest = time.Minute, 10*time.Minute
	}
	return time.Duration(float64(shortest) * math.Pow(float64(longest)/float64(shortest), chance.Float64()))
}

// lowerDemand has all but n clients stop after the job that they have sent.
func (q *queue) lowerDemand(n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.demand = n
}

// finish takes a job off the queue for good.
func (q *queue) finish(j job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if j.client < q.demand {
		q.offer(job{j.client, jobLength(q.chance)})
	} else {
		q.open--
	}
}

func (q *queue) finished() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.open == 0
}

// giveBack has a job start again from its beginning.
func (q *queue) giveBack(j job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.offer(j)
}

func (q *queue) offer(j job) {
	if len(q.idle) == 0 {
		q.jobs = append(q.jobs, j)
		return
	}
	if !q.inTurn {
		n := q.chance.IntN(len(q.idle))
		q.idle[0], q.idle[n] = q.idle[n], q.idle[0]
	}
	q.idle[0] <- j
	q.idle = q.idle[1:]
}

// receive waits for a job, and reports false if ctx ended first.
func (q *queue) receive(ctx context.Context) (j job, ok bool) {
	mine := make(chan job, 1)
	q.mu.Lock()
	if q.idle = append(q.idle, mine); len(q.jobs) > 0 {
		j, q.jobs = q.jobs[0], q.jobs[1:]
		q.offer(j)
	}
	q.mu.Unlock()
	select {
	case j = <-mine:
		return j, true
	case <-ctx.Done():
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if n := slices.Index(q.idle, mine); n >= 0 {
		q.idle = slices.Delete(q.idle, n, n+1)
	} else {
		q.offer(<-mine)
	}
	return job{}, false
}
