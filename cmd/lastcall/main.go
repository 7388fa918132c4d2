// Command lastcall protects the jobs on an EC2 instance from scale-in, and drains
// the instance when it has to go.
package main

import "github.com/lastcalld/lastcall/cmd/cli"

func main() { cli.Main() }
