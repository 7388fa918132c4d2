// Package manual finds the commands that the docs give, so that tests can try each.
package manual

import (
	"io/fs"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/bmatcuk/doublestar/v4"
)

// A Command is one call of a program in a page's shell block.
type Command struct {
	Page string
	Args []string // without the program's name
}

var (
	block = regexp.MustCompile("(?ms)^ *```(?:sh|bash)\n(.*?)^ *```")
	// A word is made of quoted parts, substitutions and plain characters, and a command's words end at an operator.
	word = `(?:'[^']*'|"(?:[^"\\]|\\.)*"|\$\([^)]*\)|[^\s'"|&;<>#()\\])+`
	// Variables that the reader would have set get a value that fits any option.
	variable = regexp.MustCompile(`\$\{?\w+\}?|\$\([^)]*\)`)
)

// Commands returns every call of a program in the README and the docs, split as the shell would.
func Commands(t *testing.T, checkout, program string) (commands []Command) {
	t.Helper()
	call := regexp.MustCompile(`(?m)(?:^ *|\$\(|&& |\| |; )(?:sudo )?(?:bin/)?` + program + `((?:(?: +|\\\n)+` + word + `)+)`)
	root := os.DirFS(checkout)
	pages, _ := doublestar.Glob(root, "{README.md,docs/**/*.md}")
	for _, page := range pages {
		text, err := fs.ReadFile(root, page)
		if err != nil {
			t.Fatal(err)
		}
		for _, script := range block.FindAllSubmatch(text, -1) {
			if out, err := exec.Command("bash", "-nc", string(script[1])).CombinedOutput(); err != nil {
				t.Errorf("%s has a block that is no shell script: %s", page, out)
			}
			for _, found := range call.FindAllSubmatch(script[1], -1) {
				words := variable.ReplaceAllString(string(found[1]), "an-example-of-some-length")
				out, err := exec.Command("bash", "-fc", `printf '%s\0' `+words).Output()
				if err != nil {
					t.Fatalf("%s: cannot split %s: %v", page, words, err)
				}
				commands = append(commands, Command{page, strings.Split(strings.TrimSuffix(string(out), "\x00"), "\x00")})
			}
		}
	}
	if len(commands) == 0 {
		t.Fatalf("the docs have no %s command", program)
	}
	return commands
}
