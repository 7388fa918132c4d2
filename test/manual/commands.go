package manual

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// A Command is one call of a program in a page's shell block.
type Command struct {
	Page string
	Args []string // without the program's name
}

// A word is made of quoted parts, substitutions and plain characters, and a command's words end at an operator.
const word = `(?:'[^']*'|"(?:[^"\\]|\\.)*"|\$\([^)]*\)|[^\s'"|&;<>#()\\])+`

// Variables that the reader would have set get a value that fits any option.
var variable = regexp.MustCompile(`\$\{?\w+\}?|\$\([^)]*\)`)

// Commands returns every call of a program in the README and the docs, split as the shell would.
func Commands(t *testing.T, program string) (commands []Command) {
	t.Helper()
	call := regexp.MustCompile(`(?m)(?:^ *|\$\(|&& |\| |; )(?:sudo )?(?:bin/)?` + program + `((?:(?: +|\\\n)+` + word + `)+)`)
	for _, block := range Blocks(t, "**") {
		if block.Language != "sh" {
			continue
		}
		for _, found := range call.FindAllStringSubmatch(block.Text, -1) {
			words := variable.ReplaceAllString(found[1], "an-example-of-some-length")
			out, err := exec.Command("sh", "-fc", `printf '%s\0' `+words).Output()
			if err != nil {
				t.Fatalf("%s: cannot split %s: %v", block.Page, words, err)
			}
			commands = append(commands, Command{block.Page, strings.Split(strings.TrimSuffix(string(out), "\x00"), "\x00")})
		}
	}
	if len(commands) == 0 {
		t.Fatalf("the docs have no %s command", program)
	}
	return commands
}
