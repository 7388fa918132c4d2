// Package rehearsal plays a notice to the real daemon, against the fake, and
// tells what happens. [Rehearse] does so with the user's config, and [Demo] with
// a config and a workload of its own.
//
// Nothing reaches AWS: the daemon's session is tied to the fake, and this
// process's environment is rewritten so that its children's are too.
package rehearsal

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/agent/daemon"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cmd/cli/timeline"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/internal/when"
)

// A Screen is where a rehearsal tells its story.
type Screen struct {
	Out     io.Writer
	Palette timeline.Palette
}

// waitLimit limits the wait for what should happen at once, even on a busy machine.
const waitLimit = 15 * time.Second

const socketName = "lastcall.sock"

// A stage is one instance in the fake, with the daemon on it and a folder for both.
type stage struct {
	*narrator
	dir      string
	cloud    *fake.Cloud
	instance *fake.Instance
	endpoint string
	daemon   *api.Client
	// runsCommands allows command probes, which may do anything on this host.
	runsCommands bool
	scenes       map[drain.Phase]string // headings for the story

	// fail ends the rehearsal's context, when something that it relies on has died.
	fail       context.CancelCauseFunc
	stopDaemon func()
	heard      sync.Map // of cue, for each kind of event that the daemon has sent
}

// A cue is what a rehearsal can wait for among the daemon's events.
type cue struct {
	event  api.EventType
	reason drain.Reason
}

// plainPath leaves room for a socket's name in its 108 bytes, and holds nothing
// that a glob would take for a pattern.
var plainPath = regexp.MustCompile(`^/[\w./-]{0,60}$`)

// newStage returns a stage that has no instance yet, and the context to play in.
func newStage(ctx context.Context, screen Screen) (*stage, context.Context, error) {
	parent := os.TempDir()
	if !plainPath.MatchString(parent) {
		parent = "/tmp"
	}
	dir, err := os.MkdirTemp(parent, "lastcall-")
	if err != nil {
		return nil, nil, fmt.Errorf("make a temporary folder (set TMPDIR to a writable one): %w", err)
	}
	s := &stage{narrator: newNarrator(screen), dir: dir, cloud: fake.New(fake.Options{AutoCreate: true}), stopDaemon: func() {}}
	ctx, s.fail = context.WithCancelCause(ctx)
	return s, ctx, nil
}

func (s *stage) close() {
	s.stopDaemon()
	s.cloud.Close()
	s.fail(nil)
	s.narrator.close()
	_ = os.RemoveAll(s.dir)
}

// launch adds the instance, in a group that has the config's hooks.
func (s *stage) launch(cfg config.Config, group fake.GroupOptions) (err error) {
	group.Hooks = append(launchHooks(cfg), fake.Hook{Name: cfg.Hook.Name})
	// A young instance would be spared a replacement.
	s.instance = s.cloud.AddGroup(group).Launch(fake.InstanceOptions{ID: "i-0123456789abcdef0", Age: time.Hour})
	s.endpoint, err = s.instance.Listen("127.0.0.1:0")
	return err
}

// start runs the daemon with cfg, cut off from all but the fake, until it serves.
func (s *stage) start(ctx context.Context, cfg config.Config) error {
	cfg.Socket, cfg.StateDir = filepath.Join(s.dir, socketName), filepath.Join(s.dir, "state")
	if err := s.confine(&cfg); err != nil {
		return err
	}
	s.tryProbes(ctx, &cfg) // only now, as a command gets this process's environment
	s.daemon = api.NewClient(cfg.Socket)

	// The daemon outlasts ctx, so that a job can still be ended in order.
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	s.stopDaemon = func() {
		stop()
		running.Wait()
	}
	running.Go(func() {
		err := daemon.Run(life, daemon.Options{Config: cfg, Session: cloud.Local(s.endpoint, nil), Log: s.stepLog()})
		if life.Err() == nil {
			s.fail(fmt.Errorf("the daemon ended: %w", err))
		}
	})
	err := await(ctx, "the daemon to serve", func() bool {
		status, err := s.daemon.Status(ctx)
		return err == nil && status.State == api.Serving && status.Group != ""
	})
	if err != nil {
		return err
	}
	if err := s.awaitLaunchHook(ctx, cfg); err != nil {
		return err
	}
	events, err := s.daemon.Events(life)
	if err != nil {
		return err
	}
	s.cloud.Observe(s.tellChange)
	s.say(byDaemon, "watching %s, in the group %s", s.instance.ID(), s.instance.State().Group)
	running.Go(func() {
		defer events.Close()
		for event, err := events.Next(); err == nil; event, err = events.Next() {
			s.tellEvent(event)
			s.heard.Store(cue{event.Type, event.Reason}, true)
			s.heard.Store(cue{event: event.Type}, true)
		}
	})
	return nil
}

func (s *stage) hasHeard(c cue) func() bool {
	return func() bool {
		_, heard := s.heard.Load(c)
		return heard
	}
}

// awaitNotice waits until the daemon has seen a notice.
func (s *stage) awaitNotice(ctx context.Context, reason drain.Reason) error {
	return await(ctx, "the daemon to see the "+string(reason)+" notice", s.hasHeard(cue{api.EventNotice, reason}))
}

// awaitHook waits until the daemon has completed the hook, and knows it.
func (s *stage) awaitHook(ctx context.Context) error {
	return await(ctx, "the hook to be completed", func() bool {
		report, err := s.daemon.Report(ctx)
		return err == nil && !report.HookCompleted.IsZero()
	})
}

// await waits for something that should not take long.
func await(ctx context.Context, what string, happened func() bool) error {
	ctx, cancel := context.WithTimeoutCause(ctx, waitLimit, errors.New("waited in vain for "+what))
	defer cancel()
	return until(ctx, happened)
}

func until(ctx context.Context, happened func() bool) error {
	for !happened() {
		if err := pause(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

func pause(ctx context.Context, d time.Duration) error {
	when.Sleep(ctx, d)
	return context.Cause(ctx)
}
