package cli

import (
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func TestTheManualNamesEveryCommandAndFlag(t *testing.T) {
	page, err := os.ReadFile("../../docs/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	var check func(*cobra.Command)
	check = func(parent *cobra.Command) {
		for _, cmd := range parent.Commands() {
			name := strings.TrimPrefix(cmd.CommandPath(), "lastcall ")
			var rows strings.Builder
			for line := range strings.Lines(string(page)) {
				if strings.HasPrefix(line, "| ") && strings.Contains(line, "`"+name) {
					rows.WriteString(line)
				}
			}
			if cmd.Hidden {
				continue
			} else if rows.Len() == 0 {
				t.Errorf("docs/commands.md lacks %s", name)
			}
			if name == "completion" || parent.Name() == "fake" {
				continue // cobra's own, and docs/fake.md's
			}
			cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
				if shared := flag.Name == "socket" || flag.Name == "config"; !shared && !flag.Hidden && !strings.Contains(rows.String(), "--"+flag.Name) {
					t.Errorf("docs/commands.md lacks %s --%s", name, flag.Name)
				}
			})
			check(cmd)
		}
	}
	check(newRoot())
}
