package fake

import (
	"crypto/md5"
	"encoding/xml"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
)

const (
	minPartSize = 5 << 20 // of every part but the last
	maxParts    = 10_000
)

// An upload is a multipart upload. Nothing of it can be read or listed as an object until it is completed.
type upload struct {
	key     string
	header  http.Header
	started time.Time
	parts   map[int][]byte
}

type xmlUpload struct {
	Bucket, Key string
	UploadID    string `xml:"UploadId,omitempty"`
	ETag        string `xml:",omitempty"`
	Initiated   string `xml:",omitempty"`
}

func (b *Bucket) createUpload(r *request, key string) (*reply, *apiError) {
	id := b.cloud.uuid()
	b.uploads[id] = &upload{key, r.Header.Clone(), time.Now(), map[int][]byte{}}
	return xmlReply("InitiateMultipartUploadResult", xmlUpload{Bucket: b.opts.Name, Key: key, UploadID: id}), nil
}

func (b *Bucket) findUpload(r *request, key string) (id string, _ *upload, _ *apiError) {
	id = r.URL.Query().Get("uploadId")
	if u := b.uploads[id]; u != nil && u.key == key {
		return id, u, nil
	}
	return "", nil, notFound("NoSuchUpload", "The specified upload does not exist. The upload ID may be invalid, or the upload may have been aborted or completed.")
}

func (b *Bucket) uploadPart(r *request, key string) (*reply, *apiError) {
	_, u, err := b.findUpload(r, key)
	if err != nil {
		return nil, err
	}
	n := number(r.URL.Query().Get("partNumber"))
	if n < 1 || n > maxParts {
		return nil, badRequest("InvalidArgument", "Part number must be an integer between 1 and %d, inclusive", maxParts)
	}
	body, _, err := verifiedPayload(r)
	if err != nil {
		return nil, err
	}
	u.parts[n] = body
	return text("").with("ETag", `"`+digest(body)+`"`), nil
}

func (b *Bucket) completeUpload(r *request, key string) (*reply, *apiError) {
	id, u, err := b.findUpload(r, key)
	if err != nil {
		return nil, err
	}
	var in struct {
		Part []struct {
			PartNumber int
			ETag       string
		}
	}
	if xml.Unmarshal(r.body, &in) != nil || len(in.Part) == 0 {
		return nil, errMalformedXML
	}
	var body, sums []byte
	for i, named := range in.Part {
		part, found := u.parts[named.PartNumber]
		sum := md5.Sum(part)
		switch {
		case i > 0 && named.PartNumber <= in.Part[i-1].PartNumber:
			return nil, badRequest("InvalidPartOrder", "The list of parts was not in ascending order. Parts must be ordered by part number.")
		case !found || strings.Trim(named.ETag, `"`) != fmt.Sprintf("%x", sum):
			return nil, badRequest("InvalidPart", "One or more of the specified parts could not be found.")
		case len(part) < minPartSize && i < len(in.Part)-1:
			return nil, badRequest("EntityTooSmall", "Your proposed upload is smaller than the minimum allowed size")
		}
		body, sums = append(body, part...), append(sums, sum[:]...)
	}
	if err := b.checkConditions(r, key); err != nil {
		return nil, err
	}
	delete(b.uploads, id)
	object := b.store(key, body, u.header, fmt.Sprintf("%s-%d", digest(sums), len(in.Part)))
	return xmlReply("CompleteMultipartUploadResult", xmlUpload{Bucket: b.opts.Name, Key: key, ETag: object.etag}), nil
}

func (b *Bucket) abortUpload(r *request, key string) (*reply, *apiError) {
	id, _, err := b.findUpload(r, key)
	if err != nil {
		return nil, err
	}
	delete(b.uploads, id)
	return text("").withStatus(http.StatusNoContent), nil
}

func (b *Bucket) listUploads(r *request, _ string) (*reply, *apiError) {
	var out struct{ Upload []xmlUpload }
	for _, id := range slices.Sorted(maps.Keys(b.uploads)) {
		if u := b.uploads[id]; strings.HasPrefix(u.key, r.URL.Query().Get("prefix")) {
			out.Upload = append(out.Upload, xmlUpload{Bucket: b.opts.Name, Key: u.key, UploadID: id, Initiated: u.started.UTC().Format(s3Time)})
		}
	}
	return xmlReply("ListMultipartUploadsResult", out), nil
}
