package consume

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud/checkpoint"
	"github.com/lastcalld/lastcall/cmd/cli/job"
)

// A Command is the Worker that runs a program for each message, with the body on its
// standard input and the rest in variables.
type Command struct {
	Runner *job.Runner

	running atomic.Int64 // messages that the Runner knows of
}

func (*Command) warm() bool { return false }

func (c *Command) room(_ context.Context, now load) (int, error) {
	n, limit := c.Runner.Room()
	if n == 0 {
		return 0, fmt.Errorf("%w: %s", job.ErrNoRoom, limit)
	}
	return n - now.asked - max(now.working-int(c.running.Load()), 0), nil
}

func (c *Command) work(t *task) result {
	c.running.Add(1)
	defer c.running.Add(-1)
	ran, err := c.Runner.Run(t.job.Load(), job.Command{
		Env: variables(t), Stdin: strings.NewReader(aws.ToString(t.Body)), WatchDir: t.folder, Exited: t.freeSlot,
	})
	switch {
	case errors.Is(err, job.ErrNoRoom):
		return result{verdict: notReady, why: err}
	case errors.Is(err, syscall.E2BIG):
		return result{verdict: failed, why: errors.New("its attributes do not fit in variables, which hold 128 KiB each")}
	case err != nil:
		return result{verdict: broken, why: err}
	case ran.Done():
		return result{verdict: done}
	}

	res := result{verdict: cutOff, unfinished: ran.Told || ran.Status == job.StatusUnfinished, doubt: ran.CutWriter}
	switch outcome := ran.Outcome(); {
	case outcome == api.JobFailed:
		res.verdict, res.why = failed, fmt.Errorf("its command exited %d", ran.Status)
	case outcome == api.JobHandedBack:
		res.verdict, res.why = handedBack, fmt.Errorf("its command exited %d after a notice", ran.Status)
	case ran.Stopped:
		res.why = context.Cause(t.stopping)
	default:
		res.why = errors.New("its command was told to end")
	}
	return res
}

// Besides letters, digits and "_", SQS allows only these two in an attribute's name.
var underscores = strings.NewReplacer("-", "_", ".", "_")

func variables(t *task) []string {
	all := []string{
		"LASTCALL_QUEUE_URL=" + t.queue.URL,
		"LASTCALL_MESSAGE_ID=" + t.id,
		"LASTCALL_MESSAGE_GROUP_ID=" + t.attribute(types.MessageSystemAttributeNameMessageGroupId),
		"LASTCALL_RECEIVE_COUNT=" + t.attribute(types.MessageSystemAttributeNameApproximateReceiveCount),
	}
	if t.folder != "" {
		all = append(all, checkpoint.Variable+"="+t.folder)
	}
	taken := map[string]bool{}
	for _, attribute := range slices.Sorted(maps.Keys(t.MessageAttributes)) {
		name := "LASTCALL_ATTRIBUTE_" + underscores.Replace(strings.ToUpper(attribute))
		for taken[name] {
			name += "_"
		}
		taken[name] = true
		value := t.MessageAttributes[attribute]
		all = append(all, name+"="+aws.ToString(value.StringValue)+base64.StdEncoding.EncodeToString(value.BinaryValue))
	}
	return all
}
