// Package s3 is the step that ships log files and journals to a bucket.
//
// It ships from the notice on, so that its turn finds only the last lines. Package
// logship follows the logs; this package stores their pieces and the report.
package s3

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/bmatcuk/doublestar/v4"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/logship"
)

// Type is the s3 step.
var Type = drain.Type{
	Name:    "s3",
	Phase:   drain.Flush,
	Timeout: drain.DefaultTimeout,
	Early:   true,
	New:     func() drain.Step { return new(Step) },
}

// A Step holds the options of an s3 step.
type Step struct {
	Bucket  string         `mapstructure:"bucket"`
	Prefix  drain.Template `mapstructure:"prefix"`
	Paths   []string       `mapstructure:"paths"`   // files, folders and globs
	Exclude []string       `mapstructure:"exclude"` // globs, for a whole path or a last name
	Journal []string       `mapstructure:"journal"` // units
	// KMSKey is for a bucket that encrypts with, or demands, a key of the user's own.
	KMSKey string `mapstructure:"kms_key"`
	// SSE and ACL are for a bucket whose policy demands these headers.
	SSE types.ServerSideEncryption `mapstructure:"sse"`
	ACL types.ObjectCannedACL      `mapstructure:"acl" oneof:"bucket-owner-full-control bucket-owner-read private"`

	journalctl logship.Journalctl
}

// maxPrefix leaves most of a key's 1,024 bytes to the file's path.
const maxPrefix = 256

// Validate implements drain.Step.
func (s *Step) Validate() error {
	// Compiled here, as every start of the binary would pay for package variables.
	var (
		bucketName = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$`)
		unitName   = regexp.MustCompile(`^[\w:.@*?\\][\w:.@*?\\-]{0,254}$`)
	)
	var errs []error
	fail := func(format string, args ...any) { errs = append(errs, fmt.Errorf(format, args...)) }
	switch {
	case s.Bucket == "":
		fail("bucket: missing; name the bucket that takes the logs")
	case !bucketName.MatchString(s.Bucket):
		fail("bucket: %q is not a bucket's name; give the name alone, such as example-logs, and any folder as prefix", s.Bucket)
	case strings.HasSuffix(s.Bucket, "--x-s3"), strings.HasSuffix(s.Bucket, "--xa-s3"):
		fail("bucket: %q is a directory bucket, which cannot grant writing alone and does not list logs in order; use a general purpose bucket", s.Bucket)
	}
	if len(s.Prefix) > maxPrefix {
		fail("prefix: longer than %d bytes; shorten it", maxPrefix)
	}
	for _, pattern := range s.Paths {
		switch {
		case !path.IsAbs(pattern):
			fail("paths: %q is not absolute; start it with /", pattern)
		case slices.ContainsFunc(strings.Split(pattern, "/"), func(level string) bool { return !doublestar.ValidatePattern(level) }):
			fail(`paths: %q is not a valid glob; close its brackets before the next /, or put \ before them`, pattern)
		}
	}
	for _, pattern := range s.Exclude {
		switch {
		case strings.Contains(pattern, "/") && !path.IsAbs(pattern):
			fail("exclude: %q is neither a name nor an absolute path; write one such as *.gz or /var/log/app/old", pattern)
		case !doublestar.ValidatePattern(pattern):
			fail(`exclude: %q is not a valid glob; close its brackets, or put \ before them`, pattern)
		}
	}
	for _, unit := range s.Journal {
		if !unitName.MatchString(unit) {
			fail("journal: %q is not a unit's name; write one such as encoder.service", unit)
		}
	}
	if s.KMSKey != "" && !cloud.IsKeyARN(s.KMSKey) {
		fail("kms_key: %q is not a key's ARN; write arn:aws:kms:REGION:ACCOUNT:key/ID", s.KMSKey)
	}
	switch {
	case !slices.Contains([]types.ServerSideEncryption{"", "AES256", "aws:kms", "aws:kms:dsse"}, s.SSE):
		fail("sse: %q is not known; write AES256, aws:kms or aws:kms:dsse", s.SSE)
	case s.SSE == "AES256" && s.KMSKey != "":
		fail("sse: AES256 uses no KMS key; remove either sse or kms_key")
	}
	return errors.Join(errs...)
}

// Permissions implements drain.Step.
func (s *Step) Permissions() []cloud.Permission {
	permissions := []cloud.Permission{{
		Actions:   []string{"s3:PutObject"},
		Resources: []string{"arn:*:s3:::" + path.Join(s.Bucket, path.Clean("/"+s.Prefix.Pattern()), "*")},
	}}
	if s.ACL != "" {
		permissions[0].Actions = append(permissions[0].Actions, "s3:PutObjectAcl")
	}
	if s.KMSKey != "" {
		permissions = append(permissions, cloud.S3KeyPermission(s.KMSKey))
	}
	return permissions
}
