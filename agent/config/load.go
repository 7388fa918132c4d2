package config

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

	"github.com/lastcalld/lastcall/drain"
)

// Limits, for all files together. A config past one is refused.
const (
	MaxSize     = 1 << 20 // bytes
	MaxSteps    = 256
	MaxWebhooks = 16
)

const envPrefix = "LASTCALL_"

// Load reads file, then the files in conf.d beside it, then the LASTCALL_*
// variables. An empty name means DefaultFile, which may be absent. The error
// lists every problem.
func Load(file string, types []drain.Type) (Config, error) {
	l := newLoader(types)
	main := cmp.Or(file, DefaultFile)
	if _, err := os.Lstat(main); file != "" || !errors.Is(err, fs.ErrNotExist) {
		l.readFile(main)
	}
	if twin := strings.TrimSuffix(DefaultFile, "aml") + "ml"; file == "" {
		if _, err := os.Lstat(twin); err == nil {
			l.complain(place{file: twin}, "is not read; move its settings to %s", DefaultFile)
		}
	}
	l.dropIns = filepath.Join(filepath.Dir(main), "conf.d")
	l.readFolder(l.dropIns)
	l.readEnvironment(os.Environ())
	return l.finish()
}

// Parse reads one YAML text, and no other file or variable. Errors call it name.
func Parse(name string, text []byte, types []drain.Type) (Config, error) {
	l := newLoader(types)
	l.readText(name, text)
	return l.finish()
}

// document is what one file may hold.
type document struct {
	Config `mapstructure:",squash"`
	Steps  []stepNode `mapstructure:"steps"`
}

// A loader gathers the layers of a config. Viper merges and decodes them, but
// only after each has been checked as its author wrote it: by then viper would
// have dropped empty keys, read 30 as nanoseconds and 010 as 8, and forgotten
// which file and line a value came from.
type loader struct {
	reader
	settings *viper.Viper
	webhooks []any
	steps    []stepNode
	sources  []string
	dropIns  string
	size     int
}

func newLoader(types []drain.Type) *loader {
	return &loader{reader: reader{types: types}, settings: viper.New()}
}

func (l *loader) readFolder(folder string) {
	entries, err := os.ReadDir(folder)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		l.complain(place{file: folder}, "cannot be read: %v", errors.Unwrap(err))
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") { // an editor's lock or swap file
			continue
		}
		file := filepath.Join(folder, entry.Name())
		switch strings.ToLower(filepath.Ext(file)) {
		case ".yaml", ".yml":
			l.readFile(file)
		case ".conf", ".json":
			l.complain(place{file: file}, "is not read; end its name in .yaml, or in .disabled to leave it out")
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
		l.complain(place{file: name}, "cannot be read: %v", errors.Unwrap(err))
		return
	}
	l.sources = append(l.sources, name)
	l.readText(name, text)
}

func (l *loader) readText(name string, text []byte) {
	if l.size += len(text); l.size > MaxSize {
		l.giveUp(place{file: name}, "takes the config past its limit of %d MiB", MaxSize>>20)
		return
	}
	root := l.parseYAML(name, text)
	if root == nil {
		return
	}
	layer := l.section(place{file: name}, root, reflect.TypeFor[document]())
	// These two lists add up across files. Any other value replaces the last.
	steps, _ := layer["steps"].([]any)
	for _, step := range steps {
		l.steps = append(l.steps, step.(stepNode))
	}
	webhooks, _ := layer["webhooks"].([]any)
	l.webhooks = append(l.webhooks, webhooks...)
	if len(webhooks) > 0 && len(l.webhooks) > MaxWebhooks {
		l.complain(place{file: name, key: "webhooks"}, "there are more than the limit of %d", MaxWebhooks)
	}
	delete(layer, "steps")
	layer["webhooks"] = l.webhooks
	if err := l.settings.MergeConfigMap(layer); err != nil {
		l.complain(place{file: name}, "%v", err)
	}
}

// readEnvironment passes over variables that resemble no setting: steps and
// jobs get LASTCALL_* variables of their own, and may run lastcall in turn.
func (l *loader) readEnvironment(environ []string) {
	keys := leaves(reflect.TypeFor[Config]())
	variables := map[string]string{}
	for key := range keys {
		variables[envPrefix+strings.ToUpper(strings.ReplaceAll(key, ".", "_"))] = key
	}
	names := slices.Sorted(maps.Keys(variables))
	for _, pair := range slices.Sorted(slices.Values(environ)) {
		name, text, _ := strings.Cut(pair, "=")
		if !strings.HasPrefix(name, envPrefix) || text == "" {
			continue
		}
		at := place{file: name, rule: variables[name]}
		switch {
		case at.rule == "webhooks" || name == envPrefix+"STEPS":
			l.complain(at, "a list cannot be set by a variable; put it in a file in conf.d")
		case at.rule != "":
			l.sources = append(l.sources, name)
			if value := l.value(at, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}, keys[at.rule].Type); value != nil {
				l.settings.Set(at.rule, value)
			}
		default:
			if meant := nearest(name, names); meant != "" {
				l.complain(at, "unknown variable; did you mean %s?", meant)
			}
		}
	}
}

func (l *loader) finish() (Config, error) {
	cfg := Default()
	if err := l.settings.UnmarshalExact(&cfg); err != nil {
		l.complain(place{file: "config"}, "%v", err)
	}
	cfg.Steps, cfg.Sources, cfg.DropIns = l.specs(l.steps), l.sources, l.dropIns
	if err := l.err(); err != nil {
		return Config{}, err
	}
	return cfg, nil
}

// A place is where a value stands.
type place struct {
	file   string // or the name of a variable
	line   int
	key    string // as in "steps[2].run[0]"
	rule   string // the key without its indexes, as in "steps.run"
	listed bool   // it is an item of a list
}

func (p place) child(key string, line int) place {
	return place{file: p.file, line: line, key: strings.TrimPrefix(p.key+"."+key, "."), rule: strings.TrimPrefix(p.rule+"."+key, ".")}
}

func (p place) item(index, line int) place {
	return place{file: p.file, line: line, key: fmt.Sprintf("%s[%d]", p.key, index), rule: p.rule, listed: true}
}

// secret reports whether the value must stay out of errors.
func (p place) secret() bool {
	return strings.HasPrefix(p.rule, "webhooks") || strings.HasPrefix(p.rule, "steps.env")
}

func (p place) String() string {
	text := p.file
	if p.line > 0 {
		text += fmt.Sprintf(":%d", p.line)
	}
	if p.key != "" {
		text += ": " + p.key
	}
	return text
}
