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

// States returns the state of the named unit, even if there is no such unit. For a
// glob it returns those of the matching units that systemd has in memory, by name.
func (p Pattern) States(ctx context.Context) (states []State, err error) {
	if !p.IsGlob() {
		return States(ctx, Unit(p))
	}
	err = call(ctx, "look at "+string(p), func(ctx context.Context, conn *dbus.Conn) error {
		listed, err := conn.ListUnitsByPatternsContext(ctx, nil, []string{string(p)})
		if err != nil {
			return err
		}
		var units []Unit
		for _, unit := range listed {
			units = append(units, Unit(unit.Name))
		}
		slices.Sort(units)
		states, err = readStates(ctx, conn, units)
		return err
	})
	return states, err
}

// Active reports whether one of the units is active or starting.
func (p Pattern) Active(ctx context.Context) (bool, error) {
	states, err := p.States(ctx)
	return slices.ContainsFunc(states, func(s State) bool { return !s.Down() && !s.Stopping() }), err
}

// HasChildren reports whether one of the units has a process besides its main one.
// A command that systemd runs for the unit, such as ExecStartPre=, does not count.
func (p Pattern) HasChildren(ctx context.Context) (bool, error) {
	states, err := p.States(ctx)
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
