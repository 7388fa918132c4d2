// Package sim runs the real agent against the in-memory fake, on the simulated time
// of a testing/synctest bubble. Only the disk, the operating system and the users'
// processes are stood in for.
package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/agent/loop"
	"github.com/lastcalld/lastcall/agent/watcher"
	"github.com/lastcalld/lastcall/fake"
)

// A Node is an instance with a daemon on it. Set its fields before Start.
type Node struct {
	*fake.Instance
	Config config.Config
	Log    *zap.Logger
	Seed   uint64
	// Observe, unless nil, gets the daemon's events, on the daemon's goroutine.
	Observe func(api.Event)
	// NewReader, unless nil, replaces the SDK's IMDS client.
	NewReader func() watcher.Reader
	Looks     loop.Looks
	Disk      Disk

	mu      sync.Mutex
	process *process
	starts  uint64
	boots   int
	served  bool // a daemon has started in this boot
	booted  time.Time
	slept   time.Duration
	jobs    map[*Job]struct{}
}

// A process is one run of the daemon.
type process struct {
	*loop.Loop
	end  context.CancelFunc
	done chan struct{}
}

// NewNode returns a node that has just booted, with the default config and no daemon yet.
func NewNode(instance *fake.Instance) *Node {
	cfg := config.Default()
	cfg.StateDir = "/dev/null/state" // nothing can be there
	return &Node{Instance: instance, Config: cfg, Log: zap.NewNop(), booted: time.Now(), jobs: map[*Job]struct{}{}}
}

// Start starts the daemon, and returns once it is ready.
func (n *Node) Start() {
	n.mu.Lock()
	found := n.Disk.Read()
	found.Restarted, n.served = n.served, true
	n.starts++
	opts := loop.Options{
		Config: n.Config, Session: n.Session(), Log: n.Log, Store: &n.Disk, Found: found,
		Host: n, Looks: n.Looks, Boot: fmt.Sprint("boot-", n.boots), NewReader: n.NewReader, Chance: rand.New(rand.NewPCG(n.Seed, n.starts)),
	}
	n.mu.Unlock()
	if n.Observe != nil {
		opts.Observers = []func(api.Event){n.Observe}
	}
	ctx, end := context.WithCancel(context.Background())
	started := &process{loop.New(opts), end, make(chan struct{})}
	go func() {
		defer close(started.done)
		started.Run(ctx)
	}()
	<-started.Settled()
	n.mu.Lock()
	n.process = started
	n.mu.Unlock()
}

// Stop ends the daemon, if it runs. The daemon saves and sends nothing on its way
// out, so this is also what a crash looks like.
func (n *Node) Stop() {
	n.mu.Lock()
	running := n.process
	n.process = nil
	n.mu.Unlock()
	if running != nil {
		running.end()
		<-running.done
	}
}

// Restart stops the daemon and starts it again.
func (n *Node) Restart() {
	n.Stop()
	n.Start()
}

// PowerOff ends the daemon and every job. The next Start is in a new boot.
func (n *Node) PowerOff() {
	n.Stop()
	for _, job := range n.Jobs() {
		job.Kill()
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.boots, n.booted, n.slept, n.served = n.boots+1, time.Now(), 0, false
}

// Wake tells the daemon, as the kernel's clocks would, that it has been hibernated for d.
func (n *Node) Wake(d time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.slept += d
}

// Daemon returns the daemon that runs, or nil.
func (n *Node) Daemon() *loop.Loop {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.process == nil {
		return nil
	}
	return n.process.Loop
}

// Booted implements watcher.Host.
func (n *Node) Booted() time.Time {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.booted
}

// Slept implements watcher.Host.
func (n *Node) Slept() time.Duration {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.slept
}
