package consume

import (
	"context"

	"github.com/lastcalld/lastcall/agent/api"
)

// A Worker does the work of messages. Package consume has two: Command and Server.
type Worker interface {
	// room returns how many more messages it can take on top of a load, or why it
	// takes none.
	room(context.Context, load) (int, error)
	// work delivers a message, and returns when its work is over.
	work(*task) result
	// warm reports whether the worker runs by itself, and outlasts its messages.
	warm() bool
}

// A verdict says what becomes of a message.
type verdict int

const (
	done       verdict = iota // it is deleted
	failed                    // it is left to the queue's visibility timeout and dead-letter rules
	handedBack                // the worker left it at a notice, and it goes back at once
	cutOff                    // the worker was told to end, and it goes back at once
	notStarted                // it goes back at once
	notReady                  // nothing has been delivered, and it can be tried again
	broken                    // no message can be delivered, so consume ends
)

var outcomes = map[verdict]api.Outcome{
	done: api.JobFinished, failed: api.JobFailed, handedBack: api.JobHandedBack,
	cutOff: api.JobCutOff, notStarted: api.JobHandedBack, broken: api.JobFailed,
}

// A result is how one delivery ended.
type result struct {
	verdict verdict
	why     error // nil if done

	unfinished bool   // the work can go on from its checkpoint, which is to be stored
	doubt      string // why that checkpoint may be half written
}
