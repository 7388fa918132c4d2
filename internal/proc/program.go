package proc

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
)

// CheckProgram returns an error if the first item of a command in the config cannot name a
// program. The daemon has no shell, and its working folder is not the user's.
func CheckProgram(program string) error {
	switch {
	case strings.TrimSpace(program) == "":
		return errors.New("give the program and its arguments as a list, such as [/usr/local/bin/checkpoint, --now]")
	case strings.Contains(program, " -") || !filepath.IsAbs(program) && strings.ContainsAny(program, " \t\n"):
		return errors.New(`no shell splits this line; make each argument an item of the list, or write [sh, -c, "the line"]`)
	case !filepath.IsAbs(program) && strings.Contains(program, "/"):
		return fmt.Errorf("%s is neither an absolute path nor a name to look up in PATH", program)
	}
	return nil
}
