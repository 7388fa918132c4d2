package systemd

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/coreos/go-systemd/v22/dbus"

	"github.com/lastcalld/lastcall/internal/proc"
)

// These are drop-ins because systemd lets none of the settings be changed over
// D-Bus on a unit that runs. The stop timer matters without a stop job too: a
// service starts it by sending STOPPING=1.
const (
	noRestart = `# Written by lastcall for a drain, and removed after it.
[Service]
Restart=no
RestartForceExitStatus=
TimeoutStopSec=infinity
`
	// SIGCONT harms no process, and systemd still waits until all have exited.
	noSignals = `# lastcall sends the signals itself, to the main process first.
KillMode=control-group
KillSignal=SIGCONT
SendSIGHUP=no
`
)

// dropIn lies under /run, so no reboot finds it, and sorts after the user's own.
func (u Unit) dropIn() string {
	return filepath.Join("/run/systemd/system", string(u)+".d", "zz-lastcall-drain.conf")
}

// KeepDown keeps systemd from restarting the services among these units, and from
// killing them at their stop timeout, until Revert.
func KeepDown(ctx context.Context, units []Unit) error { return override(ctx, units, noRestart) }

// TakeOverStop is KeepDown, and also makes the caller responsible for ending the
// services' processes. At a stop systemd then runs ExecStop= and waits, but
// signals nothing.
func TakeOverStop(ctx context.Context, units []Unit) error {
	return override(ctx, units, noRestart+noSignals)
}

// TakenOver reports whether TakeOverStop is in effect. KillSignal and StopTimeout
// are then not the unit's own.
func (s State) TakenOver() bool { return s.KillSignal == proc.Signal(syscall.SIGCONT) }

func override(ctx context.Context, units []Unit, settings string) error {
	return call(ctx, "change the settings of "+List(units), func(ctx context.Context, conn *dbus.Conn) error {
		var errs []error
		for _, u := range units {
			if filepath.Ext(string(u)) == ".service" {
				errs = append(errs, os.MkdirAll(filepath.Dir(u.dropIn()), 0o755), os.WriteFile(u.dropIn(), []byte(settings), 0o644))
			}
		}
		return errors.Join(append(errs, conn.ReloadContext(ctx))...)
	})
}

// Revert gives the units their own settings back, if they have lost them.
func Revert(ctx context.Context, units []Unit) error {
	for _, u := range units {
		if err := os.Remove(u.dropIn()); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		_ = os.Remove(filepath.Dir(u.dropIn())) // unless it holds the user's drop-ins
	}
	return call(ctx, "restore the settings of "+List(units), func(ctx context.Context, conn *dbus.Conn) error {
		// Ask systemd, as an earlier call may have removed the files and got no further.
		for _, u := range units {
			all, err := conn.GetUnitPropertiesContext(ctx, string(u))
			if err != nil {
				return err
			}
			if slices.Contains(property[[]string](all, "DropInPaths"), u.dropIn()) {
				return conn.ReloadContext(ctx)
			}
		}
		return nil
	})
}
