package loop

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud/queue"
)

// returnPatience bounds the attempts to return a message, which the hook waits for.
// After it the message's lease is soon over anyway.
const returnPatience = 15 * time.Second

// A task is a goroutine that can be ended and waited for.
type task struct {
	end  context.CancelCauseFunc
	done chan struct{}
}

func (l *Loop) queue(url string) *queue.Queue {
	if l.queues[url] == nil {
		l.queues[url] = queue.New(l.aws, url)
	}
	return l.queues[url]
}

func (l *Loop) keep(message api.Message) {
	if l.kept[message] != nil {
		return
	}
	ctx, end := context.WithCancelCause(l.ctx)
	keeping, source := &task{end, make(chan struct{})}, l.queue(message.QueueURL)
	l.kept[message] = keeping
	l.tasks.Go(func() {
		defer close(keeping.done)
		source.Keep(ctx, message.ReceiptHandle, func(err error) {
			l.opts.Log.Warn("cannot keep a message invisible", zap.String("queue", source.URL), zap.Error(err))
		})
	})
}

func (l *Loop) release(release agent.ReleaseMessage) {
	keeping := l.kept[release.Message]
	if keeping != nil {
		keeping.end(nil)
		delete(l.kept, release.Message)
	}
	if !release.Return {
		return
	}
	source := l.queue(release.Message.QueueURL)
	l.tasks.Go(func() {
		if keeping != nil {
			<-keeping.done // a late extension would hide it again
		}
		ctx, cancel := context.WithTimeout(l.ctx, returnPatience)
		defer cancel()
		err := source.Return(ctx, release.Message.ReceiptHandle)
		l.post(func(m *agent.Machine) { m.MessageReturned(release.Job, err) })
	})
}
