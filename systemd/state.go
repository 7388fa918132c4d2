package systemd

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"

	"github.com/lastcalld/lastcall/internal/proc"
)

// longestTimeout stands for systemd's "infinity".
const longestTimeout = 365 * 24 * time.Hour

// A State is a unit as systemd sees it at one moment.
type State struct {
	Unit       Unit   // its own name, where an alias was asked for
	Load       string // "loaded", "not-found", "masked", ...
	Active     string // "active", "deactivating", "inactive", ...
	Invocation string // differs each time the unit is started
	MainPID    int    // zero is none
	OneOff     bool   // it is "starting" for as long as it works, and then ends
	TimedOut   bool   // systemd killed it at its own timeout
	// Queued is the job that systemd has for the unit: "start", "stop", ... or "".
	Queued string

	KillSignal  proc.Signal
	StopTimeout time.Duration
	ExecStop    []string // a command line each

	// Triggers are the sockets, timers and paths that would start the unit again.
	Triggers []Unit
	// Dependents stop with the unit: they are PartOf= it, or bound to it.
	Dependents []Unit

	stage      string // systemd's SubState
	controlPID int
	cgroup     string
}

// Loaded reports whether the unit exists and can be started.
func (s State) Loaded() bool { return s.Load == "loaded" }

// Down reports whether the unit is neither running nor on its way up or down.
func (s State) Down() bool { return s.Active == "inactive" || s.Active == "failed" }

// Starting reports whether the unit is on its way up, or waits for its turn to start.
func (s State) Starting() bool {
	return s.Active == "activating" || s.Queued == "start" || s.Queued == "restart"
}

// Stopping reports whether the unit is on its way down.
func (s State) Stopping() bool { return s.Active == "deactivating" }

// AwaitsExit reports whether a stop has reached the stage at which systemd signals
// the unit's processes and waits for them. ExecStop= and ExecStopPost= do not run then.
func (s State) AwaitsExit() bool { return s.stage == "stop-sigterm" || s.stage == "final-sigterm" }

// Processes returns the pids in the unit's cgroup, and in those beneath it.
func (s State) Processes() (pids []int, err error) {
	if s.cgroup == "" {
		return nil, nil
	}
	root := "/sys/fs/cgroup"
	if _, err := os.Stat(root + "/systemd"); err == nil { // the host was booted with version 1 cgroups
		root += "/systemd"
	}
	err = filepath.WalkDir(root+s.cgroup, func(path string, entry fs.DirEntry, err error) error {
		var listed []byte
		if err == nil && entry.Name() == "cgroup.procs" {
			listed, err = os.ReadFile(path)
		}
		for field := range strings.FieldsSeq(string(listed)) {
			if pid, _ := strconv.Atoi(field); pid > 0 {
				pids = append(pids, pid)
			}
		}
		// A cgroup goes with its last process, and a threaded one lists none.
		if err == nil || errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENODEV) || errors.Is(err, syscall.EOPNOTSUPP) {
			return nil
		}
		return fmt.Errorf("list the processes of %s: %w", s.Unit, err)
	})
	return pids, err
}

// State asks systemd about the unit. One that does not exist is no error.
func (u Unit) State(ctx context.Context) (State, error) {
	states, err := States(ctx, u)
	if err != nil {
		return State{}, err
	}
	return states[0], nil
}

// States is State for several units, in their order.
func States(ctx context.Context, units ...Unit) (states []State, err error) {
	err = call(ctx, "look at "+List(units), func(ctx context.Context, conn *dbus.Conn) error {
		states, err = readStates(ctx, conn, units)
		return err
	})
	return states, err
}

func readStates(ctx context.Context, conn *dbus.Conn, units []Unit) ([]State, error) {
	states := make([]State, len(units))
	var jobs []dbus.JobStatus
	for i, unit := range units {
		all, err := conn.GetAllPropertiesContext(ctx, string(unit))
		if err != nil {
			return nil, err
		}
		states[i] = stateOf(all)
		if job := property[[]any](all, "Job"); len(job) > 0 && job[0] != uint32(0) && jobs == nil {
			if jobs, err = conn.ListJobsContext(ctx); err != nil {
				return nil, err
			}
		}
		if at := slices.IndexFunc(jobs, func(job dbus.JobStatus) bool { return Unit(job.Unit) == states[i].Unit }); at >= 0 {
			states[i].Queued = jobs[at].JobType
		}
	}
	return states, nil
}

func stateOf(all map[string]any) State {
	stopTimeout := min(property[uint64](all, "TimeoutStopUSec"), uint64(longestTimeout.Microseconds()))
	state := State{
		Unit:        Unit(property[string](all, "Id")),
		Load:        property[string](all, "LoadState"),
		Active:      property[string](all, "ActiveState"),
		Invocation:  hex.EncodeToString(property[[]byte](all, "InvocationID")),
		MainPID:     int(property[uint32](all, "MainPID")),
		OneOff:      property[string](all, "Type") == "oneshot" && !property[bool](all, "RemainAfterExit"),
		TimedOut:    property[string](all, "Result") == "timeout",
		KillSignal:  proc.Signal(property[int32](all, "KillSignal")),
		StopTimeout: time.Duration(stopTimeout) * time.Microsecond,
		Triggers:    unitsIn(all, "TriggeredBy"),
		Dependents:  append(unitsIn(all, "ConsistsOf"), unitsIn(all, "BoundBy")...),
		stage:       property[string](all, "SubState"),
		controlPID:  int(property[uint32](all, "ControlPID")),
		cgroup:      property[string](all, "ControlGroup"),
	}
	for _, command := range property[[][]any](all, "ExecStop") {
		argv, _ := command[1].([]string)
		state.ExecStop = append(state.ExecStop, strings.Join(argv, " "))
	}
	return state
}

func unitsIn(all map[string]any, relation string) (units []Unit) {
	for _, name := range property[[]string](all, relation) {
		units = append(units, Unit(name))
	}
	return units
}

// property is zero for a kind of unit that does not have it.
func property[T any](all map[string]any, name string) T {
	value, _ := all[name].(T)
	return value
}
