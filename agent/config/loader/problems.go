package loader

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/lastcalld/lastcall/drain"
)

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

func lower(text string) string { return strings.ToLower(strings.TrimSpace(text)) }
