package watcher

import (
	"cmp"
	"context"
	"time"

	"github.com/lastcalld/lastcall/agent"
)

// shortestSleep tells hibernation from the noise between two clocks.
const shortestSleep = time.Second

func (w *Watcher) identityPeriod() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.instance.ID == "" {
		return w.Interval
	}
	return maintenanceEvery * w.Interval
}

// pollIdentity reads who the instance is. That is repeated, since an Elastic IP can be
// attached at any time, and a start changes more.
func (w *Watcher) pollIdentity(ctx context.Context, reader Reader) {
	if err := w.identify(ctx, reader); err != nil && ctx.Err() == nil {
		w.Report(agent.Unidentified{})
	}
}

func (w *Watcher) identify(ctx context.Context, reader Reader) error {
	instance, err := reader.Identify(ctx)
	addressUnread := instance.PublicIP == "" && err == nil && w.mayStillHaveAddress(ctx, reader)
	w.mu.Lock()
	before := w.instance
	instance.Started = cmp.Or(instance.Started, before.Started) // unknown while the identity document fails
	sameStart := before.ID == instance.ID && (before.Started.IsZero() || before.Started.Equal(instance.Started))
	if sameStart && addressUnread {
		instance.PublicIP = before.PublicIP
	}
	if err == nil {
		w.instance = instance
	}
	w.mu.Unlock()

	if before.ID == "" && ctx.Err() == nil {
		w.note("identity", err) // later, the other paths are quicker to tell
	}
	if err != nil || instance == before {
		return err
	}
	w.onDemand.Store(instance.OnDemand)
	w.Report(agent.Identified{Instance: instance})
	if !sameStart {
		w.generation.Add(1)
	}
	return nil
}

// mayStillHaveAddress tells a failed read of the public address from its loss, which only
// a 404 shows. DNS must not keep an address that is lost, nor drop one that is not.
func (w *Watcher) mayStillHaveAddress(ctx context.Context, reader Reader) bool {
	w.mu.Lock()
	had := w.instance.PublicIP != ""
	w.mu.Unlock()
	if !had {
		return false
	}
	item, err := reader.Get(ctx, "public-ipv4")
	return err != nil || item.Found
}

// checkWake notices a return from hibernation.
func (w *Watcher) checkWake(ctx context.Context, reader Reader) {
	slept := w.Host.Slept()
	w.mu.Lock()
	woke := slept-w.slept >= shortestSleep
	if woke {
		w.slept, w.awake = slept, time.Now()
	}
	w.mu.Unlock()
	if woke {
		w.Woke()
		// First the new addresses, which a restore needs. If that fails, the next
		// poll of the identity brings them.
		_ = w.identify(ctx, reader)
		w.Report(agent.Woke{})
		w.generation.Add(1)
	}
}

func (w *Watcher) awakeSince() time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.awake
}
