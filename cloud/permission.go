package cloud

import (
	"regexp"
	"strings"
)

// A Permission is one Allow statement of an IAM policy.
type Permission struct {
	Actions    []string
	Resources  []string
	Conditions []Condition
}

// A Condition narrows a Permission.
type Condition struct {
	Operator string // such as "ForAllValues:StringEquals"
	Key      string
	Values   []string
}

// PartitionOf returns the partition that a region is in.
func PartitionOf(region string) string {
	for prefix, partition := range map[string]string{
		"cn-": "aws-cn", "us-gov-": "aws-us-gov", "eusc-": "aws-eusc",
		"us-iso-": "aws-iso", "us-isob-": "aws-iso-b", "eu-isoe-": "aws-iso-e", "us-isof-": "aws-iso-f",
	} {
		if strings.HasPrefix(region, prefix) {
			return partition
		}
	}
	return "aws"
}

// IsKeyARN reports whether text names a KMS key as IAM needs it, and so not by an alias.
func IsKeyARN(text string) bool {
	return regexp.MustCompile(`^arn:aws[a-z-]*:kms:[a-z0-9-]+:\d{12}:key/[\w-]+$`).MatchString(text)
}

// S3KeyPermission lets S3 use a KMS key for the role. With a Bucket Key, even an upload needs
// kms:Decrypt. The condition keeps the role from decrypting anything itself.
func S3KeyPermission(keyARN string) Permission {
	return Permission{
		Actions: []string{"kms:GenerateDataKey", "kms:Decrypt"}, Resources: []string{keyARN},
		Conditions: []Condition{{Operator: "StringLike", Key: "kms:ViaService", Values: []string{"s3.*.amazonaws.com"}}},
	}
}
