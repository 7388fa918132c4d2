package fake_test

import (
	"io"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
)

func TestObjectsAreVerifiedStoredAndListed(t *testing.T) {
	c, ctx := faketest.NewCloud(t, fake.Options{}), t.Context()
	host, bucket := faketest.Loopback(t, c.Standard()), c.AddBucket(fake.BucketOptions{})
	name, key, content := new(bucket.Name()), new("logs//a b+é/../1.gz"), strings.Repeat("line\r\n", 20_000)
	// Over HTTPS, the SDK sends an aws-chunked body with the checksum in a trailer.
	for encoding, session := range map[string]*cloud.Session{"": host.Session, "aws-chunked": cloud.Local("https://127.0.0.1:0", host.Client())} {
		client := s3.NewFromConfig(session.AWS(c.Region()))
		for _, algorithm := range []types.ChecksumAlgorithm{"CRC32", "CRC64NVME", "SHA256"} {
			must(client.PutObject(ctx, &s3.PutObjectInput{Bucket: name, Key: key, Body: strings.NewReader(content), ChecksumAlgorithm: algorithm}))
		}
		equal(t, "encoding", bucket.Objects("logs/")[0].Header.Get("Content-Encoding"), encoding)
		refused(t, errOf(client.PutObject(ctx, &s3.PutObjectInput{Bucket: name, Key: key, Body: strings.NewReader("x"), ChecksumCRC32: new("AAAAAA==")})), "BadDigest", "")

		equal(t, "content kept", string(must(io.ReadAll(must(client.GetObject(ctx, &s3.GetObjectInput{Bucket: name, Key: key})).Body))) == content, true)
		equal(t, "size", int(*must(client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: name, Key: key})).ContentLength), len(content))
		equal(t, "listed", *must(client.ListObjectsV2(ctx, &s3.ListObjectsV2Input{Bucket: name, Prefix: new("logs/")})).Contents[0].Key, *key)
		must(client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: name, Key: key}))
		refused(t, errOf(client.GetObject(ctx, &s3.GetObjectInput{Bucket: name, Key: key})), "NoSuchKey", "")
	}
}

func TestABucketInAnotherRegionRedirects(t *testing.T) {
	host, ctx := faketest.Standard(t), t.Context()
	name := new(host.Cloud.AddBucket(fake.BucketOptions{Region: "eu-west-1"}).Name())
	client := s3.NewFromConfig(host.AWS)
	refused(t, errOf(client.PutObject(ctx, &s3.PutObjectInput{Bucket: name, Key: new("k")})), "PermanentRedirect", "")
	equal(t, "location", must(client.GetBucketLocation(ctx, &s3.GetBucketLocationInput{Bucket: name})).LocationConstraint, "eu-west-1")
	equal(t, "region", *must(client.HeadBucket(ctx, &s3.HeadBucketInput{Bucket: name}, func(o *s3.Options) { o.Region = "eu-west-1" })).BucketRegion, "eu-west-1")
}
