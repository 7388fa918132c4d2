package cli

import (
	"cmp"
	"regexp"
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/test/manual"
)

func TestEveryLastcallCommandInTheDocsParses(t *testing.T) {
	for _, example := range manual.Commands(t, "lastcall") {
		cmd, args, err := newRoot().Find(example.Args)
		if err == nil {
			err = cmd.ParseFlags(args)
		}
		if err == nil {
			err = cmp.Or(cmd.ValidateArgs(cmd.Flags().Args()), cmd.ValidateRequiredFlags())
		}
		if err != nil || !cmd.HasParent() {
			t.Errorf("%s: lastcall %q: %v", example.Page, example.Args, err)
		}
	}
}

// In a sentence a command may lack its arguments, so only its name and flags are checked.
func TestEveryCommandAndFlagThatASentenceNamesExists(t *testing.T) {
	quoted := regexp.MustCompile("`(?:sudo )?lastcall ([a-z][^`]*)`")
	for page, text := range manual.Pages(t, "**") {
		for _, match := range quoted.FindAllStringSubmatch(text, -1) {
			own, _, _ := strings.Cut(match[1], " -- ")
			cmd, args, err := newRoot().Find(strings.Fields(own))
			if err != nil || !cmd.HasParent() {
				t.Errorf("%s: %s is no command", page, match[0])
				continue
			}
			for _, arg := range args {
				if flag, isFlag := strings.CutPrefix(arg, "--"); isFlag && cmd.Flag(flag) == nil {
					t.Errorf("%s: %s has no flag %s", page, match[0], arg)
				}
			}
		}
	}
}
