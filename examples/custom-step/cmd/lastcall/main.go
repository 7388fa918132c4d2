// Command lastcall is the usual lastcall, with the announce step besides.
package main

import (
	"example.com/custom-step/announce"

	"github.com/lastcalld/lastcall/cmd/cli"
)

func main() { cli.Main(announce.Type) }
