package systemd

import (
	"context"
	"errors"
	"fmt"

	"github.com/coreos/go-systemd/v22/dbus"

	"github.com/lastcalld/lastcall/internal/proc"
)

// A Unit is the full name of a systemd unit.
type Unit string

// List names units in a sentence, briefly.
func List(units []Unit) string {
	switch len(units) {
	case 0:
		return "no unit"
	case 1:
		return string(units[0])
	case 2:
		return fmt.Sprintf("%s and %s", units[0], units[1])
	}
	return fmt.Sprintf("%s and %d more units", units[0], len(units)-1)
}

// Stop begins to stop the unit and no other. It ignores the order of units: at
// power-off that makes every stop wait for lastcall's own, which waits for the drain.
func (u Unit) Stop(ctx context.Context) error {
	return call(ctx, "stop "+string(u), func(ctx context.Context, conn *dbus.Conn) error {
		_, err := conn.StopUnitContext(ctx, string(u), "ignore-dependencies", nil)
		return err
	})
}

// Kill sends SIGKILL to all of the unit's processes.
func (u Unit) Kill(ctx context.Context) error {
	return call(ctx, "kill "+string(u), func(ctx context.Context, conn *dbus.Conn) error {
		return conn.KillUnitWithTarget(ctx, string(u), dbus.All, int32(proc.Kill))
	})
}

// Start starts the units side by side, queued in this order, and returns once they
// have finished starting. It does not wait for a one-off unit, whose start is its work.
func Start(ctx context.Context, units []State) error {
	return connect(ctx, "start the units", func(ctx context.Context, conn *dbus.Conn) error {
		var errs []error
		results := make([]chan string, len(units))
		for i, state := range units {
			result := make(chan string, 1)
			if _, err := conn.StartUnitContext(ctx, string(state.Unit), "replace", result); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", state.Unit, err))
			} else if !state.OneOff {
				results[i] = result
			}
		}
		for i, result := range results {
			if result == nil {
				continue
			}
			select {
			case outcome := <-result:
				if outcome != "done" {
					errs = append(errs, fmt.Errorf("the start of %s ended as %q; see journalctl -u %[1]s", units[i].Unit, outcome))
				}
			case <-ctx.Done():
				return errors.Join(append(errs, fmt.Errorf("%s is still starting: %w", units[i].Unit, context.Cause(ctx)))...)
			}
		}
		return errors.Join(errs...)
	})
}
