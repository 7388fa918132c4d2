package iam

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/arn"

	"github.com/lastcalld/lastcall/cloud"
)

// findPartition returns the partition of the resources that name a region, which has to be
// the given one, if any. No role can reach into another partition.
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
	return cmp.Or(partition, "aws"), nil
}

func inPartition(resource, partition string) string {
	for _, prefix := range []string{"arn:aws:", "arn:*:"} {
		if rest, ok := strings.CutPrefix(resource, prefix); ok {
			return "arn:" + partition + ":" + rest
		}
	}
	return resource
}
