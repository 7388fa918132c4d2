// Package loader reads the daemon's settings. It is strict: what it does not
// understand is an error that names the file, the key and the fix. The files are
// parsed by yaml.v3, layered by viper, and then decoded by mapstructure.
package loader

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/spf13/viper"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/unicode/norm"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/steps"
	"github.com/lastcalld/lastcall/internal/words"
)

// Limits, for all files together. A config past one is refused.
const (
	MaxSize     = 1 << 20 // bytes
	MaxItems    = 256     // in a top-level list
	MaxWebhooks = 16
)

type loader struct {
	types    []drain.Type
	settings *viper.Viper
	sources  []string
	problems []problem
	size     int // of the files
	expanded int // the same, with each alias written out
}

// A document is what one file may hold. The items of its lists are decoded one by one.
type document struct {
	config.Config `mapstructure:",squash"`
	Busy          []value `mapstructure:"busy"`
	Ready         []value `mapstructure:"ready"`
	Steps         []value `mapstructure:"steps"`
}

// Load reads file, then the files in conf.d beside it, then the LASTCALL_*
// variables. An empty name means config.DefaultFile, which may be absent. Steps may
// be of the built-in types or of the extra ones. The error lists every problem.
func Load(file string, extra ...drain.Type) (config.Config, error) {
	l := &loader{settings: viper.New(), types: slices.Concat(steps.Types, extra)}
	main, misnamed := cmp.Or(file, config.DefaultFile), strings.Replace(config.DefaultFile, ".yaml", ".yml", 1)
	if _, err := os.Lstat(main); file != "" || !errors.Is(err, fs.ErrNotExist) {
		l.readFile(main)
	}
	if _, err := os.Lstat(misnamed); file == "" && err == nil {
		l.complain(value{file: misnamed}, "is not read; move its settings to %s", main)
	}
	dropIns := filepath.Join(filepath.Dir(main), "conf.d")
	l.readFolder(dropIns)
	l.readEnvironment()
	return l.finish(dropIns)
}

// Parse reads one YAML text, and no other file or variable. Errors call it name.
func Parse(name string, text []byte, extra ...drain.Type) (config.Config, error) {
	l := &loader{settings: viper.New(), types: slices.Concat(steps.Types, extra)}
	l.readText(name, text)
	return l.finish("")
}

func (l *loader) readFolder(folder string) {
	entries, err := os.ReadDir(folder)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		l.complain(value{file: folder}, "cannot be read: %v", errors.Unwrap(err))
	}
	for _, entry := range entries {
		switch file, ext := filepath.Join(folder, entry.Name()), strings.ToLower(filepath.Ext(entry.Name())); {
		case strings.HasPrefix(entry.Name(), "."): // an editor's lock or swap file
		case ext == ".yaml" || ext == ".yml":
			l.readFile(file)
		case ext == ".conf" || ext == ".json":
			l.complain(value{file: file}, "is not read; end its name in .yaml, or in .disabled to leave it out")
		}
	}
}

func (l *loader) readFile(name string) {
	file, err := os.Open(name)
	var text []byte
	if err == nil {
		defer file.Close()
		text, err = io.ReadAll(io.LimitReader(file, MaxSize+1))
	}
	if err != nil {
		l.complain(value{file: name}, "cannot be read: %v", errors.Unwrap(err))
	}
	l.sources = append(l.sources, name)
	l.readText(name, text)
}

// layer puts a section's settings on top of those read so far. Lists add up.
func (l *loader) layer(section value, of reflect.Type) {
	for _, v := range l.known(l.entries(section, of), fields(of)) {
		switch {
		case isSection(v.field.Type):
			l.layer(v, v.field.Type)
		case v.field.Type.Kind() == reflect.Slice:
			list, _ := l.settings.Get(v.key).([]value)
			l.settings.Set(v.key, append(list, l.items(v, v.field.Type.Elem())...))
		default:
			l.set(v.key, v)
		}
	}
}

// set replaces a setting. A mistake in the old value is still a mistake.
func (l *loader) set(key string, v value) {
	if old, ok := l.settings.Get(key).(value); ok {
		l.scalar(old, reflect.New(old.field.Type).Elem())
	}
	l.settings.Set(key, v)
}

// readEnvironment passes over variables that resemble no setting: steps and
// jobs get LASTCALL_* variables of their own, and may run lastcall in turn.
func (l *loader) readEnvironment() {
	keys, names := leaves(reflect.TypeFor[document]()), map[string]string{}
	for key := range keys {
		names["LASTCALL_"+strings.ToUpper(strings.ReplaceAll(key, ".", "_"))] = key
	}
	for _, pair := range slices.Sorted(slices.Values(os.Environ())) {
		name, text, _ := strings.Cut(pair, "=")
		key, meant := names[name], words.Nearest(name, slices.Sorted(maps.Keys(names)))
		switch v := (value{file: name, rule: key, name: name, field: keys[key], node: &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}}); {
		case !strings.HasPrefix(name, "LASTCALL_") || text == "" || meant == "":
		case key == "" && keys[names[meant]].Type != reflect.TypeFor[[]value]():
			l.complain(v, "unknown variable; did you mean %s?", meant)
		case key != "" && v.field.Type.Kind() == reflect.Slice:
			l.complain(v, "a list cannot be set by a variable; put it in a file in conf.d")
		case key != "":
			l.sources = append(l.sources, name)
			l.set(key, v)
		}
	}
}

func (l *loader) finish(dropIns string) (config.Config, error) {
	for key, limit := range map[string]int{"steps": MaxItems, "busy": MaxItems, "ready": MaxItems, "webhooks": MaxWebhooks} {
		if list, _ := l.settings.Get(key).([]value); len(list) > limit {
			l.complain(list[limit], "%s has more items than the limit of %d", key, limit)
			return config.Config{}, l.err()
		}
	}
	doc := document{Config: config.Default()}
	if err := l.settings.UnmarshalExact(&doc, viper.DecodeHook(l.convert)); err != nil {
		l.complain(value{file: "config"}, "%v", err)
	}
	doc.Config.Steps, doc.Config.Busy, doc.Config.Ready = l.specs(doc.Steps), l.probes(doc.Busy), l.probes(doc.Ready)
	doc.Sources, doc.DropIns = l.sources, dropIns
	return doc.Config, l.err()
}

// maxListed is more problems than any real config has, and keeps a wrong file
// from flooding the journal.
const maxListed = 100

type problem struct {
	at   value
	text string
}

func (l *loader) complain(at value, format string, args ...any) {
	if len(l.problems) < maxListed {
		l.problems = append(l.problems, problem{at, fmt.Sprintf(format, args...)})
	}
}

// err lists the problems file by file, from the top.
func (l *loader) err() error {
	slices.SortStableFunc(l.problems, func(a, b problem) int {
		return cmp.Or(cmp.Compare(a.at.file, b.at.file), cmp.Compare(a.at.line, b.at.line), cmp.Compare(a.at.key, b.at.key))
	})
	var lines []string
	for _, p := range l.problems {
		place := strings.TrimSuffix(fmt.Sprint(p.at.file, ":", p.at.line), ":0") + strings.TrimSuffix(": "+p.at.key, ": ")
		lines = append(lines, place+": "+p.text)
	}
	switch len(lines) {
	case 0:
		return nil
	case 1:
		return errors.New(lines[0])
	case maxListed:
		return fmt.Errorf("the config has at least %d problems:\n  %s", maxListed, strings.Join(lines, "\n  "))
	}
	return fmt.Errorf("the config has %d problems:\n  %s", len(lines), strings.Join(lines, "\n  "))
}

// lower makes words equal that differ only in case, or in how an accent is encoded.
func lower(text string) string { return norm.NFC.String(strings.ToLower(strings.TrimSpace(text))) }
