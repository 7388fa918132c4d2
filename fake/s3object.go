package fake

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

var (
	errNoSuchKey    = notFound("NoSuchKey", "The specified key does not exist.")
	errPrecondition = &apiError{http.StatusPreconditionFailed, "PreconditionFailed", "At least one of the pre-conditions you specified did not hold"}
	errMalformedXML = badRequest("MalformedXML", "The XML you provided was not well-formed or did not validate against our published schema")
)

// Put stores an object, as someone other than the instances would.
func (b *Bucket) Put(key string, body []byte) {
	defer b.cloud.lock()()
	b.store(key, bytes.Clone(body), http.Header{}, digest(body))
}

func (b *Bucket) store(key string, body []byte, header http.Header, etag string) Object {
	b.objects[key] = Object{key, body, header, time.Now(), `"` + etag + `"`}
	b.cloud.emit(ObjectChanged, key, "stored s3://%s/%s (%d bytes)", b.opts.Name, key, len(body))
	return b.objects[key]
}

func (b *Bucket) put(r *request, key string) (*reply, *apiError) {
	body, header, err := verifiedPayload(r)
	if err == nil {
		err = b.checkConditions(r, key)
	}
	if err != nil {
		return nil, err
	}
	return text("").with("ETag", b.store(key, bytes.Clone(body), header, digest(body)).etag), nil
}

// checkConditions applies If-None-Match and If-Match to a write or a delete.
func (b *Bucket) checkConditions(r *request, key string) *apiError {
	object, exists := b.objects[key]
	switch noneMatch := r.Header.Get("If-None-Match"); {
	case noneMatch != "" && noneMatch != "*":
		return &apiError{http.StatusNotImplemented, "NotImplemented", "A header you provided implies functionality that is not implemented"}
	case noneMatch != "" && exists:
		return errPrecondition
	case r.Header.Get("If-Match") == "":
		return nil
	}
	// The answer tells something about the content, so the caller must be allowed to read it.
	switch denied := b.authorize(r, "GetObject", key); {
	case denied != nil:
		return denied
	case !exists:
		return errNoSuchKey
	case !object.matches(r.Header.Get("If-Match")):
		return errPrecondition
	default:
		return nil
	}
}

func (o Object) matches(etag string) bool {
	return etag == "*" || strings.Trim(etag, `"`) == strings.Trim(o.etag, `"`)
}

func (b *Bucket) get(r *request, key string) (*reply, *apiError) {
	object, exists := b.objects[key]
	if !exists {
		// Only those who may list the bucket are told what it does not hold.
		return nil, cmp.Or(b.authorize(r, "ListBucket", ""), errNoSuchKey)
	}
	if etag := r.Header.Get("If-Match"); etag != "" && !object.matches(etag) {
		return nil, errPrecondition
	}
	out := newReply(cmp.Or(object.Header.Get("Content-Type"), "binary/octet-stream"), object.Body)
	out.with("ETag", object.etag).with("Last-Modified", object.Written.UTC().Format(http.TimeFormat)).with("Accept-Ranges", "bytes")
	for name, values := range object.Header {
		if strings.HasPrefix(name, "X-Amz-Meta-") {
			out.header[name] = values
		}
	}
	size := len(object.Body)
	switch from, to, asked := byteRange(r.Header.Get("Range"), size); {
	case object.matches(r.Header.Get("If-None-Match")):
		out.status, out.body = http.StatusNotModified, nil
	case asked && from >= to:
		return nil, &apiError{http.StatusRequestedRangeNotSatisfiable, "InvalidRange", "The requested range is not satisfiable"}
	case asked:
		out.status, out.body = http.StatusPartialContent, object.Body[from:to]
		out.with("Content-Range", fmt.Sprintf("bytes %d-%d/%d", from, to-1, size))
	}
	return out, nil
}

// byteRange reads a Range header. S3 ignores one that is malformed or names several ranges.
func byteRange(header string, size int) (from, to int, asked bool) {
	spec, inBytes := strings.CutPrefix(header, "bytes=")
	left, right, dashed := strings.Cut(spec, "-")
	first, firstErr := strconv.Atoi(left)
	last, lastErr := strconv.Atoi(right)
	switch {
	case !inBytes || !dashed:
		return 0, 0, false
	case left == "":
		return max(size-last, 0), size, lastErr == nil && last >= 0
	case right == "":
		return first, size, firstErr == nil
	default:
		return first, min(last, size-1) + 1, firstErr == nil && lastErr == nil && first <= last
	}
}

func (b *Bucket) delete(r *request, key string) (*reply, *apiError) {
	if err := b.checkConditions(r, key); err != nil {
		return nil, err
	}
	b.remove(key)
	return text("").withStatus(http.StatusNoContent), nil
}

func (b *Bucket) remove(key string) {
	if _, exists := b.objects[key]; exists {
		delete(b.objects, key)
		b.cloud.emit(ObjectChanged, key, "deleted s3://%s/%s", b.opts.Name, key)
	}
}

// deleteMany answers 200 even if every key was refused.
func (b *Bucket) deleteMany(r *request, _ string) (*reply, *apiError) {
	body, _, err := verifiedPayload(r)
	if err != nil {
		return nil, err
	}
	type named struct{ Key string }
	type refusal struct{ Key, Code, Message string }
	var in struct {
		Object []named
		Quiet  bool
	}
	if xml.Unmarshal(body, &in) != nil || len(in.Object) == 0 || len(in.Object) > 1000 {
		return nil, errMalformedXML
	}
	var out struct {
		Deleted []named
		Error   []refusal
	}
	for _, object := range in.Object {
		if denied := b.authorize(r, "DeleteObject", object.Key); denied != nil {
			out.Error = append(out.Error, refusal{object.Key, denied.code, denied.message})
			continue
		}
		b.remove(object.Key)
		if !in.Quiet {
			out.Deleted = append(out.Deleted, object)
		}
	}
	return xmlReply("DeleteResult", out), nil
}
