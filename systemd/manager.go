package systemd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
)

// callTimeout leaves room for a reload, during which systemd answers nobody.
const callTimeout = 30 * time.Second

// call is connect for a question that systemd answers at once.
func call(ctx context.Context, what string, use func(context.Context, *dbus.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return connect(ctx, what, use)
}

// connect gives use a connection of its own. A drain can last for hours, and one
// kept open would not outlive an upgrade of systemd or D-Bus.
func connect(ctx context.Context, what string, use func(context.Context, *dbus.Conn) error) error {
	conn, err := dbus.NewWithContext(ctx)
	if err != nil {
		return fmt.Errorf("%s: cannot reach systemd: %w", what, err)
	}
	defer conn.Close()
	if err := use(ctx, conn); err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

// ShuttingDown reports whether the system is powering off or rebooting.
func ShuttingDown(ctx context.Context) (bool, error) {
	state, err := systemState(ctx)
	return state == "stopping", err
}

// Booted reports whether the boot has finished, user data included. A host without
// systemd counts as booted.
func Booted(ctx context.Context) (bool, error) {
	if _, err := os.Stat("/run/systemd/system"); errors.Is(err, fs.ErrNotExist) {
		return true, nil
	}
	state, err := systemState(ctx)
	return state == "running" || state == "degraded", err
}

func systemState(ctx context.Context) (state string, err error) {
	err = call(ctx, "read the system's state", func(ctx context.Context, conn *dbus.Conn) error {
		answer, err := conn.SystemStateContext(ctx)
		if err == nil {
			state, _ = answer.Value.Value().(string)
		}
		return err
	})
	return state, err
}
