package fake

import (
	"cmp"
	"encoding/base64"
	"net/url"
	"strings"
)

// s3Time is how S3 writes a time in XML.
const s3Time = "2006-01-02T15:04:05.000Z"

// list is ListObjectsV2. A token names the last key of its page, so objects that come
// or go between two pages move no other.
func (b *Bucket) list(r *request, _ string) (*reply, *apiError) {
	type xmlObject struct {
		Key, ETag, LastModified string
		Size                    int
	}
	type xmlPrefix struct{ Prefix string }
	var out struct {
		Name, Prefix          string
		EncodingType          string `xml:",omitempty"`
		Contents              []xmlObject
		CommonPrefixes        []xmlPrefix
		KeyCount, MaxKeys     int
		IsTruncated           bool
		NextContinuationToken string `xml:",omitempty"`
	}
	query := r.URL.Query()
	token, err := base64.StdEncoding.DecodeString(query.Get("continuation-token"))
	if err != nil {
		return nil, badRequest("InvalidArgument", "The continuation token provided is incorrect")
	}
	encode := func(key string) string { return key }
	if out.EncodingType = query.Get("encoding-type"); out.EncodingType == "url" {
		encode = func(key string) string { return strings.ReplaceAll(url.QueryEscape(key), "%2F", "/") }
	}
	prefix, delimiter := query.Get("prefix"), query.Get("delimiter")
	out.Name, out.Prefix, out.MaxKeys = b.opts.Name, encode(prefix), pageSize(query.Get("max-keys"), 1000, 1000)

	last := cmp.Or(string(token), query.Get("start-after"))
	for _, object := range b.under(prefix) {
		name, grouped := object.Key, false
		if folder, _, found := strings.Cut(name[len(prefix):], delimiter); found && delimiter != "" {
			name, grouped = prefix+folder+delimiter, true
		}
		if name <= last {
			continue
		}
		if out.KeyCount >= out.MaxKeys {
			out.IsTruncated, out.NextContinuationToken = true, base64.StdEncoding.EncodeToString([]byte(last))
			break
		}
		if grouped {
			out.CommonPrefixes = append(out.CommonPrefixes, xmlPrefix{encode(name)})
		} else {
			out.Contents = append(out.Contents, xmlObject{encode(name), object.etag, object.Written.UTC().Format(s3Time), len(object.Body)})
		}
		last, out.KeyCount = name, out.KeyCount+1
	}
	return xmlReply("ListBucketResult", out), nil
}
