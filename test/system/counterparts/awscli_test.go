//go:build system

package counterparts

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/test/manual"
	"github.com/lastcalld/lastcall/test/rig"
)

// The AWS CLI checks a command against the API's own model before it connects, so one that
// gets as far as the closed port is well formed.
func TestEveryAWSCommandInTheDocsIsWellFormed(t *testing.T) {
	t.Parallel()
	r, seen := rig.New(t), map[string]bool{}
	r.Env = append(r.Env, "AWS_MAX_ATTEMPTS=1", "AWS_DEFAULT_REGION=us-east-1", "AWS_ACCESS_KEY_ID=testing", "AWS_SECRET_ACCESS_KEY=testing")
	for _, example := range manual.Commands(t, "../../..", "aws") {
		line := strings.Join(example.Args, " ")
		if seen[line] {
			continue
		}
		seen[line] = true
		for i, arg := range example.Args {
			if scheme, _, isFile := strings.Cut(arg, "://"); isFile && strings.HasPrefix(scheme, "file") {
				example.Args[i] = scheme + "://" + filepath.Join(t.TempDir(), "file")
				must(t, os.WriteFile(strings.TrimPrefix(example.Args[i], scheme+"://"), []byte("{}"), 0o600))
			}
		}
		result := r.StartCommand(tool("aws", append([]string{"--endpoint-url", "http://127.0.0.1:9"}, example.Args...)...)).Wait()
		if !strings.Contains(result.Stderr, `Could not connect to the endpoint URL: "http://127.0.0.1:9`) {
			t.Errorf("%s: aws %s\n%s", example.Page, line, result.Stderr)
		}
	}
}
