package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is the package's, and set by the linker.
var version string

func newVersion() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Name this build",
		Args:  noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "lastcall", describeBuild())
			return err
		},
	}
}

// describeBuild falls back on the version that go build and go install record.
func describeBuild() string {
	name := version
	if info, ok := debug.ReadBuildInfo(); ok {
		name = cmp.Or(version, info.Main.Version)
	}
	return fmt.Sprintf("%s (%s, %s/%s)", name, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
