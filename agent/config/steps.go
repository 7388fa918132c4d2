package config

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/go-viper/mapstructure/v2"
	"go.yaml.in/yaml/v3"

	"github.com/lastcalld/lastcall/drain"
)

// A stepNode is an item of "steps", kept until every file has been read.
type stepNode struct {
	at   place
	node *yaml.Node
}

// commonKeys are those that every step takes.
type commonKeys struct {
	Type    string         `mapstructure:"type"`
	Name    string         `mapstructure:"name"`
	Phase   drain.Phase    `mapstructure:"phase"`
	After   []string       `mapstructure:"after"`
	Timeout time.Duration  `mapstructure:"timeout"`
	Reasons []drain.Reason `mapstructure:"reasons"`
}

// A step is a Spec that still knows where it was written.
type step struct {
	drain.Spec
	at      place
	entries []entry
}

func (s *step) find(key string) int {
	return slices.IndexFunc(s.entries, func(e entry) bool { return e.key == key })
}

func (s *step) place(key string) place {
	if i := s.find(key); i >= 0 {
		return s.at.child(key, s.entries[i].line)
	}
	return s.at.child(key, s.at.line)
}

func (r *reader) typeNames() (names []string) {
	for _, typ := range r.types {
		names = append(names, typ.Name)
	}
	return names
}

func (r *reader) specs(nodes []stepNode) (specs []drain.Spec) {
	if len(nodes) > MaxSteps {
		r.complain(nodes[MaxSteps].at, "there are more steps than the limit of %d", MaxSteps)
		return nil
	}
	all := make([]*step, len(nodes))
	for i, node := range nodes {
		all[i] = r.step(node)
	}
	r.order(all, r.name(all))
	for _, s := range all {
		specs = append(specs, s.Spec)
	}
	return specs
}

// step reads as much as it can, so that one mistake hides or causes no other.
func (r *reader) step(from stepNode) *step {
	s := &step{at: from.at}
	if from.node.Kind == yaml.MappingNode {
		s.entries = r.entries(s.at, from.node, 0)
	}
	known := fields(reflect.TypeFor[commonKeys]())
	var common commonKeys
	values := r.keys(s.at, slices.DeleteFunc(slices.Clone(s.entries), func(e entry) bool { return known[e.key].Type == nil }), known)
	r.decode(s.at, values, &common)
	s.Name, s.After, s.Reasons = common.Name, common.After, common.Reasons
	if s.find("type") < 0 {
		r.complain(s.at, `has no "type:"; %s`, suggest("", r.typeNames()))
	}
	index := slices.Index(r.typeNames(), common.Type)
	if index < 0 {
		return s
	}
	s.Type = r.types[index]
	s.Phase, s.Timeout, s.Step = cmp.Or(common.Phase, s.Type.Phase), s.Type.Timeout, s.Type.New()
	if values["timeout"] != nil {
		s.Timeout, s.TimeoutGiven = common.Timeout, true
	}
	if values["reasons"] != nil && len(s.Reasons) == 0 {
		r.complain(s.place("reasons"), "is empty; name the notices to run for, or remove it to run for all")
	}

	options := slices.DeleteFunc(slices.Clone(s.entries), func(e entry) bool { return known[e.key].Type != nil })
	maps.Copy(known, fields(reflect.TypeOf(s.Step).Elem()))
	values = r.keys(s.at, options, known)
	r.decode(s.at, values, s.Step)
	r.validate(s, func(key string) bool {
		return slices.ContainsFunc(options, func(e entry) bool { return values[e.key] == nil && nearest(e.key, []string{key}) != "" })
	})
	return s
}

func (r *reader) decode(at place, values map[string]any, into any) {
	decoder, err := mapstructure.NewDecoder(&mapstructure.DecoderConfig{Result: into, ZeroFields: true})
	if err == nil {
		err = decoder.Decode(values)
	}
	if err != nil {
		r.complain(at, "%v", err)
	}
}

// validate places the step's own errors, but for those that only follow from a
// key that was misspelt or could not be read.
func (r *reader) validate(s *step, unread func(key string) bool) {
	validator, ok := s.Step.(drain.Validator)
	if !ok {
		return
	}
	err := validator.Validate()
	if err == nil {
		return
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		key, text, keyed := strings.Cut(line, ": ")
		if !keyed || strings.Contains(key, " ") {
			r.complain(s.at, "%s", line)
		} else if !unread(key) {
			r.complain(s.place(key), "%s", text)
		}
	}
}

// name gives each step without a name that of its type: "command", "command-2"
// and so on. It returns the steps by their names in lower case.
func (r *reader) name(all []*step) map[string]*step {
	named := map[string]*step{}
	for _, s := range all {
		if first := named[strings.ToLower(s.Name)]; first != nil {
			r.complain(s.place("name"), "%q is taken by the step at %s:%d; choose another", s.Name, first.at.file, first.at.line)
		} else if s.Name != "" {
			named[strings.ToLower(s.Name)] = s
		}
	}
	for _, s := range all {
		if s.Name == "" && s.Step != nil {
			s.Name = s.Type.Name
			for n := 2; named[s.Name] != nil; n++ {
				s.Name = fmt.Sprintf("%s-%d", s.Type.Name, n)
			}
			named[s.Name] = s
		}
	}
	return named
}

// order checks that every "after" can be honoured.
func (r *reader) order(all []*step, named map[string]*step) {
	names := slices.Sorted(maps.Keys(named))
	rank := func(s *step) int { return slices.Index(drain.Phases, s.Phase) }
	for _, s := range all {
		if len(s.After) > MaxSteps {
			r.complain(s.place("after"), "has more names than the limit of %d", MaxSteps)
			s.After = nil
		}
		var after []string
		for _, name := range s.After {
			name = strings.ToLower(strings.TrimSpace(name))
			switch other := named[name]; {
			case r.givenUp:
			case other == nil && len(names) < 2:
				r.complain(s.place("after"), "%s names no step, and there is no other to wait for", quote(name))
			case other == nil:
				others := slices.DeleteFunc(slices.Clone(names), func(n string) bool { return named[n] == s })
				r.complain(s.place("after"), "%s names no step; %s", quote(name), suggest(name, others))
			case s.Step != nil && rank(other) > rank(s):
				r.complain(s.place("after"), "%q runs in the later phase %s; give this step \"phase: %[2]s\", or that one \"phase: %s\"", other.Name, other.Phase, s.Phase)
			case !slices.Contains(after, other.Name):
				after = append(after, other.Name)
			}
		}
		s.After = after
	}

	done := map[*step]bool{}
	var walk func(s *step, path []string)
	walk = func(s *step, path []string) {
		if start := slices.Index(path, s.Name); start >= 0 {
			r.complain(s.place("after"), "the steps would wait for each other (%s after %s); remove one link", strings.Join(path[start:], " after "), s.Name)
		} else if !done[s] {
			for _, name := range s.After {
				walk(named[strings.ToLower(name)], append(path, s.Name))
			}
			done[s] = true
		}
	}
	for _, s := range all {
		walk(s, nil)
	}
}
