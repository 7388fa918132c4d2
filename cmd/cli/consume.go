package cli

import (
	"cmp"
	"context"
	"mime"
	"net/url"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cloud/queue"
	"github.com/lastcalld/lastcall/cmd/cli/consume"
	"github.com/lastcalld/lastcall/cmd/cli/job"
)

func newConsume() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "consume --queue URL [flags] (-- CMD [ARG...] | --http URL)",
		GroupID: groupJobs,
		Short:   "Hand each SQS message to a command or an HTTP worker, as a job",
		Long: `Run a command as a job for each SQS message, with the body on its standard input
and LASTCALL_MESSAGE_ID, LASTCALL_RECEIVE_COUNT and LASTCALL_ATTRIBUTE_* set.
With --http, post each message to a running worker, as Beanstalk's sqsd does.

Exit 0, or a reply of 200 or 204, deletes the message. After a notice, exit 75 or
a reply of 503 returns it at once, as does a drain that stops the work. A failure
leaves it to the queue's visibility timeout and dead-letter rules.
Messages are received only while the instance is serving.

SIGTERM, SIGHUP, SIGQUIT or Ctrl-C stops receiving, and lets the work in hand finish.`,
		Example: `  lastcall consume --queue "$QUEUE_URL" --concurrency 4 -- ./encode
  lastcall consume --queue "$QUEUE_URL" --concurrency 50 --http http://localhost:8080/work`,
	}
	consumer := consume.Consumer{Log: warn}
	stopping, server, checkpoints := takesCommand(cmd), addServerFlags(cmd), checkpointFlags(cmd)
	needsCommand := cmd.Args
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Changed("http") {
			return server.check(cmd, args)
		}
		return cmp.Or(refuseFlags(cmd, "needs --http", "health", "content-type", "timeout"), needsCommand(cmd, args))
	}
	cmd.Flags().StringVar(&consumer.QueueURL, "queue", "", "the queue's `URL` (required)")
	cmd.Flags().IntVar(&consumer.Concurrency, "concurrency", 1, "work on up to `N` messages at once")
	cmd.Flags().DurationVar(&consumer.Poll, "poll", consume.MaxPoll, "wait up to `D` for messages in one poll; a drain waits for that poll to end")
	_ = cmd.MarkFlagRequired("queue")

	return withClient(cmd, func(cmd *cobra.Command, client *api.Client, args []string) (err error) {
		if _, err := queue.ParseURL(consumer.QueueURL); err != nil {
			return usageErrorf("--queue: %w", err)
		}
		if consumer.Concurrency < 1 || consumer.Concurrency > consume.MaxConcurrency {
			return usageErrorf("--concurrency must be from 1 to %d", consume.MaxConcurrency)
		}
		if consumer.Poll < time.Second || consumer.Poll > consume.MaxPoll {
			return usageErrorf("--poll must be from 1s to %s", consume.MaxPoll)
		}
		if consumer.Session, err = cloud.Load(cmd.Context()); err != nil {
			return err
		}
		warm := server.URL != nil
		checkpoints.Warm = warm
		if consumer.Checkpoints, err = checkpoints.open(consumer.Session, stopping); err != nil {
			return err
		}
		if warm {
			consumer.Worker = consume.NewServer(server.ServerOptions)
		} else {
			runner := &job.Runner{Stopping: *stopping, Background: true}
			if runner.Program, err = job.Find(args); err != nil {
				return err
			}
			defer runner.Close()
			consumer.Worker = &consume.Command{Runner: runner}
		}
		consumer.Daemon, consumer.Grace = client, stopping.Grace
		surviveClosedOutput()
		return consumer.Run(untilAskedToFinish(cmd.Context()))
	})
}

// serverFlags are the flags of consume --http.
type serverFlags struct {
	consume.ServerOptions
	url, health string
}

func addServerFlags(cmd *cobra.Command) *serverFlags {
	f := new(serverFlags)
	cmd.Flags().StringVar(&f.url, "http", "", "post each message to this `URL`, and run no command")
	cmd.Flags().StringVar(&f.health, "health", "", "with --http, receive only while this `URL` or path answers 2xx")
	cmd.Flags().StringVar(&f.ContentType, "content-type", "application/json", "with --http, the `TYPE` of a message's body")
	cmd.Flags().DurationVar(&f.Timeout, "timeout", 0, "with --http, fail a message that has no answer after `D` (default none)")
	return f
}

// check fills in the options, or says what is wrong with the command line.
func (f *serverFlags) check(cmd *cobra.Command, args []string) (err error) {
	if len(args) > 0 {
		return usageErrorf("give --http or a command, not both")
	}
	if f.URL, err = url.Parse(f.url); err != nil || !isHTTP(f.URL) {
		return usageErrorf("--http needs a URL such as http://localhost:8080/work")
	}
	if cmd.Flags().Changed("health") {
		f.Health, err = f.URL.Parse(f.health)
		if err != nil || !isHTTP(f.Health) || !strings.HasPrefix(f.health, "/") && !strings.Contains(f.health, "://") {
			return usageErrorf("--health needs a URL such as http://localhost:8080/health, or a path such as /health")
		}
	}
	if kind, _, err := mime.ParseMediaType(f.ContentType); err != nil || !strings.Contains(kind, "/") || strings.ContainsAny(f.ContentType, "\r\n") {
		return usageErrorf("--content-type needs a type such as text/plain, not %q", f.ContentType)
	}
	if f.Timeout < 0 {
		return usageErrorf("--timeout cannot be negative")
	}
	return refuseFlags(cmd, "needs a command; with --http, the worker reads the file that the header Lastcall-Notice-File names", "notice-signal", "stop-signal")
}

func isHTTP(u *url.URL) bool {
	_, badPort := strconv.ParseUint(cmp.Or(u.Port(), "80"), 10, 16)
	return (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != "" && badPort == nil
}

// refuseFlags fails if one of these flags was given.
func refuseFlags(cmd *cobra.Command, why string, names ...string) error {
	if n := slices.IndexFunc(names, cmd.Flags().Changed); n >= 0 {
		return usageErrorf("--%s %s", names[n], why)
	}
	return nil
}

// untilAskedToFinish ends at a signal that asks a program to end. Only a further SIGINT
// kills: supervisors repeat the others without meaning anything new by it.
func untilAskedToFinish(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGQUIT)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		<-signals
		signal.Reset(syscall.SIGINT)
		cancel()
		warn("finishing the open poll and the messages in hand; Ctrl-C ends them now")
	}()
	return ctx
}
