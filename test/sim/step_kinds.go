package sim

import (
	"context"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/when"
)

// A Quieter is a Step that is told in cordon to take no more work, and stopped later.
type Quieter struct {
	*Step
	Winding time.Duration // how long it takes to go idle
	Exits   bool          // and then needs no Run
}

// Quiets implements drain.Quieter.
func (Quieter) Quiets(drain.Phase) bool { return true }

// Quiet implements drain.Quieter.
func (q Quieter) Quiet(ctx context.Context, env *drain.Env) (exited bool, err error) {
	if err := drain.Save(env, true); err != nil {
		return false, err
	}
	q.locked(func() { q.taken = true })
	if !when.Sleep(ctx, q.Winding) {
		return false, ctx.Err()
	}
	return q.Exits, nil
}

// A Follower is a Step that goes on after its Run, as one that ships logs does.
type Follower struct {
	*Step

	following int
	report    api.Report
}

// Follow implements drain.Follower.
func (f *Follower) Follow(ctx context.Context, env *drain.Env) error {
	f.locked(func() { f.following++ })
	defer f.locked(func() { f.following-- })
	for {
		select {
		case report := <-env.Reports:
			f.locked(func() { f.report = report })
		case <-ctx.Done():
			return nil
		}
	}
}

// Following reports whether Follow is running, and the last report that it got.
func (f *Follower) Following() (bool, api.Report) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.following > 0, f.report
}
