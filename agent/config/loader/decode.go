package loader

import (
	"encoding"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/go-viper/mapstructure/v2"
	"go.yaml.in/yaml/v3"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/words"
)

// fields returns a struct's fields by their keys. Any other type has none.
func fields(of reflect.Type) map[string]reflect.StructField {
	keys := map[string]reflect.StructField{}
	for i := 0; of.Kind() == reflect.Struct && i < of.NumField(); i++ {
		if key, option, _ := strings.Cut(of.Field(i).Tag.Get("mapstructure"), ","); option == "squash" {
			maps.Copy(keys, fields(of.Field(i).Type))
		} else if key != "" && key != "-" {
			keys[lower(key)] = of.Field(i)
		}
	}
	return keys
}

// leaves is fields with each section opened up, as in "drain.reserve.stop".
func leaves(of reflect.Type) map[string]reflect.StructField {
	keys := fields(of)
	for key, field := range fields(of) {
		for inner, leaf := range leaves(field.Type) {
			delete(keys, key)
			keys[key+"."+inner] = leaf
		}
	}
	return keys
}

func isSection(typ reflect.Type) bool { return typ.Kind() == reflect.Struct && !readsText(typ) }

func readsText(typ reflect.Type) bool {
	return reflect.PointerTo(typ).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// convert is mapstructure's hook. It opens a value by one level, to suit the type
// that it is meant for. A value that does not suit is a problem, and changes nothing.
func (l *loader) convert(from, to reflect.Value) (any, error) {
	v, isValue := from.Interface().(value)
	switch want := to.Type(); {
	case !isValue || want == from.Type() || want.Kind() == reflect.Pointer:
		return from.Interface(), nil
	case isSection(want):
		entries := l.entries(v, want)
		if want == reflect.TypeFor[config.Webhook]() && entries != nil && len(entries) == 0 {
			l.complain(v, "has no url")
		}
		return l.known(entries, fields(want)), nil
	case want.Kind() == reflect.Map && !readsText(want):
		return l.entries(v, want), nil
	case want.Kind() == reflect.Slice && !readsText(want):
		return l.items(v, want.Elem()), nil
	}
	l.scalar(v, to)
	return to.Interface(), nil
}

// decode fills a struct from an item's entries, and has it validate itself. It leaves
// out errors that only follow from a key which was misspelt or could not be read.
func (l *loader) decode(item value, entries map[string]value, into any) {
	decoder, err := mapstructure.NewDecoder(&mapstructure.DecoderConfig{Result: into, ZeroFields: true, IgnoreUntaggedFields: true, DecodeHook: l.convert})
	if err == nil {
		err = decoder.Decode(entries)
	}
	if validator, ok := into.(drain.Validator); ok && err == nil {
		err = validator.Validate()
	}
	if err == nil {
		return
	}
	var unread []string
	for _, p := range l.problems {
		if key, ok := strings.CutPrefix(p.at.rule, item.rule+"."); ok && p.at.file == item.file && strings.HasPrefix(p.at.key, item.key) {
			unread = append(unread, key)
		}
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		if key, text, keyed := strings.Cut(line, ": "); !keyed || strings.Contains(key, " ") {
			l.complain(item, "%s", line)
		} else if words.Nearest(key, unread) == "" {
			l.complain(item.child(key, max(entries[key].line, item.line), nil), "%s", text)
		}
	}
}

// known returns the entries that have a field, and complains of the others.
func (l *loader) known(entries map[string]value, keys map[string]reflect.StructField) map[string]value {
	values := map[string]value{}
	for key, v := range entries {
		if v.field = keys[key]; v.field.Type != nil {
			values[key] = v
			continue
		}
		hint := words.Suggest(key, slices.Sorted(maps.Keys(keys)))
		// A setting may have lost its indentation, or have been written with dots.
		for _, path := range slices.Backward(slices.Sorted(maps.Keys(leaves(reflect.TypeFor[config.Config]())))) {
			if section, _, _ := strings.Cut(path, "."); keys[section].Type != nil && strings.HasSuffix("."+path, "."+key) {
				hint = fmt.Sprintf("; did you mean %s: ...%s?", strings.ReplaceAll(path, ".", ": {"), strings.Repeat("}", strings.Count(path, ".")))
			}
		}
		l.complain(v, "unknown key%s", hint)
	}
	return values
}

func (l *loader) items(list value, of reflect.Type) (items []value) {
	switch text, isText := textOf(list.node); {
	case list.node.Kind == yaml.SequenceNode || list.isNull():
		for i, node := range list.node.Content {
			items = append(items, value{node, list.file, node.Line, fmt.Sprintf("%s[%d]", list.key, i), list.rule, "", list.field})
		}
	case isSection(of):
		l.complain(list, `must be a list; start each item with "- "`)
	case isText && text != "" && !strings.ContainsAny(text, ", \t\n"): // one word can only be a list of one
		items = []value{list}
	default:
		l.complain(list, "must be a list, such as %s", words.YAMLList(list.asList(text)))
	}
	return items
}

// asList returns the list that the author of text probably meant.
func (v value) asList(text string) []string {
	argv := slices.Contains([]string{"run", "restore", "command"}, lower(v.name))
	list := strings.FieldsFunc(text, func(c rune) bool { return c == ' ' || c == ',' && !argv })
	switch {
	case v.secret() || len(list) == 0 || len(text) > 200 || strings.Contains(text, "://") || strings.Contains(text, "\n"):
		return []string{"one", "two"}
	case argv && (strings.ContainsAny(text, "|&;<>()$`\\\"'*?~") || strings.Contains(list[0], "=")):
		return []string{"sh", "-c", text}
	}
	return list
}
