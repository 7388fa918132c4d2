package cli

import (
	"cmp"
	"encoding/json"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/lastcalld/lastcall/agent/api"
)

// withClient gives cmd the --socket flag, and has it run with a client of that socket.
func withClient(cmd *cobra.Command, run func(cmd *cobra.Command, client *api.Client, args []string) error) *cobra.Command {
	socket := cmd.Flags().String("socket", "", "the daemon's socket `PATH` (default $LASTCALL_SOCKET, or "+api.DefaultSocket+")")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return run(cmd, api.NewClient(cmp.Or(*socket, os.Getenv("LASTCALL_SOCKET"), api.DefaultSocket)), args)
	}
	return cmd
}

// printReply prints one of the API's replies as JSON, for --json.
func printReply[Reply any](out io.Writer, reply Reply) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(reply)
}
