package cli

import (
	"github.com/spf13/cobra"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/agent/config/loader"
)

// configFlag adds --config. Its value is for loadConfig.
func configFlag(cmd *cobra.Command) *string {
	file := cmd.Flags().StringP("config", "c", "", "read this `file`, and conf.d beside it (default "+config.DefaultFile+")")
	_ = cmd.MarkFlagFilename("config", "yaml", "yml")
	return file
}

func loadConfig(file string) (config.Config, error) {
	cfg, err := loader.Load(file, extraSteps...)
	if err != nil {
		return cfg, exitError{exitBadConfig, err}
	}
	return cfg, nil
}

// withConfig gives cmd the --config flag, and has it run with that config.
func withConfig(cmd *cobra.Command, run func(config.Config) error) *cobra.Command {
	file := configFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		cfg, err := loadConfig(*file)
		if err != nil {
			return err
		}
		return run(cfg)
	}
	return cmd
}
