// Package daemon puts the service together: the loop, its state file, its socket,
// and those who listen to it.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/cloudwatch"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/agent/loop"
	"github.com/lastcalld/lastcall/agent/monitor"
	"github.com/lastcalld/lastcall/agent/probe"
	"github.com/lastcalld/lastcall/agent/server"
	"github.com/lastcalld/lastcall/agent/store"
	"github.com/lastcalld/lastcall/agent/webhook"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/internal/proc"
	"github.com/lastcalld/lastcall/internal/when"
)

// listenRetry is how often a read-only port that is taken is tried again.
const listenRetry = 5 * time.Second

// Options sets up the daemon.
type Options struct {
	Config  config.Config
	Session *cloud.Session
	Log     *zap.Logger
	// Supervised has it report to systemd, if systemd started the process.
	Supervised bool
}

// Run serves until ctx ends. It fails only at the start, and only if it cannot have
// the socket and the state folder to itself. Stopping it drains nothing.
func Run(ctx context.Context, opts Options) error {
	defer func() { _ = opts.Log.Sync() }()
	cfg, host := opts.Config, proc.Host{}
	restarted := ranBefore(cfg)
	unlock, err := lock(cfg)
	if err != nil {
		return err
	}
	defer unlock()
	listener, err := server.Listen(cfg.Socket)
	if err != nil {
		return err
	}
	defer os.Remove(cfg.Socket)
	defer listener.Close()
	saved, found := store.Open(cfg.StateDir)
	defer saved.Close()
	found.Restarted = restarted

	var running *loop.Loop
	summary := func() api.Summary { return running.Summary() }
	port, webhooks, metric := monitor.New(summary), webhook.New(cfg.Webhooks, summary, opts.Log), cloudwatch.New(cfg.CloudWatch, summary)
	supervisor := newSupervisor()
	running = loop.New(loop.Options{
		Config: cfg, Session: opts.Session, Log: opts.Log, Store: saved, Found: found, Host: host, Boot: host.BootID(), Looks: looks(cfg),
		Observers: []func(api.Event){port.Observe, webhooks.Observe, metric.Observe, supervisor.observe},
		Connected: func(ctx context.Context, aws aws.Config) {
			metric.Publish(ctx, aws, func(err error) { running.Fault(agent.ProblemCloudWatch, err) })
		},
	})

	var parts sync.WaitGroup
	defer parts.Wait()
	stopped := make(chan struct{})
	parts.Go(func() {
		defer close(stopped)
		running.Run(ctx)
	})
	parts.Go(func() { webhooks.Run(ctx) })
	select {
	case <-running.Settled(): // clients have been queuing on the socket
	case <-stopped:
		return nil
	}

	files := shareFiles()
	local := server.New(running, files.streams)
	local.ErrorLog = zap.NewStdLog(opts.Log)
	parts.Go(func() { _ = serveAtMost(files.socket, local, listener) })
	if cfg.Listen != "" {
		parts.Go(func() { servePort(ctx, cfg.Listen, files.port, port, running) })
	}
	if opts.Supervised {
		parts.Go(func() { supervisor.run(ctx, running) })
	}
	opts.Log.Info("ready", zap.String("socket", cfg.Socket), zap.String("instance", summary().InstanceID))

	// Only after the loop: it would take a closed connection for a holder's death.
	<-stopped
	_ = local.Close()
	return nil
}

func looks(cfg config.Config) loop.Looks {
	all := loop.Looks{{Kind: agent.StartedProbe}: probe.Started(cfg.Steps), {Kind: agent.BootedProbe}: probe.Booted()}
	for kind, probes := range map[agent.ProbeKind][]config.Probe{agent.BusyProbe: cfg.Busy, agent.ReadyProbe: cfg.Ready} {
		for _, p := range probes {
			all[agent.Probe{Kind: kind, Name: p.Name}] = probe.New(p)
		}
	}
	return all
}

// servePort serves the read-only port. One that cannot be opened is a problem, and
// no reason to leave jobs unprotected.
func servePort(ctx context.Context, address string, connections int, handler http.Handler, running *loop.Loop) {
	port := &http.Server{
		Handler: handler, MaxHeaderBytes: api.MaxRequestBody,
		ReadTimeout: 5 * time.Second, WriteTimeout: 5 * time.Second,
	}
	port.SetKeepAlivesEnabled(false)
	port.ConnState = closeOldestPast(connections)
	defer context.AfterFunc(ctx, func() { _ = port.Close() })()
	for {
		listener, err := net.Listen("tcp", address)
		if err == nil {
			running.Fault(agent.ProblemListen, nil)
			if err = port.Serve(listener); errors.Is(err, http.ErrServerClosed) {
				return
			}
		}
		running.Fault(agent.ProblemListen, fmt.Errorf("cannot serve /ready and /metrics: %w", err))
		if !when.Sleep(ctx, listenRetry) {
			return
		}
	}
}
