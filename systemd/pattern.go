package systemd

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/dbus"
)

// A Pattern is a unit's full name, or a glob for the names of several.
type Pattern string

var (
	unitKinds    = []string{".service", ".socket", ".target", ".timer", ".path", ".mount", ".scope", ".slice"}
	patternShape = regexp.MustCompile(`^[\w:\\*?[-][\w:.@\\*?[\]!-]*$`)
)

// ParsePattern reads a unit's name or a glob. As for systemctl, ".service" may be left out.
func ParsePattern(name string) (Pattern, error) {
	name = strings.TrimSpace(name)
	if !slices.Contains(unitKinds, path.Ext(name)) {
		name += ".service"
	}
	if strings.Contains(name, "@.") {
		return "", fmt.Errorf("%s is a template; name its instances, as in %s", name, strings.Replace(name, "@.", "@*.", 1))
	}
	if _, err := path.Match(name, ""); err != nil || !patternShape.MatchString(name) || len(name) > 255 {
		return "", fmt.Errorf("%q is neither a unit, such as worker.service, nor a glob, such as worker@*.service", name)
	}
	return Pattern(name), nil
}

// IsGlob reports whether the pattern can stand for more than one unit.
func (p Pattern) IsGlob() bool { return strings.ContainsAny(string(p), "*?[") }

// Matches reports whether the pattern covers a unit.
func (p Pattern) Matches(u Unit) bool {
	matches, _ := path.Match(strings.NewReplacer(`\`, `\\`, "[!", "[^").Replace(string(p)), string(u))
	return matches
}

// list returns the named unit, even if there is no such unit. For a glob it returns
// the matching units that systemd has in memory, by name.
func (p Pattern) list(ctx context.Context, conn *dbus.Conn) ([]dbus.UnitStatus, error) {
	if !p.IsGlob() {
		return conn.ListUnitsByNamesContext(ctx, []string{string(p)})
	}
	listed, err := conn.ListUnitsByPatternsContext(ctx, nil, []string{string(p)})
	slices.SortFunc(listed, func(a, b dbus.UnitStatus) int { return strings.Compare(a.Name, b.Name) })
	return listed, err
}

// states returns the states of the listed units that pick accepts. Reading a state
// costs far more than listing a unit, which matters to a probe.
func (p Pattern) states(ctx context.Context, pick func(context.Context, *dbus.Conn, dbus.UnitStatus) bool) (states []State, err error) {
	err = call(ctx, "look at "+string(p), func(ctx context.Context, conn *dbus.Conn) error {
		listed, err := p.list(ctx, conn)
		if err != nil {
			return err
		}
		var units []Unit
		for _, unit := range listed {
			if pick(ctx, conn, unit) {
				units = append(units, Unit(unit.Name))
			}
		}
		states, err = readStates(ctx, conn, units)
		return err
	})
	return states, err
}

// States returns the state of the named unit, even if there is no such unit, or the
// states of a glob's units.
func (p Pattern) States(ctx context.Context) ([]State, error) {
	return p.states(ctx, func(context.Context, *dbus.Conn, dbus.UnitStatus) bool { return true })
}

// Active reports whether one of the units is active or starting.
func (p Pattern) Active(ctx context.Context) (active bool, err error) {
	err = call(ctx, "look at "+string(p), func(ctx context.Context, conn *dbus.Conn) error {
		listed, err := p.list(ctx, conn)
		active = slices.ContainsFunc(listed, func(unit dbus.UnitStatus) bool {
			state := State{Active: unit.ActiveState}
			return !state.Down() && !state.Stopping()
		})
		return err
	})
	return active, err
}

// HasChildren reports whether one of the units has a process besides its main one.
// A command that systemd runs for the unit, such as ExecStartPre=, does not count.
func (p Pattern) HasChildren(ctx context.Context) (bool, error) {
	states, err := p.states(ctx, mayHaveChildren)
	if err != nil {
		return false, err
	}
	for _, state := range states {
		pids, err := state.Processes()
		if err != nil {
			return false, err
		}
		if slices.ContainsFunc(pids, func(pid int) bool { return pid != state.MainPID && pid != state.controlPID }) {
			return true, nil
		}
	}
	return false, nil
}

// mayHaveChildren rules out the idle worker: a running service with a single process.
func mayHaveChildren(ctx context.Context, conn *dbus.Conn, unit dbus.UnitStatus) bool {
	cgroup, err := conn.GetServicePropertyContext(ctx, unit.Name, "ControlGroup")
	if err != nil || unit.SubState != "running" {
		return true
	}
	path, _ := cgroup.Value.Value().(string)
	pids, err := State{cgroup: path}.Processes()
	return err != nil || len(pids) > 1
}
