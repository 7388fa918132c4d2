package s3

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"path"
	"strings"

	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/logship"
)

const (
	maxKey = 1024 // S3's limit
	// maxName is the limit of the file system that the objects are copied to.
	maxName = 255
)

// folder returns where this drain's objects go. A placeholder without a value
// becomes "none", so that the keys still match the IAM policy.
func (s *Step) folder(env *drain.Env) string {
	filled := *env
	for _, value := range []*string{&filled.Instance.Group, &filled.Instance.PublicIP, &filled.Instance.PrivateIP, &filled.Instance.Zone} {
		*value = cmp.Or(*value, "none")
	}
	filled.Reason = cmp.Or(env.Reason, "none")
	prefix, _ := s.Prefix.Expand(&filled)
	return path.Join("/", prefix, env.Instance.ID, env.DrainID)[1:]
}

// objectKey returns the key of a piece of the log at logPath.
func objectKey(folder string, logPath logship.Path, piece string) string {
	names := strings.Split(logPath.String(), "/")
	for i, name := range names {
		names[i] = shorten(name, maxName)
	}
	return shorten(path.Join(folder, path.Join(names...)), maxKey-len(piece)-1) + "/" + piece
}

// shorten replaces the end of a text that is too long with a hash of the whole.
func shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	sum := sha256.Sum256([]byte(text))
	end := fmt.Sprintf("~%x", sum[:8])
	return strings.ToValidUTF8(text[:limit-len(end)], "") + end
}
