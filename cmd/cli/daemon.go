package cli

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/coreos/go-systemd/v22/journal"
	"github.com/spf13/cobra"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/agent/daemon"
	"github.com/lastcalld/lastcall/cloud"
)

func newDaemon() *cobra.Command {
	cmd := &cobra.Command{
		Use: "daemon", GroupID: groupOperate, Args: noArguments,
		Short: "Run the service",
		Long: "Watch IMDS for notices, protect the instance while jobs run, and drain it when it has to go.\n" +
			"Stopping the daemon drains nothing: jobs, protection and a drain carry over to its next start.",
	}
	return withConfig(cmd, func(cfg config.Config) error {
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT)
		defer stop()
		// A log reader that goes away must not end the daemon. Caught and not ignored,
		// since steps would inherit that.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE, syscall.SIGHUP)

		session, err := cloud.LoadForDaemon(ctx)
		if err != nil {
			return exitError{exitBadConfig, err}
		}
		toJournal, _ := journal.StderrIsJournalStream()
		log := daemon.NewLog(cfg.Log, os.Stderr, toJournal)
		return daemon.Run(ctx, daemon.Options{Config: cfg, Session: session, Log: log, Supervised: true})
	})
}
