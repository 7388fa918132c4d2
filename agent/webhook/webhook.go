// Package webhook tells chat channels and other services of notices, of a drain's
// end and of lasting problems. Nothing waits for a webhook, and no part of its URL
// is ever logged.
package webhook

import (
	"context"
	"encoding/json"
	"net/http"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/internal/newest"
)

const (
	// problemDelay keeps a fleet's passing hiccup out of the channel.
	problemDelay = 30 * time.Second
	// exitWait is how long queued messages may delay the daemon's exit.
	exitWait = 2 * time.Second
	// maxQueued is many drains' worth of messages.
	maxQueued = 64
)

// A Sender posts to every configured webhook.
type Sender struct {
	summary func() api.Summary
	events  chan api.Event
	targets []*target
}

// New returns a Sender, which calls summary only from Run.
func New(hooks []config.Webhook, summary func() api.Summary, log *zap.Logger) *Sender {
	client := &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true},
		// Following a redirect would turn the POST into a GET that only looks like a success.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	s := &Sender{summary: summary}
	for i, hook := range hooks {
		s.targets = append(s.targets, &target{string(hook.URL), client, log.With(zap.Int("webhook", i)), make(chan []byte, maxQueued)})
	}
	if len(hooks) > 0 {
		s.events = make(chan api.Event, maxQueued)
	}
	return s
}

// Observe takes note of an event, and never blocks.
func (s *Sender) Observe(event api.Event) {
	switch event.Type {
	case api.EventNotice, api.EventDrained, api.EventProblem, api.EventProblemCleared:
		if s.events != nil {
			newest.Put(s.events, event)
		}
	}
}

// Run sends until ctx ends, and then gives what is queued a moment to go out.
func (s *Sender) Run(ctx context.Context) {
	sending, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	var wg sync.WaitGroup
	for _, t := range s.targets {
		wg.Go(func() { t.run(sending) })
	}
	s.dispatch(ctx)
	for _, t := range s.targets {
		close(t.queue)
	}
	defer time.AfterFunc(exitWait, giveUp).Stop()
	wg.Wait()
}

// An open problem is told when it is due, and its end only if it was told.
type openProblem struct {
	event api.Event
	due   time.Time
	told  bool
}

func (s *Sender) dispatch(ctx context.Context) {
	open := map[string]*openProblem{}
	for ctx.Err() == nil || len(s.events) > 0 {
		var next *openProblem
		var due <-chan time.Time
		for _, problem := range open {
			if !problem.told && (next == nil || problem.due.Before(next.due)) {
				next, due = problem, time.After(time.Until(problem.due))
			}
		}
		select {
		case <-ctx.Done():
		case <-due:
			next.told = true
			s.send(next.event)
		case event := <-s.events:
			s.handle(event, open)
		}
	}
}

func (s *Sender) handle(event api.Event, open map[string]*openProblem) {
	switch event.Type {
	case api.EventProblem:
		if open[event.Problem.Code] == nil {
			open[event.Problem.Code] = &openProblem{due: time.Now().Add(problemDelay)}
		}
		open[event.Problem.Code].event = event
	case api.EventProblemCleared:
		if problem := open[event.Problem.Code]; problem != nil && problem.told {
			s.send(event)
		}
		delete(open, event.Problem.Code)
	default:
		s.send(event)
	}
}

func (s *Sender) send(event api.Event) {
	body, err := json.Marshal(compose(event, s.summary()))
	for _, t := range s.targets {
		if err != nil {
			t.log.Warn("webhook message lost", zap.Error(err))
		} else if newest.Put(t.queue, body) {
			t.log.Warn("webhook is behind; dropped its oldest message")
		}
	}
}
