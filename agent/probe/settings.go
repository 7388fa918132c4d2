package probe

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"time"
	"unicode"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/internal/proc"
	"github.com/lastcalld/lastcall/internal/words"
	"github.com/lastcalld/lastcall/systemd"
)

// Settings gives a probe's settings the methods that need to know each kind.
type Settings config.Probe

// kinds returns the keys that are set, of those that say what to look at.
func (s Settings) kinds() (keys []string) {
	given := []bool{s.Process != "", s.ChildrenOf != "", s.Unit != "", s.HTTP != "", len(s.Command) > 0}
	for i, key := range []string{"process", "children_of", "unit", "http", "command"} {
		if given[i] {
			keys = append(keys, key)
		}
	}
	return keys
}

// Kind returns the key that says what the probe looks at, such as "process".
func (s Settings) Kind() string { return cmp.Or(s.kinds()...) }

// DefaultInterval is longer for a command, which costs a process each time.
func (s Settings) DefaultInterval() time.Duration {
	if len(s.Command) > 0 {
		return 5 * time.Second
	}
	return time.Second
}

// Validate implements drain.Validator.
func (s Settings) Validate() error {
	kinds := s.kinds()
	switch {
	case len(kinds) == 0:
		return errors.New("looks at nothing; give it one of process, children_of, unit, http or command")
	case len(kinds) > 1:
		return fmt.Errorf("has %s; make each a probe of its own", strings.Join(kinds, " and "))
	case s.Field != "" && s.HTTP == "":
		return errors.New("field: is a path into a JSON reply, so it needs http")
	}
	if err := s.validateKind(); err != nil {
		return fmt.Errorf("%s: %w", kinds[0], err)
	}
	return nil
}

func (s Settings) validateKind() error {
	switch s.Kind() {
	case "process":
		pattern, err := regexp.Compile(s.Process)
		if err != nil {
			return fmt.Errorf("is not a regular expression (%s)", strings.TrimPrefix(err.Error(), "error parsing regexp: "))
		} else if pattern.MatchString("") {
			return errors.New("matches even an empty command line, so it would match every process")
		}
		// Either slip gives a pattern that never matches, and so protects nothing.
		if strings.ContainsFunc(s.Process, unicode.IsControl) || strings.ContainsAny(s.Process, "‘’“”") {
			return errors.New(`has a control character or a curly quote; put it in plain single quotes, as in '\bworker\b'`)
		}
	case "http":
		if u, err := url.Parse(string(s.HTTP)); err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
			return errors.New("is not a URL; write it like http://localhost:8080/health")
		}
	case "command":
		return proc.CheckProgram(s.Command[0])
	default:
		_, err := systemd.ParsePattern(cmp.Or(s.Unit, s.ChildrenOf))
		return err
	}
	return nil
}

// String says when the probe is true. It leaves out a URL's password and query.
func (s Settings) String() string {
	var condition string
	switch s.Kind() {
	case "process":
		condition = "a command line matches " + s.Process
	case "children_of":
		condition = s.ChildrenOf + " has processes besides its main one"
	case "unit":
		condition = s.Unit + " is active or starting"
	case "command":
		condition = words.YAMLList(s.Command) + " exits 0"
	case "http":
		u, _ := url.Parse(string(s.HTTP))
		address := (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
		if condition = address + " answers 2xx"; s.Field != "" {
			condition = s.Field + " is set in the reply of " + address
		}
	}
	if s.Not {
		return "true unless " + condition
	}
	return "true if " + condition
}
