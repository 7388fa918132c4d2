package loader

import (
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"net/url"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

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
		if key, text, keyed := strings.Cut(line, ": "); keyed && !strings.Contains(key, " ") && words.Nearest(key, unread) == "" {
			l.complain(item.child(key, max(entries[key].line, item.line), nil), "%s", text)
		} else if len(unread) == 0 {
			l.complain(item, "%s", line)
		}
	}
}

// known returns the entries that have a field, and complains of the others.
func (l *loader) known(entries map[string]value, keys map[string]reflect.StructField) map[string]value {
	values := map[string]value{}
	for key, v := range entries {
		if v.field = keys[key]; v.field.Type != nil {
			values[key] = v
		} else if len(l.problems) < maxListed {
			l.complain(v, "unknown key%s", suggestKey(key, keys))
		}
	}
	return values
}

// suggestKey also finds a setting that has lost its indentation, or was written with dots.
func suggestKey(key string, keys map[string]reflect.StructField) string {
	for _, path := range slices.Sorted(maps.Keys(leaves(reflect.TypeFor[config.Config]()))) {
		if section, _, _ := strings.Cut(path, "."); keys[section].Type != nil && strings.HasSuffix("."+path, "."+key) {
			return fmt.Sprintf("; did you mean %s: ...%s?", strings.ReplaceAll(path, ".", ": {"), strings.Repeat("}", strings.Count(path, ".")))
		}
	}
	return words.Suggest(key, slices.Sorted(maps.Keys(keys)))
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

// textOf returns a scalar as it was typed. To YAML, an unquoted {private_ip} is a
// mapping with one empty key.
func textOf(node *yaml.Node) (text string, ok bool) {
	if pair := node.Content; node.Kind == yaml.MappingNode && node.Style == yaml.FlowStyle && len(pair) == 2 &&
		pair[0].Kind == yaml.ScalarNode && pair[1].Tag == "!!null" && pair[1].Value == "" {
		return "{" + pair[0].Value + "}", true
	}
	return node.Value, node.Kind == yaml.ScalarNode
}

// scalar reads one value into to.
func (l *loader) scalar(v value, to reflect.Value) {
	text, isText := textOf(v.node)
	if v.name != "" || to.Kind() != reflect.String { // in a list such as argv, a quoted space is meant
		text = strings.TrimSpace(text)
	}
	switch {
	case !isText:
		l.complain(v, `must be one value; quote it if it has ": " in it or starts with "[" or "{"`)
	case v.isNull() && (text == "" || v.name != ""):
		l.complain(v, "has no value; give it one, or remove it")
	case !strings.HasPrefix(v.node.Tag, "!!"):
		l.complain(v, `starts with "!", which YAML takes for a tag; quote the value`)
	case strings.ContainsRune(text, 0):
		l.complain(v, "has a NUL character in it")
	default:
		if err := v.parse(text, to); err != nil {
			l.complain(v, "%v", err)
		}
	}
}

func (v value) parse(text string, to reflect.Value) error {
	switch target := to.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		return target.UnmarshalText([]byte(text))
	case *time.Duration:
		return v.parseDuration(text, target)
	case *bool:
		if *target = slices.Contains([]string{"true", "yes", "on"}, lower(text)); !*target && !slices.Contains([]string{"false", "no", "off"}, lower(text)) {
			return fmt.Errorf("%s is neither true nor false", v.quote(text))
		}
		return nil
	}
	if to.CanInt() || to.CanUint() || to.CanFloat() {
		decimal := regexp.MustCompile(`^([+-]?)0+(\d)`).ReplaceAllString(text, "$1$2") // 010 is not octal
		if text == "" || mapstructure.WeakDecode(decimal, to.Addr().Interface()) != nil || to.CanFloat() && math.IsNaN(to.Float()) {
			return fmt.Errorf("%s is not a number that fits an option of type %s", v.quote(text), to.Kind())
		}
		return nil
	}
	if choices := strings.Fields(v.field.Tag.Get("oneof")); len(choices) > 0 {
		if !slices.Contains(choices, lower(text)) {
			return fmt.Errorf("%s is not known%s", v.quote(text), words.Suggest(lower(text), choices))
		}
		text = lower(text)
	}
	return cmp.Or(v.checkText(text), mapstructure.Decode(text, to.Addr().Interface()))
}

func (v value) parseDuration(text string, d *time.Duration) (err error) {
	compact := strings.Join(strings.Fields(lower(text)), "")
	from, to, _ := strings.Cut(cmp.Or(v.field.Tag.Get("range"), "0s 48h"), " ") // no hook holds an instance longer
	least, _ := time.ParseDuration(from)
	most, _ := time.ParseDuration(to)
	switch *d, err = time.ParseDuration(compact); {
	case err != nil && regexp.MustCompile(`^[\d.]{1,10}$`).MatchString(compact):
		return fmt.Errorf("%s has no unit; write %[1]ss for seconds or %[1]sm for minutes", compact)
	case err != nil:
		return fmt.Errorf("%s is not a duration; write it like 500ms, 90s, 10m or 1h30m", v.quote(text))
	case *d < least || *d > most:
		return fmt.Errorf("%s is out of range; use %s to %s", v.quote(text), from, to)
	}
	return nil
}

func (v value) checkText(text string) error {
	matches := func(pattern string) bool { return regexp.MustCompile(pattern).MatchString(text) }
	switch key := v.rule; {
	case (key == "socket" || key == "state_dir") && !filepath.IsAbs(text):
		return errors.New("must be a full path that starts with /; remove the key for the default")
	case key == "socket" && strings.HasSuffix(text, "/"):
		return fmt.Errorf("names a folder; add the socket's name, as in %slastcall.sock", text)
	case key == "socket" && len(text) > 107: // what fits in a sockaddr_un
		return fmt.Errorf("is %d bytes long, and a socket's path can have 107; use a shorter one", len(text))
	case key == "listen" && text != "":
		_, port, _ := net.SplitHostPort(text)
		if _, err := strconv.ParseUint(port, 10, 16); err != nil {
			return fmt.Errorf(`%s is not an address; write it like ":9753" or "127.0.0.1:9753", or "" for none`, v.quote(text))
		}
	case (key == "hook.name" || key == "hook.launch_name") && !matches(`^[\w/-]{1,255}$`):
		return fmt.Errorf(`%s is not a hook's name; use up to 255 letters, digits, "-", "_" and "/"`, v.quote(text))
	case key == "cloudwatch.namespace" && text != "" && (!matches(`^[\w./#-][\w./#: -]{0,254}$`) || strings.HasPrefix(text, "AWS/")):
		return fmt.Errorf(`%s is not a namespace of your own; use up to 255 letters, digits and ".-_/#:", not starting with "AWS/"`, v.quote(text))
	case (key == "steps.name" || key == "busy.name" || key == "ready.name") && (len([]rune(lower(text))) > 60 || !matches(`^[\pL\pN][\pL\pM\pN_.@ -]*$`)):
		return fmt.Errorf(`%s cannot be a name; use up to 60 letters, digits, spaces and "-_.@", starting with a letter or digit`, v.quote(text))
	case key == "webhooks.url":
		if u, err := url.Parse(text); err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
			return errors.New("is not a URL; write it like https://hooks.example.com/path")
		}
	}
	return nil
}

// secret reports whether the value is meant for a drain.Secret, or a list or map of them.
func (v value) secret() bool {
	typ := v.field.Type
	for typ != nil && (typ.Kind() == reflect.Slice || typ.Kind() == reflect.Map || typ.Kind() == reflect.Pointer) {
		typ = typ.Elem()
	}
	return typ == reflect.TypeFor[drain.Secret]()
}

// quote shows text in an error, unless it is secret or long, or looks like a URL or
// a variable: a secret under the wrong key is still a secret.
func (v value) quote(text string) string {
	if v.secret() || len(text) > 64 || strings.Contains(text, "://") || strings.Contains(text, "=") {
		return "the value"
	}
	return fmt.Sprintf("%q", text)
}
