package cli

import (
	"cmp"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cmd/cli/iam"
	"github.com/lastcalld/lastcall/drain"
)

func newIAMPolicy() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "iam-policy",
		GroupID: groupSetUp,
		Short:   "Print the smallest IAM policy that the config needs",
		Long: "Print the policy for the instance role, as JSON. It allows what the daemon, its steps,\n" +
			"their restores and doctor call, scoped to resources wherever AWS allows it.",
		Example: "  lastcall iam-policy --group workers > policy.json\n" +
			"  aws iam put-role-policy --role-name workers --policy-name lastcall --policy-document file://policy.json",
		Args: noArguments,
	}
	file := configFlag(cmd)
	var opts iam.Options
	cmd.Flags().StringVar(&opts.Group, "group", "", "allow changes only in the Auto Scaling group of this `name`; * matches any text (default any)")
	cmd.Flags().BoolVar(&opts.Fleet, "fleet", false, "allow changes in no group, for a Spot Fleet, an EC2 Fleet or a lone instance")
	cmd.Flags().StringArrayVar(&opts.Queues, "queue", nil, "add what lastcall consume needs for the queue at this `URL`; may be repeated")
	cmd.Flags().StringArrayVar(&opts.QueueKeys, "queue-kms-key", nil, "add what a queue needs if it is encrypted with the KMS key of this `ARN`; may be repeated")
	cmd.Flags().StringArrayVar(&opts.Checkpoints, "checkpoint", nil, "add what run and consume need for the checkpoints at this `URL`; may be repeated")
	encryptionFlag(cmd, &opts.CheckpointSSE)
	cmd.Flags().BoolVar(&opts.Terminate, "terminate", false, "add what lastcall drain --terminate needs")
	cmd.Flags().StringVar(&opts.Partition, "partition", "", "the AWS partition's `name`, such as aws-us-gov (default that of the queues and ARNs, or of AWS_REGION, or aws)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := notTogether(cmd, "group", "fleet"); err != nil {
			return err
		}
		if cmd.Flags().Changed("partition") && !regexp.MustCompile(`^aws(-[a-z]+)*$`).MatchString(opts.Partition) {
			return usageErrorf("--partition: %q is not a partition, such as aws, aws-us-gov or aws-cn", opts.Partition)
		}
		// An unset shell variable must not widen the policy to every group.
		if cmd.Flags().Changed("group") && !regexp.MustCompile(`^[^:]{1,255}$`).MatchString(opts.Group) {
			return usageErrorf("--group: %q is not a group's name; give the name and not the ARN, or leave the flag out for any group", opts.Group)
		}
		cfg, err := loadConfig(*file)
		if err != nil {
			return err
		}
		opts.Region = cloud.RegionInEnvironment()
		policy, err := iam.For(cfg, opts)
		if err = cmp.Or(err, policy.CheckBuckets()); err != nil {
			return usageErrorf("%w", err)
		}
		warnOfWideSteps(cmd.ErrOrStderr(), cfg.Steps)
		return printReply(cmd.OutOrStdout(), policy)
	}
	return cmd
}

// warnOfWideSteps names the steps that may change every resource of a kind.
func warnOfWideSteps(w io.Writer, steps []drain.Spec) {
	everyOfAKind := regexp.MustCompile(`:\*:\*:([a-z-]+)/\*$`)
	for _, spec := range steps {
		for _, permission := range spec.Permissions() {
			writes := iam.Policy{Statement: []iam.Statement{{Action: permission.Actions}}}.Writes()
			for _, resource := range permission.Resources {
				if kind := everyOfAKind.FindStringSubmatch(resource); kind != nil && len(writes) > 0 {
					fmt.Fprintf(w, "warning: step %s gets %s on every %s in the account; name its resources in the step's options to narrow that\n",
						spec.Name, strings.Join(writes, " and "), kind[1])
				}
			}
		}
	}
}
