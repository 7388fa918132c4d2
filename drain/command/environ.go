package command

import (
	"net/url"
	"path"
	"slices"
	"strings"
)

// These are patterns for the names of the daemon's variables.
var (
	// With systemd's, a program would speak to it in the daemon's name.
	withheld = []string{"NOTIFY_SOCKET", "WATCHDOG_*", "JOURNAL_STREAM", "LASTCALL_DEADLINE"}

	// Another user gets only these, as any other may hold a secret. Those for AWS
	// keep a command on the daemon's endpoints, which in a rehearsal are fake.
	public = []string{
		"PATH", "LANG", "LANGUAGE", "LC_*", "TZ", "LASTCALL_SOCKET", "LASTCALL_STATE_DIR",
		"AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL*", "AWS_EC2_METADATA_*",
		"AWS_USE_*_ENDPOINT", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG",
	}

	confidential = []string{
		"AWS_ACCESS_KEY*", "*SECRET", "*SECRET*KEY", "*TOKEN", "*PASSWORD",
		"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "LASTCALL_WEBHOOKS*",
	}
)

// named reports whether the name in a KEY=value, in any case, matches a pattern.
func named(entry string, patterns []string) bool {
	name, _, _ := strings.Cut(entry, "=")
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matches, _ := path.Match(pattern, strings.ToUpper(name))
		return matches
	})
}

// secrets returns, as KEY=value, what is kept out of a command's output: the
// step's variables, and the confidential ones in the daemon's environment.
func (s *Step) secrets(environ []string) []string {
	secrets := s.variables()
	for _, entry := range environ {
		if !named(entry, confidential) {
			continue
		}
		secrets = append(secrets, entry)
		// A program may print a proxy's address in a form of its own.
		name, value, _ := strings.Cut(entry, "=")
		if address, err := url.Parse(value); err == nil {
			password, _ := address.User.Password()
			secrets = append(secrets, name+"="+password)
		}
	}
	return secrets
}

// variables returns the step's own KEY=value entries.
func (s *Step) variables() (entries []string) {
	for _, entry := range s.Env {
		entries = append(entries, string(entry))
	}
	return entries
}
