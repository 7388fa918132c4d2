package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/subosito/gotenv"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cmd/cli/doctor"
)

func newDoctor() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "doctor",
		GroupID: groupSetUp,
		Short:   "Test this instance's set-up",
		Long: "Test what a drain will need: IMDS, credentials, the group and its hook, each step, and\n" +
			"the daemon. What is wrong comes with a command that mends it. A failure exits 1; a\n" +
			"warning does not. Without --write it changes nothing.",
		Example: "  sudo lastcall doctor --write",
		Args:    noArguments,
	}
	file := configFlag(cmd)
	var opts doctor.Options
	cmd.Flags().BoolVar(&opts.Write, "write", false, "also test writes: store one small object for each s3 step, and try a change that has no effect for each route53 step")
	asJSON := cmd.Flags().Bool("json", false, "print the findings as JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		// What is tested has to be what the daemon uses: its proxy, its endpoints.
		environment := filepath.Join(filepath.Dir(cmp.Or(*file, config.DefaultFile)), "environment")
		if err := gotenv.Load(environment); err != nil && !errors.Is(err, fs.ErrNotExist) {
			// The cause can quote a line, and that may hold a password.
			return exitError{exitBadConfig, fmt.Errorf("cannot read %s as lines of KEY=value; try sudo, or mend it", environment)}
		}
		cfg, err := loadConfig(*file)
		if err != nil {
			return err
		}
		session, err := cloud.LoadForDaemon(cmd.Context())
		if err != nil {
			return err
		}
		report := doctor.Examine(cmd.Context(), cfg, session, opts)
		if *asJSON {
			err = printReply(cmd.OutOrStdout(), report)
		} else {
			_, err = cmd.OutOrStdout().Write([]byte(report.String()))
		}
		if err == nil && !report.OK {
			return exitError{code: exitFailure}
		}
		return err
	}
	return cmd
}
