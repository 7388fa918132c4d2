package checkpoint

import (
	"errors"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/lastcalld/lastcall/cloud"
)

// Encryption is what uploads ask S3 for: "AES256", a KMS key's ARN, or with "" the bucket's default.
// It is a flag's value.
type Encryption string

// Set implements pflag.Value.
func (e *Encryption) Set(text string) error {
	if *e = Encryption(text); text != string(types.ServerSideEncryptionAes256) && !cloud.IsKeyARN(text) {
		return errors.New("give AES256, or a KMS key as arn:aws:kms:REGION:ACCOUNT:key/ID")
	}
	return nil
}

func (e *Encryption) String() string { return string(*e) }

// Type implements pflag.Value.
func (*Encryption) Type() string { return "string" }

func (e Encryption) isKey() bool { return e != "" && e != Encryption(types.ServerSideEncryptionAes256) }

func (e Encryption) applyTo(in *s3.PutObjectInput) {
	if in.ServerSideEncryption = types.ServerSideEncryption(e); e.isKey() {
		in.ServerSideEncryption, in.SSEKMSKeyId = types.ServerSideEncryptionAwsKms, new(string(e))
	}
}
