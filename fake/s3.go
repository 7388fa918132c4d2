package fake

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"
)

// BucketOptions sets up an S3 bucket.
type BucketOptions struct {
	Name   string // default "example-logs"
	Region string // default the cloud's; requests signed for another are turned away
	// DemandedHeaders stand for a bucket policy that denies uploads without these values.
	DemandedHeaders map[string]string
	KMSKey          string // the ARN of the key for uploads that ask for no encryption of their own
	BucketKey       bool   // uploads under a KMS key need kms:Decrypt too
}

// An Object is what a bucket holds under a key. Do not change its Body or Header.
type Object struct {
	Key     string
	Body    []byte
	Header  http.Header // of the request that stored it
	Written time.Time
	etag    string
}

// A Bucket is an S3 bucket. It is addressed by path, as the SDK does for an
// endpoint that is an IP address.
type Bucket struct {
	cloud   *Cloud
	opts    BucketOptions
	objects map[string]Object
	uploads map[string]*upload // unfinished multipart uploads, by id
}

// AddBucket creates an empty bucket.
func (c *Cloud) AddBucket(opts BucketOptions) *Bucket {
	defer c.lock()()
	return c.addBucket(opts)
}

func (c *Cloud) addBucket(opts BucketOptions) *Bucket {
	opts.Name, opts.Region = cmp.Or(opts.Name, "example-logs"), cmp.Or(opts.Region, c.opts.Region)
	b := &Bucket{c, opts, map[string]Object{}, map[string]*upload{}}
	c.buckets[opts.Name] = b
	return b
}

// Bucket returns the bucket with this name, or nil.
func (c *Cloud) Bucket(name string) *Bucket {
	defer c.lock()()
	return c.buckets[name]
}

// Name returns the bucket's name.
func (b *Bucket) Name() string { return b.opts.Name }

// Object returns the object under a key.
func (b *Bucket) Object(key string) (Object, bool) {
	defer b.cloud.lock()()
	object, ok := b.objects[key]
	return object, ok
}

// Objects returns the objects whose keys start with prefix, by key.
func (b *Bucket) Objects(prefix string) []Object {
	defer b.cloud.lock()()
	return b.under(prefix)
}

func (b *Bucket) under(prefix string) (objects []Object) {
	for key, object := range b.objects {
		if strings.HasPrefix(key, prefix) {
			objects = append(objects, object)
		}
	}
	slices.SortFunc(objects, func(a, b Object) int { return cmp.Compare(a.Key, b.Key) })
	return objects
}

var s3API = api{
	operation: s3Operation, serve: serveS3,
	refuse: func(r *request, e *apiError) *reply {
		out := xmlReply("Error", xmlError{e.code, e.message}).withStatus(e.status)
		if name, _ := s3Path(r); r.cloud.buckets[name] != nil && (e.code != wrongLocation || r.Method == http.MethodHead) {
			out.with("X-Amz-Bucket-Region", r.cloud.buckets[name].opts.Region)
		}
		return out
	},
	throttled: apiError{http.StatusServiceUnavailable, "SlowDown", "Please reduce your request rate."},
	denied:    apiError{http.StatusForbidden, "AccessDenied", notAuthorized},
}

func s3Path(r *request) (bucket, key string) {
	bucket, key, _ = strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	return bucket, key
}

// An s3Call is one operation of S3.
type s3Call struct {
	name      string
	method    string
	onKey     bool   // the path names an object, and not only the bucket
	parameter string // of the query, if one tells it from the calls after it
	action    string // that IAM must allow; empty if serve asks for each key
	serve     func(b *Bucket, r *request, key string) (*reply, *apiError)
}

var s3Calls = []s3Call{
	{"CreateMultipartUpload", http.MethodPost, true, "uploads", "PutObject", (*Bucket).createUpload},
	{"UploadPart", http.MethodPut, true, "uploadId", "PutObject", (*Bucket).uploadPart},
	{"CompleteMultipartUpload", http.MethodPost, true, "uploadId", "PutObject", (*Bucket).completeUpload},
	{"AbortMultipartUpload", http.MethodDelete, true, "uploadId", "AbortMultipartUpload", (*Bucket).abortUpload},
	{"ListMultipartUploads", http.MethodGet, false, "uploads", "ListBucketMultipartUploads", (*Bucket).listUploads},
	{"PutObject", http.MethodPut, true, "", "PutObject", (*Bucket).put},
	{"GetObject", http.MethodGet, true, "", "GetObject", (*Bucket).get},
	{"HeadObject", http.MethodHead, true, "", "GetObject", (*Bucket).get},
	{"DeleteObject", http.MethodDelete, true, "", "DeleteObject", (*Bucket).delete},
	{"DeleteObjects", http.MethodPost, false, "delete", "", (*Bucket).deleteMany},
	{"ListObjectsV2", http.MethodGet, false, "list-type", "ListBucket", (*Bucket).list},
	{"GetBucketLocation", http.MethodGet, false, "location", "GetBucketLocation", (*Bucket).location},
	{"HeadBucket", http.MethodHead, false, "", "ListBucket", (*Bucket).head},
}

// findS3Call returns a call without serve if the fake does not know the request.
func findS3Call(r *request) s3Call {
	_, key := s3Path(r)
	query := r.URL.Query()
	// These would otherwise pass for a plain read or write of the object.
	other := r.Header.Get("X-Amz-Copy-Source") != "" || query.Has("tagging") || query.Has("acl") ||
		query.Has("uploadId") && r.Method == http.MethodGet
	for _, call := range s3Calls {
		if !other && call.method == r.Method && call.onKey == (key != "") && (call.parameter == "" || query.Has(call.parameter)) {
			return call
		}
	}
	return s3Call{name: r.Method + " " + r.URL.RequestURI()}
}

func s3Operation(r *request) string { return findS3Call(r).name }

func serveS3(r *request) (*reply, *apiError) {
	c, call := r.cloud, findS3Call(r)
	name, key := s3Path(r)
	b := c.buckets[name]
	if b == nil && c.opts.AutoCreate {
		b = c.addBucket(BucketOptions{Name: name, Region: r.region})
	}
	switch {
	case b == nil:
		return nil, notFound("NoSuchBucket", "The specified bucket does not exist")
	case b.opts.Region != r.region && r.operation != "GetBucketLocation":
		return nil, b.wrongRegion(r)
	case call.serve == nil:
		return nil, r.unknownOperation()
	case len(key) > 1024:
		return nil, badRequest("KeyTooLongError", "Your key is too long")
	}
	if call.action != "" {
		if err := b.authorize(r, call.action, key); err != nil {
			return nil, err
		}
	}
	if call.name == "PutObject" || call.name == "CreateMultipartUpload" {
		if err := b.admit(r, key); err != nil {
			return nil, err
		}
	}
	return call.serve(b, r, key)
}

// authorize checks an action on an object, or on the bucket if key is empty.
func (b *Bucket) authorize(r *request, action, key string) *apiError {
	resource := "arn:aws:s3:::" + b.opts.Name
	if key != "" {
		resource += "/" + key
	}
	return r.authorize(action, conditionKeys{}.add("s3:prefix", r.URL.Query()["prefix"]...), resource)
}

func (b *Bucket) head(*request, string) (*reply, *apiError) {
	return text("").with("X-Amz-Bucket-Region", b.opts.Region), nil
}

func (b *Bucket) location(*request, string) (*reply, *apiError) {
	return xmlReply("LocationConstraint", strings.TrimPrefix(b.opts.Region, "us-east-1")), nil
}
