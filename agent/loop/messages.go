package loop

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud/queue"
)

// returnTimeout bounds the attempts to return a message, which the hook waits for.
// After it the message's lease is soon over anyway.
const returnTimeout = 15 * time.Second

// keep returns the message's lease, which it starts if there is none.
func (l *Loop) keep(message api.Message) *queue.Lease {
	url := message.QueueURL
	if l.queues[url] == nil {
		l.queues[url] = queue.New(l.aws, url)
	}
	if l.kept[message] == nil {
		l.kept[message] = l.queues[url].Keep(l.ctx, message.ReceiptHandle, func(err error) {
			l.opts.Log.Warn("cannot keep a message invisible", zap.String("queue", url), zap.Error(err))
		})
		l.tasks.Go(l.kept[message].Wait)
	}
	return l.kept[message]
}

func (l *Loop) release(release agent.ReleaseMessage) {
	lease := l.keep(release.Message)
	lease.Stop()
	delete(l.kept, release.Message)
	if release.Return {
		l.tasks.Go(func() {
			ctx, cancel := context.WithTimeout(l.ctx, returnTimeout)
			defer cancel()
			err := lease.Return(ctx, 0)
			l.post(agent.MessageReturned{Job: release.Job, Err: err})
		})
	}
}
