package cli

import (
	"cmp"
	"os/exec"
	"testing"

	"github.com/lastcalld/lastcall/test/manual"
)

func TestEveryLastcallCommandInTheDocsParses(t *testing.T) {
	for _, example := range manual.Commands(t, "../..", "lastcall") {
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

func TestEveryMakeTargetInTheDocsExists(t *testing.T) {
	for _, example := range manual.Commands(t, "../..", "make") {
		// Asked whether a target is up to date, make exits 2 only if it does not know it.
		ask := exec.Command("make", append([]string{"-C", "../..", "--question", "MAKE=true"}, example.Args...)...)
		if out, _ := ask.CombinedOutput(); ask.ProcessState.ExitCode() > 1 {
			t.Errorf("%s: %s", example.Page, out)
		}
	}
}
