// Package watcher polls IMDS, and reports what changes there as events.
//
// Each path has a goroutine and a token of its own, so one that hangs delays no
// other. A failed poll is never a notice, and never the end of polling: the next
// tick is the retry. At the default interval it makes 3.6 requests a second.
package watcher

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/internal/when"
)

// How many intervals lie between two polls of a path.
const (
	spotEvery        = 1
	targetEvery      = 2
	hintEvery        = 4
	maintenanceEvery = 120
	retryEvery       = 5 // at most, for a path whose last poll failed
)

// A Reader reads IMDS, as a *cloud.Metadata does.
type Reader interface {
	Get(ctx context.Context, path string) (cloud.Item, error)
	Identify(ctx context.Context) (cloud.Instance, error)
}

// A Host is what the operating system knows of its own past.
type Host interface {
	// Booted is when it booted.
	Booted() time.Time
	// Slept is how long it has been hibernated since, in all.
	Slept() time.Duration
}

// A Watcher watches one instance.
type Watcher struct {
	NewReader func() Reader
	Host      Host
	Interval  time.Duration
	// Report passes an event on, and returns once it has its place in the order.
	Report func(agent.Event)
	// Settled is called when the first round of polls is over, well or not.
	Settled func()
	// Woke is called on a return from hibernation, before that is reported.
	Woke func()

	began    time.Time
	onDemand atomic.Bool
	// generation counts identifications and wake-ups. After each, every path reports
	// afresh, changed or not.
	generation atomic.Int64

	noting   sync.Mutex // keeps the reports of faults in their order
	mu       sync.Mutex
	instance cloud.Instance
	slept    time.Duration
	awake    time.Time // since the boot or the last wake-up
	failing  map[string]error
}

// Run polls until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	w.began, w.failing = time.Now(), map[string]error{}
	w.slept, w.awake = w.Host.Slept(), w.Host.Booted()

	var polls sync.WaitGroup
	defer polls.Wait()
	start := func(every func() time.Duration, poll func(context.Context)) (polled <-chan struct{}) {
		first := make(chan struct{})
		polls.Go(func() {
			poll(ctx)
			close(first)
			w.repeat(ctx, every, poll)
		})
		return first
	}
	// The first round is in order, so that a drained instance does not return to
	// service on one answer, only to drain again on the next.
	identity := w.NewReader()
	<-start(w.identityPeriod, func(ctx context.Context) { w.pollIdentity(ctx, identity) })
	<-start(w.period(spotPath, spotEvery), (&spotPoll{path: w.path(spotPath)}).poll)
	<-start(w.period(targetPath, targetEvery), w.path(targetPath).pollTarget)
	w.Settled()
	start(w.period(hintPath, hintEvery), w.path(hintPath).pollHint)
	start(w.period(maintenancePath, maintenanceEvery), w.path(maintenancePath).pollMaintenance)
}

func (w *Watcher) period(path string, intervals int) func() time.Duration {
	return func() time.Duration {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.failing[path] != nil {
			return time.Duration(min(intervals, retryEvery)) * w.Interval
		}
		return time.Duration(intervals) * w.Interval
	}
}

// repeat polls at whole periods from the start. Polls that fall due together then
// share one wake-up of the process, which is much of what a poll costs.
func (w *Watcher) repeat(ctx context.Context, period func() time.Duration, poll func(context.Context)) {
	for every := period(); when.Sleep(ctx, every-time.Since(w.began)%every); every = period() {
		poll(ctx)
	}
}

// note records how a read went. IMDS is one problem, however many paths fail.
func (w *Watcher) note(path string, err error) {
	w.noting.Lock()
	defer w.noting.Unlock()
	w.mu.Lock()
	_, failed := w.failing[path]
	if w.failing[path] = err; err == nil {
		delete(w.failing, path)
	}
	fault := agent.Fault{Code: agent.ProblemIMDS, Err: cmp.Or(slices.Collect(maps.Values(w.failing))...)}
	w.mu.Unlock()
	if failed != (err != nil) {
		w.Report(fault)
	}
}

// A path is one item that is polled.
type path struct {
	*Watcher
	name   string
	reader Reader

	generation int64
	last       string // what was last reported in that generation
}

func (w *Watcher) path(name string) *path {
	return &path{Watcher: w, name: name, reader: w.NewReader(), generation: -1}
}

// read polls the path and parses what it finds. A body that does not parse is a
// fault like any other.
func read[Value any](ctx context.Context, p *path, parse func(cloud.Item) (Value, error)) (value Value, news bool, err error) {
	generation := p.Watcher.generation.Load()
	item, err := p.reader.Get(ctx, p.name)
	if err == nil && item.Found {
		value, err = parse(item)
	}
	if ctx.Err() != nil {
		return value, false, ctx.Err()
	}
	p.note(p.name, err)
	seen := item.Body
	if err != nil {
		seen = "\x00"
	}
	news = generation != p.generation || seen != p.last
	p.generation, p.last = generation, seen
	return value, news, err
}
