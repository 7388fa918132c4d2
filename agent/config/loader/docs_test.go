package loader

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/steps"
)

// checkout returns the files that match a pattern, by name.
func checkout(t *testing.T, pattern string) map[string]string {
	t.Helper()
	root := os.DirFS("../../..")
	files := map[string]string{}
	err := doublestar.GlobWalk(root, pattern, func(name string, _ fs.DirEntry) error {
		text, err := fs.ReadFile(root, name)
		files[name] = string(text)
		return err
	}, doublestar.WithFilesOnly())
	if err != nil || len(files) == 0 {
		t.Fatalf("found %d files for %s: %v", len(files), pattern, err)
	}
	return files
}

func TestEveryKeyIsDocumentedOnceWithItsDefaultAndRange(t *testing.T) {
	page := checkout(t, "docs/configuration.md")["docs/configuration.md"]
	for key, field := range leaves(reflect.TypeFor[config.Config]()) {
		rows := regexp.MustCompile("(?m)^\\| `"+regexp.QuoteMeta(key)+"` \\|.*").FindAllString(page, -1)
		if len(rows) != 1 {
			t.Errorf("%s has %d rows in docs/configuration.md", key, len(rows))
			continue
		}
		var want []string
		for choice := range strings.FieldsSeq(field.Tag.Get("oneof")) {
			want = append(want, "`"+choice+"`")
		}
		value := reflect.ValueOf(config.Default())
		for part := range strings.SplitSeq(key, ".") {
			value = value.FieldByName(fields(value.Type())[part].Name)
		}
		if !value.IsZero() {
			text := fmt.Sprint(value)
			if d, ok := value.Interface().(time.Duration); ok {
				text = config.Short(d)
			}
			want = append(want, "` | `"+text+"` |")
		}
		if field.Type == reflect.TypeFor[time.Duration]() {
			want = append(want, strings.Replace(cmp.Or(field.Tag.Get("range"), "0s 48h"), " ", " to ", 1))
		}
		for _, text := range want {
			if !strings.Contains(rows[0], text) {
				t.Errorf("the row of %s lacks %q", key, text)
			}
		}
	}
}

func TestEveryStepOptionIsDocumented(t *testing.T) {
	docs := strings.Join(slices.Collect(maps.Values(checkout(t, "docs/**/*.md"))), "\n")
	for _, typ := range steps.Types {
		keys := fields(reflect.TypeOf(typ.New()).Elem())
		maps.Copy(keys, fields(reflect.TypeFor[commonKeys]()))
		for key := range keys {
			if !strings.Contains(docs, "`"+key+"`") {
				t.Errorf("no page names the %s step's %s", typ.Name, key)
			}
		}
	}
}

func TestAStepMayNameEveryPhaseAndReason(t *testing.T) {
	keys := fields(reflect.TypeFor[commonKeys]())
	got := fmt.Sprintf("[%s] [%s]", keys["phase"].Tag.Get("oneof"), keys["reasons"].Tag.Get("oneof"))
	if want := fmt.Sprint(drain.Phases, drain.Reasons); got != want {
		t.Errorf("the config takes %s, and drains have %s", got, want)
	}
}
