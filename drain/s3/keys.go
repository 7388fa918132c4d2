package s3

import (
	"cmp"
	"path"

	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/logship"
)

const maxKey = 1024 // S3's limit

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
	return logship.Shorten(path.Join(folder, logPath.InKey()), maxKey-len(piece)-1) + "/" + piece
}
