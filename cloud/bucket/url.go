package bucket

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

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
