// Package loader reads the daemon's settings from files and variables.
package loader

import (
	"slices"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/steps"
)

// Load reads file, the files in conf.d beside it, and the LASTCALL_* variables.
// Steps may be of the built-in types or of the extra ones.
func Load(file string, extra ...drain.Type) (config.Config, error) {
	return config.Load(file, slices.Concat(steps.Types, extra))
}

// Parse reads one YAML text, and no other file or variable. Errors call it name.
func Parse(name string, text []byte, extra ...drain.Type) (config.Config, error) {
	return config.Parse(name, text, slices.Concat(steps.Types, extra))
}
