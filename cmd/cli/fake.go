package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/internal/words"
)

func newFake() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "fake",
		GroupID: groupSetUp,
		Short:   "Serve a fake IMDS and AWS on loopback, and raise notices on request",
		Long: "Serve Spot instances in an Auto Scaling group, with a bucket, a queue and a zone, until\n" +
			"interrupted. The variables that point a daemon at it go to standard output, and what\n" +
			"happens to standard error. It needs neither an AWS account nor root.",
		Example: "  lastcall fake > fake.env      # then, in another terminal:\n" +
			"  . ./fake.env\n  lastcall daemon &\n  lastcall fake notice spot --in 30s",
		Args: cobra.NoArgs,
	}
	var opts fake.Options
	listen := cmd.Flags().String("listen", "127.0.0.1:0", "loopback `address` to serve on; port 0 picks a free one")
	cmd.Flags().BoolVar(&opts.AutoCreate, "auto-create", false, "create any bucket, queue, record, target group or ECS cluster that is asked for")
	cluster := cmd.Flags().String("ecs-cluster", "", "make each instance a host of the ECS cluster `name`, with one task")
	instances := cmd.Flags().Int("instances", 1, "start with `N` instances; lastcall fake env gives the variables of each")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *instances < 1 || *instances > maxFakeInstances {
			return usageErrorf("--instances must be from 1 to %d", maxFakeInstances)
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
		defer stop()
		dir, err := os.MkdirTemp("", "lastcall-fake")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		world := fake.New(opts)
		defer world.Close()
		playground := fake.NewPlayground(world, *instances, dir)
		if *cluster != "" {
			for _, instance := range playground.Instances() {
				instance.JoinCluster(*cluster).RunTask(fake.SampleTask())
			}
		}
		world.Observe(func(e fake.Event) { cmd.PrintErrln(e.Time.Format(time.TimeOnly), e.Text) })
		endpoint, err := playground.Listen(*listen)
		if err != nil {
			return err
		}
		first := playground.Instances()[0]
		variables, err := playground.Variables(first)
		if err == nil {
			err = printExports(cmd.OutOrStdout(), variables)
		}
		if err != nil {
			return err
		}
		cmd.PrintErrf("Serving %s in the group %s at %s. Ctrl-C ends it.\n", first.ID(), first.Group().Name(), endpoint)
		if *instances > 1 {
			cmd.PrintErrln(`To move a shell on to the second instance: eval "$(lastcall fake env 2)"`)
		}
		<-ctx.Done()
		return nil
	}
	cmd.AddCommand(newFakeEnv(), newFakeNotice(), newFakeState(), newFakeSend())
	return cmd
}

// maxFakeInstances is as many as one DNS record and one laptop hold with ease.
const maxFakeInstances = 100

// printExports prints the shell script that sets these variables.
func printExports(out io.Writer, variables []string) error {
	var script strings.Builder
	// A profile, key or per-service endpoint of the user's would win over the fake's.
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			fmt.Fprintln(&script, "unset", words.Quote(name))
		}
	}
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		fmt.Fprintf(&script, "export %s=%s\n", words.Quote(name), words.Quote(value))
	}
	_, err := io.WriteString(out, script.String())
	return err
}

func newFakeEnv() *cobra.Command {
	return &cobra.Command{
		Use:   "env INSTANCE",
		Short: "Print the variables that put a shell on another instance of the running fake",
		Long: "Print the variables that put a shell on another instance of the running fake. INSTANCE is\n" +
			"an id, or a number from 1 in the order of launch. The group's replacements count too.",
		Example: `  eval "$(lastcall fake env 2)"`,
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var reply bytes.Buffer
			if err := controlFake(cmd, http.MethodGet, "env?instance="+url.QueryEscape(args[0]), nil, &reply); err != nil {
				return err
			}
			var variables []string
			if err := json.Unmarshal(reply.Bytes(), &variables); err != nil {
				return err
			}
			return printExports(cmd.OutOrStdout(), variables)
		},
	}
}

func newFakeNotice() *cobra.Command {
	var help strings.Builder
	for _, notice := range fake.Notices() {
		fmt.Fprintf(&help, "\n  %-12s %s", notice.Kind, notice.Help)
	}
	cmd := &cobra.Command{
		Use:       "notice KIND",
		Short:     "Raise a notice on the running fake",
		Long:      "Raise a notice on the running fake. KIND is one of:\n" + help.String(),
		Example:   "  lastcall fake notice spot --in 30s",
		ValidArgs: fake.NoticeKinds(),
		Args:      oneOf("notice"),
	}
	in := cmd.Flags().Duration("in", 0, "time until spot or stop (2m) or maintenance (5m) is due")
	instance := cmd.Flags().String("instance", "", "`number` or id of the instance, if not this shell's")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		path := "notices/" + args[0] + "?instance=" + url.QueryEscape(*instance)
		if cmd.Flags().Changed("in") {
			path += "&in=" + url.QueryEscape(in.String())
		}
		return controlFake(cmd, http.MethodPost, path, nil, io.Discard)
	}
	return cmd
}

func newFakeState() *cobra.Command {
	return &cobra.Command{
		Use:     "state",
		Short:   "Print the running fake's instances, hooks, queues, records and objects as JSON",
		Example: "  lastcall fake state | jq .instance.protected",
		Args:    noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return controlFake(cmd, http.MethodGet, "state", nil, cmd.OutOrStdout())
		},
	}
}

func newFakeSend() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "send BODY",
		Short:   "Send a message to a queue of the running fake",
		Example: `  lastcall fake send '{"video": 42}'`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || args[0] == "" {
				return errors.New("give the message's body as one argument, which is not empty")
			}
			return nil
		},
	}
	queue := cmd.Flags().String("queue", "", "`name` or URL of the queue, if not the ready one")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return controlFake(cmd, http.MethodPost, "messages?queue="+url.QueryEscape(*queue), strings.NewReader(args[0]), io.Discard)
	}
	return cmd
}

func controlFake(cmd *cobra.Command, method, path string, body io.Reader, out io.Writer) error {
	reply, err := fake.Control(cmd.Context(), os.Getenv(fake.EndpointVariable), method, path, body)
	if err == nil {
		_, err = out.Write(reply)
	}
	return err
}
