// Package checkpoint keeps a job's folder in S3, so that it follows the job from
// instance to instance. docs/checkpoints.md has the format.
//
// Three rules make a restore give exactly one checkpoint that was stored whole, and
// never an older one than was confirmed:
//
//   - A data object is written under a new name, and never changed.
//   - A checkpoint counts from the moment that the job's head object names it. The head
//     changes only by a conditional write, and only its holder saves or deletes.
//   - An object is deleted only if it was listed before such a write succeeded, and that
//     write does not need it. So it cannot be one that a later holder stored or needs.
package checkpoint

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cloud/bucket"
)

const (
	// Variable names the job's folder in its environment.
	Variable = "LASTCALL_CHECKPOINT_DIR"
	// Grace is the default time between the stop signal and the kill, for a job with a checkpoint.
	Grace = 90 * time.Second
)

// Options sets up a Store.
type Options struct {
	URL        string // s3://bucket/prefix
	Encryption Encryption
	// Region is where to ask for the bucket first, unless the environment names one. The default is the instance's.
	Region string
	// Dir is where folders are made. The default is $TMPDIR or /var/tmp, since /tmp is often in memory.
	Dir string
	// Warm says that the program outlives its jobs. It may still write to a job's path
	// afterwards, so no path is used twice.
	Warm bool
	// NoSocket is for a caller that calls Save itself, and whose job cannot ask for it.
	NoSocket bool
	Log      func(string)
	Terminal io.Writer // shows the progress of long transfers; may be nil
}

// A Store holds the checkpoints under one prefix. It is safe for concurrent use.
type Store struct {
	opts    Options
	bucket  *bucket.Bucket
	prefix  string
	buffers *buffers
}

// NewStore makes Dir if need be, and removes the folders that killed holders left in it.
func NewStore(ctx context.Context, session *cloud.Session, opts Options) (*Store, error) {
	name, prefix, err := ParseURL(opts.URL)
	if err != nil {
		return nil, err
	}
	if opts.Dir, err = filepath.Abs(cmp.Or(opts.Dir, os.Getenv("TMPDIR"), "/var/tmp")); err == nil {
		err = prepareDir(opts.Dir)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot make checkpoint folders in %s: %w", opts.Dir, err)
	}
	cfg := session.AWS(opts.Region)
	if cfg.Region == "" {
		// Any region of the bucket's partition will do, since S3 names the right one.
		region, _ := session.Metadata().Get(ctx, "placement/region")
		cfg.Region = cmp.Or(region.Body, "us-east-1")
	}
	return &Store{opts: opts, bucket: bucket.Open(cfg, name), prefix: prefix, buffers: newBuffers()}, nil
}

// maxPrefix leaves room for the rest of a key within S3's 1,024 bytes.
const maxPrefix = 700

// ParseURL splits the URL of a store.
func ParseURL(url string) (name, prefix string, err error) {
	name, prefix, err = bucket.ParseURL(url)
	switch {
	case len(prefix) > maxPrefix:
		err = fmt.Errorf("the prefix has %d bytes, and the limit is %d", len(prefix), maxPrefix)
	case prefix != "" && (path.Clean(prefix) != prefix || slices.Contains([]string{".", ".."}, strings.Split(prefix, "/")[0])):
		err = fmt.Errorf(`%q has "//", "." or ".." in its prefix`, url)
	}
	return name, prefix, err
}

// Permissions returns what the store at a URL needs.
func Permissions(url string, encryption Encryption) ([]cloud.Permission, error) {
	name, prefix, err := ParseURL(url)
	if err != nil {
		return nil, err
	}
	keys := path.Join(strings.NewReplacer("*", "${*}", "?", "${?}", "$", "${$}").Replace(prefix), "*")
	needed := []cloud.Permission{
		{Actions: []string{"s3:DeleteObject", "s3:GetObject", "s3:PutObject"}, Resources: []string{"arn:aws:s3:::" + name + "/" + keys}},
		{
			Actions: []string{"s3:ListBucket"}, Resources: []string{"arn:aws:s3:::" + name},
			Conditions: []cloud.Condition{{Operator: "StringLike", Key: "s3:prefix", Values: []string{keys}}},
		},
	}
	if encryption.isKey() {
		needed = append(needed, cloud.S3KeyPermission(string(encryption)))
	}
	return needed, nil
}

// maxName keeps a name within the 255 bytes of a file's, which MinIO asks of keys too.
const maxName = 200

// nameFor turns any id into one part of a key or a path. Different ids get different names.
func nameFor(id string) string {
	var name strings.Builder
	for i, c := range []byte(id) {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' || c == '_' || c == '.' && i > 0 {
			name.WriteByte(c)
		} else {
			fmt.Fprintf(&name, "%%%02X", c)
		}
	}
	if id == "" || name.Len() > maxName {
		return fmt.Sprintf("%.100s=%x", name.String(), sha256.Sum256([]byte(id)))
	}
	return name.String()
}
