package checkpoint

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cloud/bucket"
	"github.com/lastcalld/lastcall/internal/when"
)

const (
	// patience is how long a request is retried while someone waits who has better things to do.
	patience = time.Minute
	// lastPatience is for the save of a job that leaves, whose work is otherwise lost.
	lastPatience = time.Hour
	// An upload may stand still for this much longer for each MiB, since on a slow link
	// nothing shows while buffers and proxies work it off.
	stallPerMiB = 2 * time.Second

	dataFolder = "data/"
)

var (
	// ErrTakenOver says that the checkpoint belongs to someone who restored it later.
	ErrTakenOver = errors.New("another holder of this id has restored it since, and owns it now")
	// ErrDamaged says that what the bucket holds is not what was stored.
	ErrDamaged = errors.New("it is damaged")

	errStalled = errors.New("S3 gave no answer in time")
	// errHeadMoved says that the head changed between a read and a conditional write.
	errHeadMoved = errors.New("its head keeps changing")
)

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// A remote is one job's part of the bucket.
type remote struct {
	bucket     *bucket.Bucket
	prefix     string // ends in a slash
	encryption Encryption
	patience   time.Duration
}

// A request is one attempt at talking to S3. It is ended if it stands still, so a slow
// link gets all the time it needs.
type request struct {
	remote
	ctx    context.Context
	client *s3.Client
	moved  func()
}

// retry repeats an attempt until it works, fails for good, or has failed for too long.
func (r remote) retry(ctx context.Context, attempt func(request) error) error {
	return r.retryWithStall(ctx, cloud.CallTimeout, attempt)
}

// retryWithStall lets the first attempt stand still for this long. That doubles, up to three times, each time it runs out.
func (r remote) retryWithStall(ctx context.Context, stall time.Duration, attempt func(request) error) error {
	var firstFailure time.Time
	final := func(err error) bool {
		firstFailure = when.Earliest(firstFailure, time.Now())
		_, onOurDisk := errors.AsType[*fs.PathError](err)
		return cloud.Permanent(err) || onOurDisk || errors.Is(err, ErrTakenOver) || errors.Is(err, ErrDamaged) || errors.Is(err, errNewerFormat) ||
			time.Since(firstFailure) >= r.patience
	}
	maxStall := 8 * stall
	return cloud.Explain(when.Retry{Wait: cloud.Backoff.Wait, Final: final}.Do(ctx, func(ctx context.Context) error {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		limit := stall
		watchdog := time.AfterFunc(limit, func() { cancel(errStalled) })
		defer watchdog.Stop()
		err := r.bucket.Do(ctx, func(client *s3.Client) error {
			return attempt(request{r, ctx, client, func() { watchdog.Reset(limit) }})
		})
		if err != nil && errors.Is(context.Cause(ctx), errStalled) {
			stall = min(2*stall, maxStall)
			return errStalled
		}
		return err
	}))
}

// A watchedReader tells a request's watchdog of each read.
type watchedReader struct {
	io.Reader
	io.Seeker // the SDK measures an upload by seeking
	moved     func()
}

func (w watchedReader) Read(p []byte) (int, error) {
	w.moved()
	return w.Reader.Read(p)
}

// put stores an object, which S3 checks against a checksum. in may hold conditions.
func (r request) put(name string, body []byte, in s3.PutObjectInput) error {
	sum := binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(body))
	reader := bytes.NewReader(body)
	in.Bucket, in.Key, in.Body = &r.bucket.Name, new(r.prefix+name), watchedReader{reader, reader, r.moved}
	in.ChecksumCRC32 = new(base64.StdEncoding.EncodeToString(sum))
	r.encryption.applyTo(&in)
	// The checksum is signed, so the signature need not hash the body once more.
	_, err := r.client.PutObject(r.ctx, &in, s3.WithAPIOptions(v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware))
	return err
}

// get has read take an object's body, which has at most size bytes.
func (r request) get(name string, read func(body io.Reader, size int64) error) (etag string, _ error) {
	out, err := r.client.GetObject(r.ctx, &s3.GetObjectInput{Bucket: &r.bucket.Name, Key: new(r.prefix + name)},
		// The manifest's checksums also cover what the SDK's would.
		func(o *s3.Options) { o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired })
	if err != nil {
		return "", err
	}
	defer out.Body.Close()
	return aws.ToString(out.ETag), read(watchedReader{Reader: out.Body, moved: r.moved}, *cmp.Or(out.ContentLength, new(int64(math.MaxInt64))))
}

func (r remote) upload(ctx context.Context, object string, body []byte) error {
	stall := cloud.CallTimeout + time.Duration(len(body)>>20)*stallPerMiB
	return r.retryWithStall(ctx, stall, func(r request) error { return r.put(dataFolder+object, body, s3.PutObjectInput{}) })
}

// download has read take a data object of at least this size, from its start again at each attempt.
func (r remote) download(ctx context.Context, object string, atLeast int64, read func(io.Reader) error) error {
	name := dataFolder + object
	err := r.retry(ctx, func(r request) error {
		_, err := r.get(name, func(body io.Reader, size int64) error {
			if size < atLeast {
				return damaged("%s is cut short", name)
			}
			return read(body)
		})
		return err
	})
	if cloud.Code(err) == "NoSuchKey" || cloud.Denied(err) && r.lacks(ctx, name) {
		return damaged("%s is missing", name)
	}
	return err
}

// lacks reports whether there is certainly no such object. A read cannot always tell: it is
// refused instead, if the caller may list only a part of the bucket.
func (r remote) lacks(ctx context.Context, name string) bool {
	found, err := r.list(ctx, name)
	return err == nil && len(found) == 0
}

// list returns the sizes of the objects whose names begin with start, by the rest of their names.
func (r remote) list(ctx context.Context, start string) (map[string]int64, error) {
	ctx, cancel := context.WithTimeout(ctx, r.patience)
	defer cancel()
	sizes := map[string]int64{}
	for page, err := range r.bucket.List(ctx, r.prefix+start, "") {
		if err != nil {
			return nil, err
		}
		for _, object := range page.Contents {
			sizes[strings.TrimPrefix(aws.ToString(object.Key), r.prefix+start)] = aws.ToInt64(object.Size)
		}
	}
	return sizes, nil
}

// listData leaves out what is not named as data objects are, such as another store below this job's name.
func (r remote) listData(ctx context.Context) (map[string]int64, error) {
	sizes, err := r.list(ctx, dataFolder)
	maps.DeleteFunc(sizes, func(name string, _ int64) bool { return !isObjectName(name) })
	return sizes, err
}

func (r remote) deleteData(ctx context.Context, objects []string) error {
	const mostInOneCall = 1000
	for names := range slices.Chunk(objects, mostInOneCall) {
		batch := types.Delete{Quiet: new(true)}
		for _, name := range names {
			batch.Objects = append(batch.Objects, types.ObjectIdentifier{Key: new(r.prefix + dataFolder + name)})
		}
		var out *s3.DeleteObjectsOutput
		err := r.retry(ctx, func(r request) (err error) {
			out, err = r.client.DeleteObjects(r.ctx, &s3.DeleteObjectsInput{Bucket: &r.bucket.Name, Delete: &batch})
			if err == nil && slices.ContainsFunc(out.Errors, func(e types.Error) bool { return aws.ToString(e.Code) != "AccessDenied" }) {
				err = fmt.Errorf("DeleteObjects: %s", aws.ToString(out.Errors[0].Message))
			}
			return err
		})
		if err != nil {
			return err
		}
		if len(out.Errors) > 0 {
			return fmt.Errorf("DeleteObjects: %s", aws.ToString(out.Errors[0].Message))
		}
	}
	return nil
}
