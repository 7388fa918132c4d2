package loop

import (
	"context"

	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/internal/proc"
)

// Looks has the function that asks each probe. One that is missing answers true.
type Looks map[agent.Probe]func(context.Context) (bool, error)

func (l *Loop) look(probe agent.Probe) {
	l.tasks.Go(func() {
		looked := agent.Looked{Probe: probe, Answer: true}
		if look := l.opts.Looks[probe]; look != nil {
			looked.Answer, looked.Err = look(l.ctx)
		}
		l.post(looked)
	})
}

// watch reports the exit of a process once, however many jobs are tied to it.
func (l *Loop) watch(process proc.ID) {
	if l.watched[process] {
		return
	}
	l.watched[process] = true
	l.tasks.Go(func() {
		if process.Wait(l.ctx) == nil {
			l.deliver(delivery{before: func() { delete(l.watched, process) }, event: agent.ProcessExited{Process: process}})
		}
	})
}
