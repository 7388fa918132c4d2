//go:build system

package counterparts

import (
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/test/manual"
	"github.com/lastcalld/lastcall/test/rig"
)

// samples stand in for the files that commands name: an empty JSON object, and an empty zip.
var samples = map[string]string{"file": "{}", "fileb": "PK\x05\x06" + strings.Repeat("\x00", 18)}

// The AWS CLI checks a command against the API's own model before it connects, so one that
// gets as far as the closed port is well formed.
func TestEveryAWSCommandInTheDocsIsWellFormed(t *testing.T) {
	t.Parallel()
	r, seen := rig.New(t), map[string]bool{}
	r.Env = append(r.Env, "AWS_MAX_ATTEMPTS=1", "AWS_DEFAULT_REGION=us-east-1", "AWS_ACCESS_KEY_ID=testing", "AWS_SECRET_ACCESS_KEY=testing")
	for _, example := range manual.Commands(t, "aws") {
		line := strings.Join(example.Args, " ")
		if seen[line] {
			continue
		}
		seen[line] = true
		for i, arg := range example.Args {
			if scheme, _, _ := strings.Cut(arg, "://"); samples[scheme] != "" {
				example.Args[i] = scheme + "://" + r.WriteFile(scheme, samples[scheme])
			}
		}
		result := r.StartCommand(tool("aws", append([]string{"--endpoint-url", "http://127.0.0.1:9"}, example.Args...)...)).Wait()
		if !strings.Contains(result.Stderr, `Could not connect to the endpoint URL: "http://127.0.0.1:9`) {
			t.Errorf("%s: aws %s\n%s", example.Page, line, result.Stderr)
		}
	}
}
