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

// inBucket returns a client, and the name of an empty bucket.
func inBucket(t *testing.T) (*s3.Client, *fake.Bucket, *string) {
	host := faketest.Standard(t)
	bucket := host.Cloud.AddBucket(fake.BucketOptions{})
	return s3.NewFromConfig(host.AWS), bucket, new(bucket.Name())
}

func TestWritesAndDeletesKeepToTheirConditions(t *testing.T) {
	client, _, name := inBucket(t)
	put := func(body string, ifMatch, ifNoneMatch *string) (*s3.PutObjectOutput, error) {
		return client.PutObject(t.Context(), &s3.PutObjectInput{Bucket: name, Key: new("k"), Body: strings.NewReader(body), IfMatch: ifMatch, IfNoneMatch: ifNoneMatch})
	}
	first := must(put("one", nil, new("*"))).ETag
	refused(t, errOf(put("two", nil, new("*"))), "PreconditionFailed", "")
	second := must(put("two", first, nil)).ETag
	refused(t, errOf(put("three", first, nil)), "PreconditionFailed", "")
	refused(t, errOf(client.DeleteObject(t.Context(), &s3.DeleteObjectInput{Bucket: name, Key: new("k"), IfMatch: first})), "PreconditionFailed", "")
	must(client.DeleteObject(t.Context(), &s3.DeleteObjectInput{Bucket: name, Key: new("k"), IfMatch: second}))
	refused(t, errOf(put("four", second, nil)), "NoSuchKey", "")
}

func TestRangesAreRead(t *testing.T) {
	client, bucket, name := inBucket(t)
	bucket.Put("k", []byte("0123456789"))
	get := func(byteRange string) (*s3.GetObjectOutput, error) {
		return client.GetObject(t.Context(), &s3.GetObjectInput{Bucket: name, Key: new("k"), Range: &byteRange})
	}
	for asked, want := range map[string]string{"bytes=2-4": "234", "bytes=8-99": "89", "bytes=7-": "789", "bytes=-2": "89", "bytes=0-1,3-4": "0123456789"} {
		equal(t, asked, string(must(io.ReadAll(must(get(asked)).Body))), want)
	}
	equal(t, "Content-Range", *must(get("bytes=8-99")).ContentRange, "bytes 8-9/10")
	refused(t, errOf(get("bytes=10-")), "InvalidRange", "")
}

func TestAListingGoesOnAfterItsLastKey(t *testing.T) {
	client, bucket, name := inBucket(t)
	for _, key := range []string{"p/a", "p/b/1", "p/b/2", "p/c", "p/d/1", "q"} {
		bucket.Put(key, nil)
	}
	var listed []string
	for pages := s3.NewListObjectsV2Paginator(client, &s3.ListObjectsV2Input{Bucket: name, Prefix: new("p/"), Delimiter: new("/"), MaxKeys: new(int32(1))}); pages.HasMorePages(); {
		page := must(pages.NextPage(t.Context()))
		for _, object := range page.Contents {
			listed = append(listed, *object.Key)
			must(client.DeleteObjects(t.Context(), &s3.DeleteObjectsInput{Bucket: name, Delete: &types.Delete{Objects: []types.ObjectIdentifier{{Key: object.Key}}}}))
		}
		for _, folder := range page.CommonPrefixes {
			listed = append(listed, *folder.Prefix)
		}
	}
	equal(t, "listed", listed, []string{"p/a", "p/b/", "p/c", "p/d/"})
	equal(t, "left", len(bucket.Objects("")), 4)
}

func TestAMultipartUploadIsAnObjectOnlyOnceCompleted(t *testing.T) {
	client, bucket, name := inBucket(t)
	ctx, key := t.Context(), new("k")
	id := must(client.CreateMultipartUpload(ctx, &s3.CreateMultipartUploadInput{Bucket: name, Key: key})).UploadId
	part := func(n int32, size int) types.CompletedPart {
		in := &s3.UploadPartInput{Bucket: name, Key: key, UploadId: id, PartNumber: &n, Body: strings.NewReader(strings.Repeat("x", size))}
		return types.CompletedPart{PartNumber: &n, ETag: must(client.UploadPart(ctx, in)).ETag}
	}
	complete := func(parts ...types.CompletedPart) (*s3.CompleteMultipartUploadOutput, error) {
		return client.CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{Bucket: name, Key: key, UploadId: id, MultipartUpload: &types.CompletedMultipartUpload{Parts: parts}})
	}
	small, last := part(1, 10), part(2, 10)
	refused(t, errOf(complete(small, last)), "EntityTooSmall", "")
	first := part(1, 5<<20)
	refused(t, errOf(complete(small, last)), "InvalidPart", "")
	equal(t, "objects", len(bucket.Objects("")), 0)
	equal(t, "open uploads", len(must(client.ListMultipartUploads(ctx, &s3.ListMultipartUploadsInput{Bucket: name})).Uploads), 1)

	equal(t, "the ETag counts the parts", strings.HasSuffix(*must(complete(first, last)).ETag, `-2"`), true)
	equal(t, "size", len(bucket.Objects("")[0].Body), 5<<20+10)
	refused(t, errOf(client.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: name, Key: key, UploadId: id})), "NoSuchUpload", "")
}
