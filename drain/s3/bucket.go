package s3

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"hash/crc32"
	"net/http"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/internal/when"
)

// tries is how often one object is sent before it makes way for others.
const tries = 3

// A bucket takes objects, in whichever region it turns out to be.
type bucket struct {
	name, kmsKey string
	client       *s3.Client
	region       atomic.Pointer[string]
	close        func()
}

func (s *Step) openBucket(cfg aws.Config) *bucket {
	b := &bucket{name: s.Bucket, kmsKey: s.KMSKey, close: func() {}}
	b.region.Store(&cfg.Region)
	if transport := cloneTransport(cfg.HTTPClient); transport != nil {
		// With the usual few idle connections, most uploads would pay for a handshake.
		transport.MaxIdleConns, transport.MaxIdleConnsPerHost = 0, 128
		cfg.HTTPClient = &http.Client{
			Transport:     transport,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		}
		b.close = transport.CloseIdleConnections
	}
	b.client = s3.NewFromConfig(cfg, func(o *s3.Options) {
		o.UsePathStyle = o.BaseEndpoint != nil // other servers rarely have a host name for each bucket
		o.ContinueHeaderThresholdBytes = -1    // asking first costs a round trip
	})
	return b
}

// cloneTransport returns nil for a client that is not on the network.
func cloneTransport(client aws.HTTPClient) *http.Transport {
	switch client := client.(type) {
	case nil:
		return awshttp.NewBuildableClient().GetTransport()
	case *awshttp.BuildableClient:
		return client.GetTransport()
	case *http.Client:
		if transport, ok := client.Transport.(*http.Transport); ok {
			return transport.Clone()
		}
	}
	return nil
}

// put stores an object. After an error it may have been stored all the same.
func (b *bucket) put(ctx context.Context, key, contentType string, body []byte) error {
	// Given a checksum, the SDK sends the body as it is, over TLS too.
	sum := crc32.NewIEEE()
	sum.Write(body)
	in := s3.PutObjectInput{
		Bucket: &b.name, Key: &key, ContentType: &contentType,
		ChecksumCRC32: aws.String(base64.StdEncoding.EncodeToString(sum.Sum(nil))),
	}
	if b.kmsKey != "" {
		in.ServerSideEncryption, in.SSEKMSKeyId = types.ServerSideEncryptionAwsKms, &b.kmsKey
	}
	return b.call(ctx, func(ctx context.Context, inRegion func(*s3.Options)) error {
		in.Body = bytes.NewReader(body)
		_, err := b.client.PutObject(ctx, &in, inRegion)
		return err
	})
}

// probe returns nil if the bucket exists. S3 tells that even to those whom it
// refuses, so it needs no permission.
func (b *bucket) probe(ctx context.Context) error {
	err := b.call(ctx, b.head)
	if answer, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && answer.HTTPStatusCode() == http.StatusForbidden {
		return nil
	}
	return err
}

func (b *bucket) head(ctx context.Context, inRegion func(*s3.Options)) error {
	_, err := b.client.HeadBucket(ctx, &s3.HeadBucketInput{Bucket: &b.name}, inRegion)
	return err
}

// call tries a request a few times. Each try gets twice the time of the last, as
// a request that hangs and a slow link look the same.
func (b *bucket) call(ctx context.Context, request func(context.Context, func(*s3.Options)) error) error {
	timeout := cloud.CallTimeout
	retry := when.Retry{Wait: cloud.Backoff.Wait, Attempts: tries, Final: cloud.Permanent}
	err := retry.Do(ctx, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		timeout *= 2
		err := request(ctx, b.inRegion)
		if b.follow(ctx, err) {
			err = request(ctx, b.inRegion)
		}
		return err
	})
	if err != nil && errors.Is(ctx.Err(), context.Canceled) {
		return ctx.Err() // the caller gave up, which is no fault of S3's
	}
	return b.explain(err)
}

func (b *bucket) inRegion(o *s3.Options) { o.Region = *b.region.Load() }

// follow reports whether err came from asking the wrong region, and moves to the
// right one. Only the answer to HeadBucket is sure to name it.
func (b *bucket) follow(ctx context.Context, err error) bool {
	answer, ok := errors.AsType[*smithyhttp.ResponseError](err)
	if !ok || !cloud.Rejected(err) {
		return false
	}
	status, region := answer.HTTPStatusCode(), namedRegion(err)
	if region == "" && (status < http.StatusBadRequest || cloud.Code(err) == "AuthorizationHeaderMalformed") {
		out, err := b.client.HeadBucket(ctx, &s3.HeadBucketInput{Bucket: &b.name}, b.inRegion)
		if region = namedRegion(err); err == nil {
			region = aws.ToString(out.BucketRegion)
		}
	}
	if region == "" || status > http.StatusBadRequest {
		return false
	}
	b.region.Store(&region)
	return true
}

func namedRegion(err error) string {
	if answer, ok := errors.AsType[*smithyhttp.ResponseError](err); ok {
		return answer.Response.Header.Get("X-Amz-Bucket-Region")
	}
	return ""
}

func (b *bucket) explain(err error) error {
	if b.kmsKey == "" && cloud.Says(err, "AccessDenied", "kms:") {
		return fmt.Errorf("%w; the bucket also needs kms:GenerateDataKey, so set kms_key", cloud.Explain(err))
	}
	return cloud.Explain(err)
}
