package fake

import (
	"bytes"
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
)

// BucketOptions sets up an S3 bucket.
type BucketOptions struct {
	Name   string // default "example-logs"
	Region string // default the cloud's; requests signed for another are redirected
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
}

// AddBucket creates an empty bucket.
func (c *Cloud) AddBucket(opts BucketOptions) *Bucket {
	defer c.lock()()
	return c.addBucket(opts)
}

func (c *Cloud) addBucket(opts BucketOptions) *Bucket {
	opts.Name, opts.Region = cmp.Or(opts.Name, "example-logs"), cmp.Or(opts.Region, c.opts.Region)
	b := &Bucket{c, opts, map[string]Object{}}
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
	for _, key := range slices.Sorted(maps.Keys(b.objects)) {
		if strings.HasPrefix(key, prefix) {
			objects = append(objects, b.objects[key])
		}
	}
	return objects
}

func s3API() api {
	return api{
		operation: s3Operation, serve: serveS3,
		refuse: func(r *request, e *apiError) *reply {
			out := xmlReply("Error", xmlError{e.code, e.message}).withStatus(e.status)
			if name, _ := s3Path(r); r.cloud.buckets[name] != nil {
				out.with("X-Amz-Bucket-Region", r.cloud.buckets[name].opts.Region)
			}
			return out
		},
		throttled: apiError{http.StatusServiceUnavailable, "SlowDown", "Please reduce your request rate."},
		denied:    apiError{http.StatusForbidden, "AccessDenied", notAuthorized},
	}
}

func s3Path(r *request) (bucket, key string) {
	bucket, key, _ = strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	return bucket, key
}

func s3Operation(r *request) string {
	verb := map[string]string{http.MethodPut: "Put", http.MethodGet: "Get", http.MethodHead: "Head", http.MethodDelete: "Delete"}[r.Method]
	switch _, key := s3Path(r); {
	case verb == "" || r.URL.Query().Has("uploadId"):
		return "Multipart"
	case key != "":
		return verb + "Object"
	case r.URL.Query().Has("location"):
		return "GetBucketLocation"
	case r.URL.Query().Has("list-type"):
		return "ListObjectsV2"
	default:
		return verb + "Bucket"
	}
}

func serveS3(r *request) (*reply, *apiError) {
	c := r.cloud
	name, key := s3Path(r)
	b := c.buckets[name]
	if b == nil && c.opts.AutoCreate {
		b = c.addBucket(BucketOptions{Name: name, Region: r.region})
	}
	switch {
	case b == nil:
		return nil, notFound("NoSuchBucket", "The specified bucket does not exist")
	case b.opts.Region != r.region && r.operation != "GetBucketLocation":
		return nil, &apiError{http.StatusMovedPermanently, "PermanentRedirect", "The bucket you are attempting to access must be addressed using the specified endpoint."}
	}
	action := cmp.Or(map[string]string{"HeadObject": "GetObject", "HeadBucket": "ListBucket", "ListObjectsV2": "ListBucket"}[r.operation], r.operation)
	resource, keys := "arn:aws:s3:::"+name, conditionKeys{}
	if key != "" {
		resource += "/" + key
	}
	if err := r.authorize(action, keys.add("s3:prefix", r.URL.Query()["prefix"]...), resource); err != nil {
		return nil, err
	}
	switch r.operation {
	case "PutObject":
		return b.put(r, key)
	case "GetObject", "HeadObject":
		object, ok := b.objects[key]
		if !ok {
			return nil, notFound("NoSuchKey", "The specified key does not exist.")
		}
		out := newReply(cmp.Or(object.Header.Get("Content-Type"), "binary/octet-stream"), object.Body)
		return out.with("ETag", object.etag).with("Last-Modified", object.Written.UTC().Format(http.TimeFormat)), nil
	case "DeleteObject":
		delete(b.objects, key)
		c.emit(ObjectChanged, key, "deleted s3://%s/%s", name, key)
		return text("").withStatus(http.StatusNoContent), nil
	case "HeadBucket":
		return text("").with("X-Amz-Bucket-Region", b.opts.Region), nil
	case "GetBucketLocation":
		return xmlReply("LocationConstraint", strings.TrimPrefix(b.opts.Region, "us-east-1")), nil
	case "ListObjectsV2":
		return b.list(r), nil
	default:
		return nil, r.unknownOperation()
	}
}

func (b *Bucket) put(r *request, key string) (*reply, *apiError) {
	if len(key) > 1024 {
		return nil, badRequest("KeyTooLongError", "Your key is too long")
	}
	if _, exists := b.objects[key]; exists && r.Header.Get("If-None-Match") == "*" {
		return nil, &apiError{http.StatusPreconditionFailed, "PreconditionFailed", "At least one of the pre-conditions you specified did not hold"}
	}
	body, header, err := verifiedPayload(r)
	if err != nil {
		return nil, err
	}
	object := Object{key, bytes.Clone(body), header, time.Now(), `"` + digest(body) + `"`}
	b.objects[key] = object
	b.cloud.emit(ObjectChanged, key, "stored s3://%s/%s (%d bytes)", b.opts.Name, key, len(body))
	return text("").with("ETag", object.etag), nil
}

func (b *Bucket) list(r *request) *reply {
	type xmlObject struct {
		Key, ETag, LastModified string
		Size                    int
	}
	var out struct {
		Contents              []xmlObject
		KeyCount              int
		IsTruncated           bool
		NextContinuationToken string `xml:",omitempty"`
	}
	query := r.URL.Query()
	objects, next := page(b.under(query.Get("prefix")), query.Get("continuation-token"), pageSize(query.Get("max-keys"), 1000, 1000))
	for _, o := range objects {
		out.Contents = append(out.Contents, xmlObject{o.Key, o.etag, o.Written.UTC().Format(time.RFC3339), len(o.Body)})
	}
	out.KeyCount, out.IsTruncated, out.NextContinuationToken = len(objects), next != "", next
	return xmlReply("ListBucketResult", out)
}
