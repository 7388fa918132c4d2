package sim

import (
	"context"
	"time"

	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/agent/loop"
	"github.com/lastcalld/lastcall/internal/when"
)

// AddProbe gives the daemon a probe that is answered by ask. Each answer takes lag to
// arrive, and is that old by then.
func (n *Node) AddProbe(probe agent.Probe, interval, lag time.Duration, ask func() (bool, error)) {
	switch configured := (config.Probe{Name: probe.Name, Interval: interval}); probe.Kind {
	case agent.BusyProbe:
		n.Config.Busy = append(n.Config.Busy, configured)
	case agent.ReadyProbe:
		n.Config.Ready = append(n.Config.Ready, configured)
	default: // the daemon asks systemd without being told to
	}
	if n.Looks == nil {
		n.Looks = loop.Looks{}
	}
	n.Looks[probe] = func(ctx context.Context) (bool, error) {
		answer, err := ask()
		when.Sleep(ctx, lag)
		return answer, err
	}
}
