package drain

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// A Template is a config value that may hold placeholders such as {instance_id}.
// "{{word}}" stands for the text "{word}". A shell's "${word}", and braces around
// anything but one word, are plain text.
type Template string

var placeholder = regexp.MustCompile(`\{\{[a-zA-Z][\w-]*\}\}|\$?\{ *[a-zA-Z][\w-]* *\}`)

const placeholderList = "{instance_id}, {private_ip}, {public_ip}, {region}, {zone}, {group} or {reason}"

// placeholders returns the value of each, by its name.
func (e *Env) placeholders() map[string]string {
	return map[string]string{
		"instance_id": e.Instance.ID,
		"private_ip":  e.Instance.PrivateIP,
		"public_ip":   e.Instance.PublicIP,
		"region":      e.Instance.Region,
		"zone":        e.Instance.Zone,
		"group":       e.Instance.Group,
		"reason":      string(e.Reason),
	}
}

// UnmarshalText refuses an unknown placeholder.
func (t *Template) UnmarshalText(text []byte) error {
	*t = Template(text)
	_, err := t.fill(new(Env), func(_, value string) string { return value })
	return err
}

// Expand fills the placeholders in. One that has no value on this instance
// becomes empty and is named in the error, for steps that cannot do without it.
func (t Template) Expand(env *Env) (string, error) {
	var missing error
	text, err := t.fill(env, func(name, value string) string {
		if value == "" {
			missing = fmt.Errorf("{%s} has no value on this instance", name)
		}
		return value
	})
	return text, errors.Join(err, missing)
}

// Pattern returns the text with "*" for each placeholder, for an IAM policy.
func (t Template) Pattern() string {
	text, _ := t.fill(new(Env), func(_, _ string) string { return "*" })
	return text
}

func (t Template) fill(env *Env, with func(name, value string) string) (text string, err error) {
	text = placeholder.ReplaceAllStringFunc(string(t), func(match string) string {
		if match[0] == '$' {
			return match
		}
		inner := match[1 : len(match)-1]
		if inner[0] == '{' {
			return inner
		}
		name := strings.ToLower(strings.TrimSpace(inner))
		if value, known := env.placeholders()[name]; known {
			return with(name, value)
		}
		if !strings.Contains(inner, " ") { // "{ word }" is a block in a script
			err = fmt.Errorf("unknown placeholder %s; use %s, or write {%s} for the text itself", match, placeholderList, match)
		}
		return match
	})
	return text, err
}
