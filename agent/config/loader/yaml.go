package loader

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/lastcalld/lastcall/internal/words"
)

// A value is a piece of YAML as its author wrote it, with where it stands. Values
// stay like this until they are decoded, so that 010 is not read as 8, nor 30 as 30ns.
type value struct {
	node  *yaml.Node
	file  string // or the name of a variable
	line  int
	key   string              // as in "steps[2].run[0]"
	rule  string              // the key without its indexes, as in "steps.run"
	name  string              // the key's last part as typed, or empty for an item of a list
	field reflect.StructField // what it is meant for, once that is known
}

func (v value) child(name string, line int, node *yaml.Node) value {
	shown := lower(name)
	if shown == "" || len(shown) > 64 || strings.ContainsAny(shown, "/=\n") { // such as a URL with a colon after it
		shown = "(key)"
	}
	return value{node, v.file, line, strings.TrimPrefix(v.key+"."+shown, "."), strings.TrimPrefix(v.rule+"."+shown, "."), name, v.field}
}

func (v value) isNull() bool { return v.node.Tag == "!!null" }

func (l *loader) readText(name string, text []byte) {
	if l.size += len(text); l.size > MaxSize {
		l.complain(value{file: name}, "takes the config past its limit of %d MiB", MaxSize>>20)
		return
	}
	for decoder, found := yaml.NewDecoder(bytes.NewReader(text)), false; ; {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
		case err != nil:
			l.badSyntax(name, text, err)
		case !l.expand(&doc, 0):
			l.complain(value{file: name}, "has a section of over 1,000 keys, or aliases that expand without end or to more than 16 MiB")
		case doc.Content[0].Tag == "!!null":
			continue
		case found:
			l.complain(value{file: name, line: doc.Line}, `a second YAML document starts here; remove the "---", or move the rest to a file in conf.d`)
		default:
			l.layer(value{file: name, line: doc.Content[0].Line, node: doc.Content[0]}, reflect.TypeFor[document]())
			found = true
			continue
		}
		return
	}
}

func (l *loader) badSyntax(name string, text []byte, err error) {
	parts := regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`).FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1])
	cause, fix := parts[2], `check the indentation, and quote any value that has "{", "*" or ": " in it`
	switch before, _, pasted := bytes.Cut(text, []byte("\u00a0")); {
	case strings.Contains(cause, "UTF-") || strings.Contains(cause, "control char"):
		fix = "save the file as UTF-8 text"
	case strings.Contains(cause, "tab") || strings.Contains(cause, "cannot start any token"):
		fix = "indent with spaces and not tabs, remove any ``` line, and quote a value that starts with @ or %"
	case strings.Contains(cause, "escape") || strings.Contains(cause, "hexdecimal"):
		fix = `put a value that has a backslash in single quotes`
	case strings.Contains(cause, "unknown anchor"): // yaml's own words would show the value
		cause, fix = "an alias has no anchor", `quote a value that starts with "*"`
	case pasted:
		fix = fmt.Sprintf("replace the no-break space on line %d with a plain one, %s", 1+bytes.Count(before, []byte("\n")), fix)
	}
	l.complain(value{file: name, line: line}, "not valid YAML: %s; %s", cause, fix)
}

// expand replaces each alias with what it names, and reports whether the result is
// small enough to read quickly.
func (l *loader) expand(node *yaml.Node, depth int) bool {
	for i, child := range node.Content {
		if child.Alias != nil {
			node.Content[i] = child.Alias
		}
		l.expanded += 16 + len(node.Content[i].Value)
		if l.expanded > 16*MaxSize || depth > 64 || !l.expand(node.Content[i], depth+1) {
			return false
		}
	}
	return node.Kind != yaml.MappingNode || len(node.Content) <= 2*1000
}

// entries returns a mapping's values, with those that "<<" adds. The keys are in
// lower case, unless the mapping is meant for a map.
func (l *loader) entries(v value, want reflect.Type) map[string]value {
	entries, keyOf := map[string]value{}, lower
	if want.Kind() == reflect.Map {
		keyOf = strings.TrimSpace
	}
	if v.node.Kind != yaml.MappingNode && !v.isNull() { // null is a section that is all commented out
		fix := words.Suggest("", slices.Sorted(maps.Keys(fields(want))))
		if strings.Contains(v.node.Value, ":\u00a0") {
			fix = "; replace the no-break space after the colon with a plain one"
		}
		l.complain(v, `must be "key: value" pairs%s`, fix)
		return nil
	}
	var merged map[string]yaml.Node
	for pair := range slices.Chunk(v.node.Content, 2) {
		entry := v.child(pair[0].Value, pair[0].Line, pair[1])
		if first, twice := entries[keyOf(entry.name)]; twice {
			l.complain(entry, "is set twice, first on line %d; keep one", first.line)
		} else if pair[0].Tag != "!!merge" {
			entries[keyOf(entry.name)] = entry
		} else if (&yaml.Node{Kind: yaml.MappingNode, Content: pair}).Decode(&merged) != nil {
			l.complain(entry, "must name an anchor, as in <<: *name")
		}
	}
	for name, node := range merged {
		if _, overridden := entries[keyOf(name)]; !overridden {
			entries[keyOf(name)] = v.child(name, node.Line, &node)
		}
	}
	return entries
}
