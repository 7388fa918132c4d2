// Package cli is the lastcall command, with one file for each subcommand.
package cli

import (
	"context"
	"os"
)

// Main runs the command line, and exits.
func Main() {
	os.Exit(exitCode(newRoot().ExecuteContextC(context.Background())))
}
