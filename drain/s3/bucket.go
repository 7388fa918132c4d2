package s3

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cloud/bucket"
	"github.com/lastcalld/lastcall/internal/logship"
)

// put returns the function that stores an object, with the headers that the options ask for.
func (s *Step) put(b *bucket.Bucket, key, contentType string) logship.PutFunc {
	return func(ctx context.Context, body io.ReadSeeker) error {
		// Given a checksum, the SDK sends the body as it is, over TLS too.
		sum := crc32.NewIEEE()
		if _, err := io.Copy(sum, body); err != nil {
			return err
		}
		in := s3.PutObjectInput{
			Bucket: &b.Name, Key: &key, ContentType: &contentType, Body: body,
			ChecksumCRC32:        aws.String(base64.StdEncoding.EncodeToString(sum.Sum(nil))),
			ServerSideEncryption: s.SSE, ACL: s.ACL,
		}
		if s.KMSKey != "" {
			in.ServerSideEncryption, in.SSEKMSKeyId = cmp.Or(s.SSE, types.ServerSideEncryptionAwsKms), &s.KMSKey
		}
		return s.explain(b.Do(ctx, func(client *s3.Client) error {
			_, err := body.Seek(0, io.SeekStart)
			if err == nil {
				_, err = client.PutObject(ctx, &in)
			}
			return err
		}))
	}
}

// explain adds the option that may help to AWS's reason.
func (s *Step) explain(err error) error {
	switch err = cloud.Explain(err); {
	case s.KMSKey == "" && cloud.Says(err, "AccessDenied", "kms:"):
		return fmt.Errorf("%w; the bucket has a KMS key, so set kms_key", err)
	case cloud.Says(err, "AccessDenied", "resource-based policy"):
		return fmt.Errorf("%w; if the bucket's policy demands headers, set sse, kms_key or acl", err)
	}
	return err
}
