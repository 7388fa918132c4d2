package loader

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/unicode/norm"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/agent/probe"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/words"
)

// commonKeys are those that every step takes.
type commonKeys struct {
	Type    string         `mapstructure:"type"`
	Name    string         `mapstructure:"name"`
	Phase   drain.Phase    `mapstructure:"phase" oneof:"cordon stop flush"`
	After   []string       `mapstructure:"after"`
	Timeout time.Duration  `mapstructure:"timeout"`
	Reasons []drain.Reason `mapstructure:"reasons" oneof:"spot hibernate lifecycle rebalance maintenance shutdown manual"`
}

// A step is a Spec that still knows where it was written.
type step struct {
	drain.Spec
	entries map[string]value
}

func (l *loader) specs(items []value) (specs []drain.Spec) {
	var all []*step
	var names []label
	for _, item := range items {
		s := l.step(item)
		all, names = append(all, s), append(names, label{&s.Name, s.Type.Name, s.entries["name"]})
	}
	l.name(names)
	l.order(all)
	for _, s := range all {
		specs = append(specs, s.Spec)
	}
	return specs
}

// step reads as much as it can, so that one mistake hides or causes no other.
func (l *loader) step(item value) *step {
	s, keys := &step{entries: l.entries(item, reflect.TypeFor[commonKeys]())}, fields(reflect.TypeFor[commonKeys]())
	var typeNames []string
	given, hasType := s.entries["type"]
	for _, typ := range l.types {
		if typeNames = append(typeNames, typ.Name); hasType && lower(given.node.Value) == typ.Name {
			s.Type, s.Step = typ, typ.New()
			maps.Copy(keys, fields(reflect.TypeOf(s.Step).Elem()))
		}
	}
	if s.Step == nil {
		if hasType {
			l.complain(given, "%s is not known%s", given.quote(given.node.Value), words.Suggest(lower(given.node.Value), typeNames))
		} else if s.entries != nil {
			l.complain(item, `has no "type:"%s`, words.Suggest("", typeNames))
		}
		maps.DeleteFunc(s.entries, func(key string, _ value) bool { return key == "type" || keys[key].Type == nil })
	}
	s.entries = l.known(s.entries, keys)
	common, before := commonKeys{Phase: s.Type.Phase, Timeout: s.Type.Timeout}, len(l.problems)
	l.decode(item, s.entries, &common)
	s.Name, s.Phase, s.After, s.Timeout, s.Reasons = common.Name, common.Phase, common.After, common.Timeout, common.Reasons
	_, s.TimeoutGiven = s.entries["timeout"]
	if reasons, given := s.entries["reasons"]; given && len(s.Reasons) == 0 && len(l.problems) == before {
		l.complain(reasons, "is empty; name the notices to run for, or remove it to run for all")
	}
	if s.Step != nil {
		l.decode(item, s.entries, s.Step)
	}
	return s
}

func (l *loader) probes(items []value) []config.Probe {
	probes, names, want := make([]config.Probe, len(items)), []label{}, reflect.TypeFor[config.Probe]()
	for i, item := range items {
		p, before := (*probe.Settings)(&probes[i]), len(l.problems)
		entries := l.known(l.entries(item, want), fields(want))
		l.decode(item, entries, p)
		for j := before; j < len(l.problems) && p.Name != ""; j++ {
			l.problems[j].text = fmt.Sprintf("probe %s: %s", item.quote(p.Name), l.problems[j].text)
		}
		p.Interval, names = cmp.Or(p.Interval, p.DefaultInterval()), append(names, label{&p.Name, p.Kind(), entries["name"]})
	}
	l.name(names)
	return probes
}

// A label is the name of an item in a list, the kind of that item, and its "name" key.
type label struct {
	name *string
	kind string
	at   value
}

// name keeps names unique, and calls an item without one after its kind: "command",
// "command-2" and so on.
func (l *loader) name(labels []label) {
	taken := map[string]value{}
	for _, each := range labels {
		if first, twice := taken[lower(*each.name)]; twice && *each.name != "" {
			l.complain(each.at, "%q is taken at %s:%d; choose another name", *each.name, first.file, first.line)
		}
		*each.name, taken[lower(*each.name)] = norm.NFC.String(*each.name), each.at
	}
	for _, each := range labels {
		for n := 1; *each.name == "" && each.kind != ""; n++ {
			name := strings.TrimSuffix(fmt.Sprint(each.kind, "-", n), "-1")
			if _, twice := taken[name]; !twice {
				*each.name, taken[name] = name, each.at
			}
		}
	}
}

// order checks that every "after" can be honoured, and spells its names as their steps do.
func (l *loader) order(all []*step) {
	named, done := map[string]*step{}, map[*step]bool{}
	for _, s := range all {
		named[lower(s.Name)] = s
	}
	var walk func(s *step, path []string)
	walk = func(s *step, path []string) {
		if done[s] {
			return
		}
		at, written := s.entries["after"], s.After
		done[s], path, s.After = true, append(path, s.Name), nil
		for _, name := range written {
			switch other := named[lower(name)]; {
			case len(l.problems) == maxListed || other != nil && slices.Contains(s.After, other.Name):
			case other == nil:
				others := slices.DeleteFunc(slices.Sorted(maps.Keys(named)), func(n string) bool { return named[n] == s })
				l.complain(at, "%s names no step%s", at.quote(name), cmp.Or(words.Suggest(lower(name), others), ", and there is no other to wait for"))
			case s.Step != nil && slices.Index(drain.Phases, other.Phase) > slices.Index(drain.Phases, s.Phase):
				l.complain(at, `%q runs in the later phase %s; give this step "phase: %[2]s", or that one "phase: %s"`, other.Name, other.Phase, s.Phase)
			case slices.Contains(path, other.Name):
				l.complain(at, "the steps would wait for each other (%s after %s); remove one link", strings.Join(path[slices.Index(path, other.Name):], " after "), other.Name)
			default:
				s.After = append(s.After, other.Name)
				walk(other, path)
			}
		}
	}
	for _, s := range all {
		walk(s, nil)
	}
}
