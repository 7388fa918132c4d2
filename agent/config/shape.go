package config

import (
	"encoding"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// fields returns a struct's fields by their keys.
func fields(of reflect.Type) map[string]reflect.StructField {
	keys := map[string]reflect.StructField{}
	for field := range of.Fields() {
		switch key, option, _ := strings.Cut(field.Tag.Get("mapstructure"), ","); {
		case option == "squash":
			maps.Copy(keys, fields(field.Type))
		case key != "" && key != "-":
			keys[key] = field
		}
	}
	return keys
}

// leaves is fields with each section opened up, as in "drain.reserve.stop".
func leaves(of reflect.Type) map[string]reflect.StructField {
	keys := fields(of)
	for key, field := range fields(of) {
		if isSection(field.Type) {
			delete(keys, key)
			for inner, leaf := range leaves(field.Type) {
				keys[key+"."+inner] = leaf
			}
		}
	}
	return keys
}

func isSection(typ reflect.Type) bool { return typ.Kind() == reflect.Struct && !readsText(typ) }

func readsText(typ reflect.Type) bool {
	return reflect.PointerTo(typ).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// value returns node as maps, lists and typed scalars that fit want exactly, or
// complains and returns nil.
func (r *reader) value(at place, node *yaml.Node, want reflect.Type) any {
	switch node = r.visit(at, node); {
	case node == nil:
		return nil
	case want == reflect.TypeFor[stepNode]():
		return stepNode{at, node}
	case want.Kind() == reflect.Pointer:
		return r.value(at, node, want.Elem())
	case isSection(want):
		return r.section(at, node, want)
	case want.Kind() == reflect.Slice && !readsText(want):
		return r.list(at, node, want.Elem())
	}
	text, ok := textOf(node)
	switch {
	case !ok:
		r.complain(at, `must be one value; quote it if it has ": " in it or starts with "[" or "{"`)
	case isNull(node) && (text == "" || !at.listed):
		r.complain(at, "has no value; give it one, or remove it")
	case !strings.HasPrefix(node.Tag, "!!"):
		r.complain(at, `starts with "!", which YAML takes for a tag; quote the value`)
	default:
		value, err := scalar(at, text, want)
		if at.rule == "steps.type" {
			value, err = choose(text, r.typeNames())
		}
		if err == nil {
			return value
		}
		r.complain(at, "%v", err)
	}
	return nil
}

func (r *reader) section(at place, node *yaml.Node, want reflect.Type) map[string]any {
	switch {
	case isNull(node): // all of it is commented out
	case node.Kind != yaml.MappingNode:
		at.line = node.Line
		r.complain(at, `must be "key: value" pairs; %s`, suggest("", slices.Sorted(maps.Keys(fields(want)))))
		return map[string]any{}
	}
	entries := r.entries(at, node, 0)
	if want == reflect.TypeFor[Webhook]() && len(entries) == 0 {
		r.complain(at, "has no url")
	}
	return r.keys(at, entries, fields(want))
}

func (r *reader) keys(at place, entries []entry, known map[string]reflect.StructField) map[string]any {
	values := map[string]any{}
	for _, each := range entries {
		here := at.child(showKey(each.key), each.line)
		if want, ok := known[each.key]; !ok {
			r.complain(here, "unknown key; %s", suggestKey(each.key, known))
		} else if value := r.value(here, each.value, want.Type); value != nil {
			values[each.key] = value
		}
	}
	return values
}

// suggestKey also finds a setting that has lost its indentation, or was written
// with dots as the docs name it.
func suggestKey(key string, known map[string]reflect.StructField) string {
	for _, path := range slices.Sorted(maps.Keys(leaves(reflect.TypeFor[Config]()))) {
		section, _, nested := strings.Cut(path, ".")
		if nested && known[section].Type != nil && (key == path || strings.HasSuffix(path, "."+key)) {
			return fmt.Sprintf("did you mean %s: ...%s?", strings.ReplaceAll(path, ".", ": {"), strings.Repeat("}", strings.Count(path, ".")))
		}
	}
	return suggest(key, slices.Sorted(maps.Keys(known)))
}

func (r *reader) list(at place, node *yaml.Node, of reflect.Type) any {
	items := node.Content
	text, isText := textOf(node)
	switch {
	case node.Kind == yaml.SequenceNode || isNull(node):
	case isSection(of):
		r.complain(at, `must be a list; start each item with "- "`)
		return nil
	case isText && text != "" && !strings.ContainsAny(text, ", \t\n"):
		items = []*yaml.Node{node} // one word can only be a list of one
	default:
		r.complain(at, "must be a list, such as %s", listForm(at, text))
		return nil
	}
	values := make([]any, len(items))
	whole := true
	for i, item := range items {
		values[i] = r.value(at.item(i, item.Line), item, of)
		whole = whole && values[i] != nil
	}
	if !whole {
		return nil
	}
	return values
}

// listForm shows how to write text as a list.
func listForm(at place, text string) string {
	argv := at.rule == "steps.run" || at.rule == "steps.restore"
	words := strings.FieldsFunc(text, func(c rune) bool { return c == ' ' || c == ',' && !argv })
	switch {
	case at.secret():
		return "[NAME=value, OTHER=value]"
	case len(words) == 0:
		return "[one, two]"
	case len(text) > 200 || strings.Contains(text, "://") || strings.Contains(text, "\n"):
		words = []string{"one", "two"}
		if argv {
			words = []string{"sh", "-c", "the script"}
		}
	case argv && (strings.ContainsAny(text, "|&;<>()$`\\\"'*?~") || strings.Contains(words[0], "=")):
		words = []string{"sh", "-c", text}
	}
	return flowList(words)
}

func flowList(words []string) string {
	for i, word := range words {
		if strings.ContainsAny(word, " \t\n,:#[]{}*&!|>'\"%@`?") || word == "-" || word == "" {
			words[i] = strconv.Quote(word)
		}
	}
	return "[" + strings.Join(words, ", ") + "]"
}
