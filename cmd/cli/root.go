package cli

import "github.com/spf13/cobra"

// The groups under which help lists the subcommands.
const (
	groupJobs     = "jobs"
	groupOperate  = "operate"
	groupLookBack = "lookback"
	groupSetUp    = "setup"
)

var subcommands = []func() *cobra.Command{
	newRun, newJob, newConsume, newCheckpoint,
	newDaemon, newStatus, newEvents, newReport, newWait, newDrain, newResume, newRelease,
	newHistory, newLogs,
	newDemo, newCheck, newRehearse, newIAMPolicy, newDoctor, newFake, newVersion,
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "lastcall",
		Short: "Protect jobs on an EC2 instance, and drain it in time",
		Long: "lastcall keeps Auto Scaling from taking an instance while it works, and gets the work\n" +
			"off it when it has to go. Try it without an AWS account: lastcall demo",
		Version:       describeBuild(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(explainFlagError)
	root.AddGroup(
		&cobra.Group{ID: groupJobs, Title: "Run jobs:"},
		&cobra.Group{ID: groupOperate, Title: "Operate an instance:"},
		&cobra.Group{ID: groupLookBack, Title: "After an instance has gone:"},
		&cobra.Group{ID: groupSetUp, Title: "Set up and try out:"},
	)
	for _, newCommand := range subcommands {
		root.AddCommand(newCommand())
	}
	root.InitDefaultCompletionCmd()
	settleExitCodes(root)
	return root
}
