package fake

import (
	"bytes"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"hash"
	"hash/crc32"
	"hash/crc64"
	"net/http"
	"strconv"
	"strings"
)

// verifiedPayload returns an upload's content, and its headers and trailers,
// once every length and checksum that it declares has been found true.
func verifiedPayload(r *request) ([]byte, http.Header, *apiError) {
	body, header := r.body, r.Header.Clone()
	whole := r.ContentLength <= 0 || r.ContentLength == int64(len(body))
	if strings.Contains(strings.Join(header.Values("Content-Encoding"), ","), "aws-chunked") {
		body, whole = unchunk(body, header)
		whole = whole && len(body) == number(header.Get("X-Amz-Decoded-Content-Length"))
	}
	if !whole {
		return nil, nil, badRequest("IncompleteBody", "You did not provide the number of bytes specified by the Content-Length HTTP header.")
	}
	if sum := header.Get("X-Amz-Content-Sha256"); len(sum) == 2*sha256.Size && sum != fmt.Sprintf("%x", sha256.Sum256(body)) {
		return nil, nil, badRequest("XAmzContentSHA256Mismatch", "The provided 'x-amz-content-sha256' header does not match what was computed.")
	}
	for name, newHash := range map[string]func() hash.Hash{
		"Content-MD5":              md5.New,
		"X-Amz-Checksum-Crc32":     func() hash.Hash { return crc32.NewIEEE() },
		"X-Amz-Checksum-Crc32c":    func() hash.Hash { return crc32.New(crc32.MakeTable(crc32.Castagnoli)) },
		"X-Amz-Checksum-Crc64nvme": func() hash.Hash { return crc64.New(crc64.MakeTable(0x9a6c9329ac4bc9b5)) },
		"X-Amz-Checksum-Sha1":      sha1.New,
		"X-Amz-Checksum-Sha256":    sha256.New,
	} {
		if declared := header.Get(name); declared != "" {
			sum := newHash()
			sum.Write(body)
			if declared != base64.StdEncoding.EncodeToString(sum.Sum(nil)) {
				return nil, nil, badRequest("BadDigest", "The %s you specified did not match the calculated checksum.", name)
			}
		}
	}
	return body, header, nil
}

// unchunk decodes an aws-chunked body, and adds its trailers to header.
func unchunk(rest []byte, header http.Header) (body []byte, ok bool) {
	for {
		var line []byte
		line, rest, _ = bytes.Cut(rest, []byte("\r\n"))
		hexSize, _, _ := strings.Cut(string(line), ";")
		size, err := strconv.ParseUint(hexSize, 16, 31)
		if err != nil || int(size) > len(rest) {
			return nil, false
		}
		if size == 0 {
			break
		}
		body, rest = append(body, rest[:size]...), bytes.TrimPrefix(rest[size:], []byte("\r\n"))
	}
	for trailer := range strings.Lines(string(rest)) {
		if name, value, ok := strings.Cut(trailer, ":"); ok {
			header.Set(name, strings.TrimSpace(value))
		}
	}
	return body, true
}
