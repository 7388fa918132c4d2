// Package archive reads back what s3 steps have stored: the drains, their reports and
// their logs. It needs no daemon.
//
// Every instance can write to the bucket, so nothing in it is trusted to be whole, small
// or fit for a terminal.
package archive

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cloud/bucket"
	"github.com/lastcalld/lastcall/internal/when"
)

const (
	// parallel is how many small requests are made at once.
	parallel                = 64
	listTimeout, getTimeout = 20 * time.Second, 2 * time.Minute
)

// An Archive is a folder in a bucket.
type Archive struct {
	bucket *bucket.Bucket
	prefix string // empty, or with a slash at its end
	// Progress, if set, is told how far a long read has come, from any goroutine.
	Progress func(done, total int64)
}

// Open contacts nothing but the source of credentials.
func Open(ctx context.Context, cfg aws.Config, name, prefix string) (*Archive, error) {
	if _, err := cfg.Credentials.Retrieve(ctx); err != nil {
		return nil, fmt.Errorf("no AWS credentials; set AWS_PROFILE, or log in as for the AWS CLI: %w", err)
	}
	cfg.Region = cmp.Or(cfg.Region, "us-east-1") // S3 names the right one
	// A piece's gzip has a checksum of its own.
	cfg.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	return &Archive{bucket: bucket.Open(cfg, name), prefix: strings.TrimPrefix(prefix+"/", "/"), Progress: func(_, _ int64) {}}, nil
}

// Close ends the idle connections.
func (a *Archive) Close() { a.bucket.Close() }

func (a *Archive) url(key string) string { return "s3://" + a.bucket.Name + "/" + key }

// call gives up soon, as somebody is waiting.
func (a *Archive) call(ctx context.Context, timeout time.Duration, request func(context.Context, *s3.Client) error) error {
	retry := when.Retry{Wait: cloud.Backoff.Wait, Timeout: timeout, Attempts: 5, Final: cloud.Permanent}
	return retry.Do(ctx, func(ctx context.Context) error {
		return a.bucket.Do(ctx, func(client *s3.Client) error { return request(ctx, client) })
	})
}

// explain words an error for a person, whom the instance's policy does not concern.
func explain(err error) error {
	text := strings.Replace(cloud.Explain(err).Error(), " (see lastcall iam-policy)", "", 1)
	return errors.New(text)
}

func (a *Archive) page(ctx context.Context, in s3.ListObjectsV2Input) (page *s3.ListObjectsV2Output, err error) {
	in.Bucket = &a.bucket.Name
	err = a.call(ctx, listTimeout, func(ctx context.Context, client *s3.Client) (err error) {
		page, err = client.ListObjectsV2(ctx, &in)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", a.url(*in.Prefix), explain(err))
	}
	return page, nil
}

func (a *Archive) list(ctx context.Context, in s3.ListObjectsV2Input, take func(*s3.ListObjectsV2Output)) error {
	for {
		page, err := a.page(ctx, in)
		if err != nil {
			return err
		}
		if take(page); !aws.ToBool(page.IsTruncated) {
			return nil
		}
		in.ContinuationToken = page.NextContinuationToken
	}
}

// A fault is what is wrong with one object. After any other error, reading on is pointless.
type fault struct{ error }

// get reads an object, of limit bytes at most, into buffer. A missing one is fault{errMissing}.
func (a *Archive) get(ctx context.Context, key string, limit int64, buffer *bytes.Buffer) error {
	err := a.call(ctx, getTimeout, func(ctx context.Context, client *s3.Client) error {
		object, err := client.GetObject(ctx, &s3.GetObjectInput{Bucket: &a.bucket.Name, Key: &key})
		if err != nil {
			return err
		}
		defer object.Body.Close()
		buffer.Reset()
		buffer.Grow(int(min(aws.ToInt64(object.ContentLength), limit)) + bytes.MinRead)
		_, err = buffer.ReadFrom(io.LimitReader(object.Body, limit+1))
		return err
	})
	switch {
	case cloud.Code(err) == "NoSuchKey":
		return fault{errMissing}
	case cloud.Permanent(err):
		return fault{explain(err)}
	case err != nil:
		return fmt.Errorf("read %s: %w", a.url(key), explain(err))
	case int64(buffer.Len()) > limit:
		return fault{errTooLarge}
	}
	return nil
}

var (
	errMissing  = errors.New("it is not in the bucket")
	errTooLarge = errors.New("it is larger than any that lastcall stores")
)

func isFault(err error) bool {
	_, is := errors.AsType[fault](err)
	return is
}

func (f fault) Unwrap() error { return f.error }
