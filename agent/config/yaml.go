package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/lastcalld/lastcall/drain"
)

// maxWork bounds the bytes visited, since aliases can repeat a value without
// end. A file with none stays far below it.
const (
	maxWork  = 16 * MaxSize
	nodeWork = 16
)

const maxKeys = 100

// A reader checks YAML against the types it is meant for.
type reader struct {
	problems
	work  int
	types []drain.Type
}

// parseYAML returns the file's one document, or nil if there is none to read.
func (r *reader) parseYAML(name string, text []byte) (root *yaml.Node) {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return root
		case err != nil:
			r.badSyntax(name, text, err)
			return nil
		case isNull(doc.Content[0]):
		case root != nil:
			r.complain(place{file: name, line: doc.Line}, `a second YAML document starts here; remove the "---", or move the rest to a file in conf.d`)
			return root
		default:
			root = doc.Content[0]
		}
	}
}

func (r *reader) badSyntax(name string, text []byte, err error) {
	parts := regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`).FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1])
	cause, fix := parts[2], `check the indentation, and quote any value that has "{", "*" or ": " in it`
	if before, _, found := bytes.Cut(text, []byte("\u00a0")); found { // pasted from a web page
		fix = fmt.Sprintf("replace the no-break space on line %d with a plain one, ", 1+bytes.Count(before, []byte("\n"))) + fix
	}
	switch {
	case strings.Contains(cause, "UTF-") || strings.Contains(cause, "control char"):
		fix = "save the file as UTF-8 text"
	case strings.Contains(cause, "tab") || strings.Contains(cause, "cannot start any token"):
		fix = `indent with spaces and not tabs, and quote a value that starts with "@" or "%"`
	case strings.Contains(cause, "unknown anchor"): // which would quote the value
		cause, fix = "an alias has no anchor", `quote a value that starts with "*"`
	}
	r.complain(place{file: name, line: line}, "not valid YAML: %s; %s", cause, fix)
}

// visit follows an alias. It returns nil once reading has stopped.
func (r *reader) visit(at place, node *yaml.Node) *yaml.Node {
	if r.givenUp {
		return nil
	}
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if r.work += nodeWork + len(node.Value); r.work > maxWork {
		r.giveUp(at, "its aliases expand to more than %d MiB", maxWork>>20)
		return nil
	}
	return node
}

// An entry is one key of a mapping, in lower case, and its value.
type entry struct {
	key   string
	line  int
	value *yaml.Node
}

// entries lists a mapping's own keys, then those that "<<" adds.
func (r *reader) entries(at place, mapping *yaml.Node, depth int) []entry {
	var own, merged []entry
	lines := map[string]int{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		key := r.visit(at, pair[0])
		if key == nil {
			break
		}
		name := strings.ToLower(strings.TrimSpace(key.Value))
		switch first, twice := lines[name]; {
		case key.Tag == "!!merge":
			merged = append(merged, r.merge(at, pair[1], depth+1)...)
		case twice:
			r.complain(at.child(showKey(name), key.Line), "is set twice, first on line %d; keep one", first)
		default:
			lines[name] = key.Line
			own = append(own, entry{name, key.Line, pair[1]})
		}
	}
	for _, each := range merged {
		if _, overridden := lines[each.key]; !overridden {
			lines[each.key] = each.line
			own = append(own, each)
		}
	}
	if len(own) > maxKeys {
		r.giveUp(at, "has %d keys, far more than there are settings; is this the right file?", len(own))
		return nil
	}
	return own
}

func (r *reader) merge(at place, node *yaml.Node, depth int) (merged []entry) {
	const maxDepth = 16
	switch node = r.visit(at, node); {
	case node == nil:
	case depth > maxDepth:
		r.giveUp(at, "its aliases expand without end; no anchor may merge itself")
	case node.Kind == yaml.MappingNode:
		return r.entries(at, node, depth)
	case node.Kind == yaml.SequenceNode:
		for _, each := range node.Content {
			merged = append(merged, r.merge(at, each, depth+1)...)
		}
	default:
		r.complain(at.child("<<", node.Line), "must name an anchor, as in <<: *name")
	}
	return merged
}

// showKey hides what cannot be a key, such as a URL with a colon after it.
func showKey(key string) string {
	if key == "" || len(key) > 64 || strings.ContainsAny(key, "/=\n") {
		return "(key)"
	}
	return key
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }

// textOf returns a scalar as it was typed, so that 010, 1.10 and true stay text.
func textOf(node *yaml.Node) (text string, ok bool) {
	// To YAML, an unquoted {private_ip} is a mapping with one empty key.
	if node.Kind == yaml.MappingNode && node.Style == yaml.FlowStyle && len(node.Content) == 2 &&
		node.Content[0].Kind == yaml.ScalarNode && isNull(node.Content[1]) && node.Content[1].Value == "" {
		return "{" + node.Content[0].Value + "}", true
	}
	return node.Value, node.Kind == yaml.ScalarNode
}
