package policy

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/lastcalld/lastcall/agent/api"
)

type agent struct{ id, address string }

type answer struct {
	api.Summary
	err error
}

// survey asks each candidate as soon as its address is known, and closes the
// channel when there is nothing more to learn. Every channel has room for all
// that can be sent, so nothing is left blocked when the caller stops listening.
func (p *Policy) survey(ctx context.Context, candidates []Candidate) <-chan answer {
	agents := make(chan agent, len(candidates))
	batches := make(chan []string, len(candidates)/batchSize+1)
	answers := make(chan answer, len(candidates)+cap(batches))

	// The order is random, so that silent agents do not hide the same idle ones at every request.
	var unknown []string
	for _, i := range rand.Perm(len(candidates)) {
		id := candidates[i].InstanceID
		if address, known := p.addresses.Load(id); known {
			agents <- agent{id, address.(string)}
		} else {
			unknown = append(unknown, id)
		}
	}
	for batch := range slices.Chunk(unknown, batchSize) {
		batches <- batch
	}
	close(batches)

	go work(ctx, finders, batches, agents, func(ids []string) {
		found, err := p.Find(ctx, ids)
		if err != nil {
			answers <- answer{err: err}
		}
		for _, id := range ids {
			if found[id] != "" {
				p.addresses.Store(id, found[id])
				agents <- agent{id, found[id]}
			}
		}
	})
	go work(ctx, min(askers, len(candidates)), agents, answers, func(a agent) { answers <- p.ask(ctx, a) })
	return answers
}

// work has n goroutines do what comes in, and then closes out.
func work[In, Out any](ctx context.Context, n int, in <-chan In, out chan Out, do func(In)) {
	var wg sync.WaitGroup
	for range n {
		wg.Go(func() {
			for item := range in {
				if ctx.Err() == nil {
					do(item)
				}
			}
		})
	}
	wg.Wait()
	close(out)
}

func (p *Policy) ask(ctx context.Context, a agent) answer {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	summary, err := p.Ask(ctx, a.address)
	if err == nil && summary.InstanceID != a.id { // the address has passed to another instance
		err = fmt.Errorf("the agent at %s says it is %q", a.address, summary.InstanceID)
	}
	if err != nil {
		return answer{err: fmt.Errorf("ask %s: %w", a.id, err)}
	}
	return answer{Summary: summary}
}
