package route53

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/route53/types"

	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/when"
)

const (
	// addressHandover is how long a host may take to see that it has lost an Elastic IP, which
	// it looks at once a minute, and to take that out of DNS.
	addressHandover = 90 * time.Second
	// guardEvery is the shortest time between two reads during a handover.
	guardEvery = 5 * time.Second
)

// A handover is an entry that the step is about to add. If that is in DNS already, whoever
// had it before may be about to remove it, and cannot tell that it has been taken over. That
// is the host which an Elastic IP came from, or the step which the config named the record in.
type handover struct {
	Entry

	seen  bool
	found []types.ResourceRecordSet // those that held the value before the step came
}

// see takes in the record. Only the first sight of it is from before the step's own changes.
func (h *handover) see(sets []types.ResourceRecordSet) {
	if !h.seen {
		h.seen, h.found = true, h.holders(sets)
	}
}

// guard puts the value back whenever it goes, until its last owner has had time to let go.
func (s *Step) guard(ctx context.Context, env *drain.Env, h *handover, since time.Time) error {
	if len(h.found) == 0 {
		return nil
	}
	until := since.Add(guardEvery) // the steps of one host enter side by side
	if usesPublicIP(s.Value) && !h.owns(h.found[0], env.Instance.ID) {
		until = since.Add(addressHandover)
	}
	// All the hosts of a record may be doing this, as they also find what a restore has added.
	pause := max(guardEvery, time.Duration(countValues(h.found))*turn)
	for time.Now().Before(until) {
		if !when.Sleep(ctx, min(pause, time.Until(until))) {
			return context.Cause(ctx)
		}
		if _, err := h.add(ctx, env, func([]types.ResourceRecordSet) ([]types.ResourceRecordSet, error) { return h.found, nil }); err != nil {
			return err
		}
	}
	return nil
}
