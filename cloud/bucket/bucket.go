// Package bucket opens an S3 bucket in whichever region it turns out to be.
package bucket

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"unicode"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/lastcalld/lastcall/cloud"
)

// idleConnections is more than any caller uses at once. With the SDK's ten, most
// transfers would pay for a handshake.
const idleConnections = 128

// ParseURL splits s3://bucket/prefix. As in the AWS CLI, the prefix is plain text, in
// which "%", "?" and "#" mean nothing special. It may be empty, and has no slash at
// either end.
func ParseURL(url string) (name, prefix string, err error) {
	rest, isS3 := strings.CutPrefix(url, "s3://")
	name, prefix, _ = strings.Cut(rest, "/")
	switch {
	case !isS3 || !regexp.MustCompile(`^[a-zA-Z0-9._-]{3,255}$`).MatchString(name):
		return "", "", fmt.Errorf("%q is not a URL such as s3://bucket/prefix", url)
	case !utf8.ValidString(prefix) || strings.ContainsFunc(prefix, unicode.IsControl):
		return "", "", fmt.Errorf("%q has a character that S3 cannot list", url)
	}
	return name, strings.Trim(prefix, "/"), nil
}

// A Bucket is safe for concurrent use.
type Bucket struct {
	Name   string
	client atomic.Pointer[s3.Client] // for the region that the bucket was last known in
	close  func()
}

// Open contacts nothing. The first call goes to the region of cfg.
func Open(cfg aws.Config, name string) *Bucket {
	b := &Bucket{Name: name, close: func() {}}
	if transport := cloneTransport(cfg.HTTPClient); transport != nil {
		transport.MaxIdleConns, transport.MaxIdleConnsPerHost = 0, idleConnections
		cfg.HTTPClient = &http.Client{
			Transport:     transport,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		}
		b.close = transport.CloseIdleConnections
	}
	b.client.Store(s3.NewFromConfig(cfg, func(o *s3.Options) {
		o.UsePathStyle = o.BaseEndpoint != nil // other servers rarely have a host name for each bucket
		o.ContinueHeaderThresholdBytes = -1    // asking first costs a round trip
	}))
	return b
}

// Region is where the bucket is, as far as is known.
func (b *Bucket) Region() string { return b.client.Load().Options().Region }

// Close ends the connections that are idle.
func (b *Bucket) Close() { b.close() }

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

// Do makes one attempt at a request, and a second if S3 says that the bucket is in
// another region. So request must give each call a fresh body.
func (b *Bucket) Do(ctx context.Context, request func(*s3.Client) error) error {
	client := b.client.Load()
	err := request(client)
	region := b.regionAfter(ctx, client, err)
	if region == "" || region == client.Options().Region {
		return err
	}
	client = s3.New(client.Options(), func(o *s3.Options) { o.Region = region })
	b.client.Store(client)
	return request(client)
}

// regionAfter returns the bucket's region if err may have come from asking another.
// Only the answer to HeadBucket is sure to name it.
func (b *Bucket) regionAfter(ctx context.Context, client *s3.Client, err error) string {
	answer, ok := errors.AsType[*smithyhttp.ResponseError](err)
	if !ok || !cloud.Rejected(err) || answer.HTTPStatusCode() > http.StatusBadRequest {
		return ""
	}
	region := namedRegion(err)
	// The second code is what S3 answers, in place of a redirect, if either region is an opt-in one.
	misdirected := answer.HTTPStatusCode() < http.StatusBadRequest ||
		cloud.Code(err) == "AuthorizationHeaderMalformed" || cloud.Code(err) == "IllegalLocationConstraintException"
	if region != "" || !misdirected {
		return region
	}
	out, err := client.HeadBucket(ctx, &s3.HeadBucketInput{Bucket: &b.Name})
	if err != nil {
		return namedRegion(err)
	}
	return aws.ToString(out.BucketRegion)
}

func namedRegion(err error) string {
	if answer, ok := errors.AsType[*smithyhttp.ResponseError](err); ok {
		return answer.Response.Header.Get("X-Amz-Bucket-Region")
	}
	return ""
}

// List yields the pages of the keys that start with prefix, and ends after an error.
// With a delimiter, keys that have it after the prefix come as CommonPrefixes. Each
// page is retried until ctx ends.
func (b *Bucket) List(ctx context.Context, prefix, delimiter string) iter.Seq2[*s3.ListObjectsV2Output, error] {
	return func(yield func(*s3.ListObjectsV2Output, error) bool) {
		in := s3.ListObjectsV2Input{Bucket: &b.Name, Prefix: &prefix}
		if delimiter != "" {
			in.Delimiter = &delimiter
		}
		for {
			var page *s3.ListObjectsV2Output
			err := cloud.RetryFunc(ctx, func(ctx context.Context) error {
				return b.Do(ctx, func(client *s3.Client) (err error) {
					page, err = client.ListObjectsV2(ctx, &in)
					return err
				})
			})
			if !yield(page, err) || err != nil || !aws.ToBool(page.IsTruncated) {
				return
			}
			in.ContinuationToken = page.NextContinuationToken
		}
	}
}
