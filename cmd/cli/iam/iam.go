// Package iam writes the least IAM policy that a config needs.
package iam

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/arn"

	"github.com/lastcalld/lastcall/agent/cloudwatch"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cloud/checkpoint"
	"github.com/lastcalld/lastcall/cmd/cli/consume"
	"github.com/lastcalld/lastcall/hooks"
)

// Options are what a config does not say.
type Options struct {
	Group         string   // a name or a pattern; empty is any group
	Fleet         bool     // the instances are in no group
	Queues        []string // URLs that lastcall consume reads
	QueueKeys     []string // ARNs of the KMS keys that those are encrypted with
	Checkpoints   []string // URLs of checkpoint stores
	CheckpointSSE checkpoint.Encryption
	Terminate     bool   // lastcall drain --terminate is used
	Partition     string // empty is that of the queues, keys and target groups, or else of Region
	Region        string // the one in the environment, if any
}

// A Policy marshals to an IAM policy document.
type Policy struct {
	Version   string
	Statement []Statement
}

// A Statement is one entry of a Policy.
type Statement struct {
	Effect    string
	Action    []string
	Resource  []string
	Condition Condition `json:",omitempty"`
}

// A Condition holds values by operator and key.
type Condition map[string]map[string][]string

// For returns the policy for a config. The same needs always give the same text.
func For(cfg config.Config, opts Options) (Policy, error) {
	group := cmp.Or(opts.Group, "*")
	if opts.Fleet {
		group = ""
	}
	needed := hooks.Permissions(hooks.Needs{
		Group: group, Outside: opts.Group == "",
		Protection: cfg.Protection.Mode != config.ModeNever,
		Terminate:  opts.Terminate || cfg.Rebalance.Action == config.RebalanceReplace,
	})
	needed = append(needed, cloudwatch.Permissions(cfg.CloudWatch)...)
	for _, spec := range cfg.Steps {
		needed = append(needed, spec.Permissions()...)
	}
	for _, queue := range opts.Queues {
		consuming, err := consume.Permissions(queue)
		if err != nil {
			return Policy{}, fmt.Errorf("--queue: %w", err)
		}
		needed = append(needed, consuming...)
	}
	for _, url := range opts.Checkpoints {
		storing, err := checkpoint.Permissions(url, opts.CheckpointSSE)
		if err != nil {
			return Policy{}, fmt.Errorf("--checkpoint: %w", err)
		}
		needed = append(needed, storing...)
	}
	for _, key := range opts.QueueKeys {
		if !cloud.IsKeyARN(key) {
			return Policy{}, fmt.Errorf("--queue-kms-key: %q is not a key's ARN, and IAM takes no alias here; aws kms describe-key --key-id prints it", key)
		}
		needed = append(needed, cloud.Permission{
			Actions: []string{"kms:Decrypt"}, Resources: []string{key},
			Conditions: []cloud.Condition{{Operator: "StringLike", Key: "kms:ViaService", Values: []string{"sqs.*"}}},
		})
	}
	partition, err := findPartition(needed, opts.Partition)
	if err != nil {
		return Policy{}, err
	}
	return Policy{Version: "2012-10-17", Statement: merge(needed, cmp.Or(partition, cloud.PartitionOf(opts.Region)))}, nil
}

// findPartition returns the partition of the resources that name a region, which has to be
// the given one, if any. No role can reach into another partition. It is empty if nothing shows it.
func findPartition(permissions []cloud.Permission, given string) (string, error) {
	partition, witness := given, "the role"
	for _, permission := range permissions {
		for _, resource := range permission.Resources {
			parsed, err := arn.Parse(resource)
			if err != nil || parsed.Region == "" || strings.ContainsAny(parsed.Region, "*$") {
				continue
			}
			switch its := cloud.PartitionOf(parsed.Region); partition {
			case "":
				partition, witness = its, resource
			case its:
			default:
				return "", fmt.Errorf("%s is in the partition %s, but %s is in %s, and a role works in only one", resource, its, witness, partition)
			}
		}
	}
	return partition, nil
}

func inPartition(resource, partition string) string {
	for _, prefix := range []string{"arn:aws:", "arn:*:"} {
		if rest, ok := strings.CutPrefix(resource, prefix); ok {
			return "arn:" + partition + ":" + rest
		}
	}
	return resource
}

// merge joins the resources of each action, and then the actions that have the
// same resources. Neither allows anything that no permission asked for.
func merge(permissions []cloud.Permission, partition string) (merged []Statement) {
	byAction := map[string]Statement{}
	for _, permission := range permissions {
		condition := conditionOf(permission)
		for _, action := range permission.Actions {
			key := fmt.Sprintf("%s %q", action, condition)
			resources := byAction[key].Resource
			for _, resource := range permission.Resources {
				resources = append(resources, inPartition(resource, partition))
			}
			byAction[key] = Statement{"Allow", []string{action}, resources, condition}
		}
	}
	byResources := map[string]int{}
	for _, key := range slices.Sorted(maps.Keys(byAction)) {
		s := byAction[key]
		s.Resource = slices.Compact(slices.Sorted(slices.Values(s.Resource)))
		if slices.Contains(s.Resource, "*") {
			s.Resource = []string{"*"}
		}
		scope := fmt.Sprintf("%q %q", s.Resource, s.Condition)
		if i, ok := byResources[scope]; ok {
			merged[i].Action = append(merged[i].Action, s.Action...)
		} else {
			byResources[scope] = len(merged)
			merged = append(merged, s)
		}
	}
	return merged
}

func conditionOf(permission cloud.Permission) Condition {
	condition := Condition{}
	for _, each := range permission.Conditions {
		if condition[each.Operator] == nil {
			condition[each.Operator] = map[string][]string{}
		}
		condition[each.Operator][each.Key] = each.Values
	}
	return condition
}

// CheckBuckets returns an error if the policy takes something else for a general purpose
// bucket. S3 accepts such a name in its calls, but IAM knows it by an ARN of another form.
func (p Policy) CheckBuckets() error {
	kinds := map[string]string{
		"--x-s3": "a directory bucket", "--xa-s3": "a directory bucket's access point", "--table-s3": "a table's storage",
		"-s3alias": "an access point", "--ol-s3": "an Object Lambda access point", ".mrap": "a Multi-Region Access Point",
	}
	for _, statement := range p.Statement {
		for _, resource := range statement.Resource {
			parsed, _ := arn.Parse(resource)
			name, _, _ := strings.Cut(parsed.Resource, "/")
			for suffix, kind := range kinds {
				if parsed.Service == "s3" && strings.HasSuffix(name, suffix) {
					return fmt.Errorf("%q names %s, whose ARN cannot be told from that; name a general purpose bucket, or write this policy yourself", name, kind)
				}
			}
		}
	}
	return nil
}

// Writes lists the policy's actions that change something.
func (p Policy) Writes() (actions []string) {
	for _, statement := range p.Statement {
		for _, action := range statement.Action {
			if !strings.Contains(action, ":Describe") && !strings.Contains(action, ":Get") && !strings.Contains(action, ":List") {
				actions = append(actions, action)
			}
		}
	}
	slices.Sort(actions)
	return slices.Compact(actions)
}
