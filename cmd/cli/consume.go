package cli

import (
	"context"
	"os"
	"os/signal"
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
		Use:     "consume --queue URL [flags] -- CMD [ARG...]",
		GroupID: groupJobs,
		Short:   "Run a command as a job for each SQS message",
		Long: `Run a command as a job for each SQS message, with the body on its standard input
and LASTCALL_MESSAGE_ID, LASTCALL_RECEIVE_COUNT and LASTCALL_ATTRIBUTE_* set.

Exit 0 deletes the message. A failure leaves it to the queue's visibility timeout
and dead-letter rules, and a drain that stops the command returns it at once.
Messages are received only while the instance is serving.

SIGTERM or Ctrl-C stops receiving, and lets running commands finish.`,
		Example: "  lastcall consume --queue \"$QUEUE_URL\" --concurrency 4 -- ./encode",
	}
	consumer := consume.Consumer{Log: warn}
	stopping := takesCommand(cmd)
	cmd.Flags().StringVar(&consumer.QueueURL, "queue", "", "the queue's `URL` (required)")
	cmd.Flags().IntVar(&consumer.Concurrency, "concurrency", 1, "run up to `N` commands at once")
	cmd.Flags().DurationVar(&consumer.Poll, "poll", consume.MaxPoll, "let one receive wait up to `D`, which a drain waits out")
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
		if consumer.Program, err = job.Find(args); err != nil {
			return err
		}
		if consumer.Session, err = cloud.Load(cmd.Context()); err != nil {
			return err
		}
		consumer.Daemon, consumer.Stopping = client, *stopping
		surviveClosedOutput()
		return consumer.Run(untilAskedToFinish(cmd.Context()))
	})
}

// untilAskedToFinish ends at SIGTERM or SIGINT. Only a further SIGINT kills:
// supervisors repeat SIGTERM without meaning anything new by it.
func untilAskedToFinish(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT)
	go func() {
		<-signals
		signal.Reset(syscall.SIGINT)
		cancel()
		warn("finishing the open poll and the running commands; Ctrl-C kills them")
	}()
	return ctx
}
