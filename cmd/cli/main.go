// Package cli is the lastcall command, with one file for each subcommand.
package cli

import (
	"context"
	"os"

	"github.com/lastcalld/lastcall/cmd/cli/job/keeper"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/steps"
)

// extraSteps are the step types that this program adds to the built-in ones.
var extraSteps []drain.Type

// Main runs the command line, and exits. A config may name the extra step types
// as it does the built-in ones.
func Main(extra ...drain.Type) {
	keeper.Main()
	if err := steps.CheckExtra(extra); err != nil {
		warn(err.Error())
		os.Exit(exitFailure)
	}
	extraSteps = extra
	os.Exit(exitCode(newRoot().ExecuteContextC(context.Background())))
}
