package cloud

import "regexp"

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
