package s3

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain/draintest"
	"github.com/lastcalld/lastcall/test/loggen"
)

// BenchmarkFlush ships, with no early pass, to a server that only reads.
func BenchmarkFlush(b *testing.B) {
	discard := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })
	for _, logs := range []struct{ files, size int }{{4, 30 << 20}, {2000, 16 << 10}} {
		step := &Step{Bucket: "example-logs", Paths: []string{b.TempDir()}}
		for i := range logs.files {
			if err := loggen.WriteFile(filepath.Join(step.Paths[0], fmt.Sprint(i, ".log")), uint64(i), int64(logs.size)); err != nil {
				b.Fatal(err)
			}
		}
		for scheme, serve := range map[string]func(http.Handler) *httptest.Server{"http": httptest.NewServer, "https": httptest.NewTLSServer} {
			b.Run(fmt.Sprintf("%d files/%s", logs.files, scheme), func(b *testing.B) {
				server := serve(discard)
				defer server.Close()
				b.SetBytes(int64(logs.files * logs.size))
				for b.Loop() {
					env, _ := draintest.NewEnv(b, cloud.Instance{ID: "i-0abc"}, cloud.Local(server.URL, server.Client()).AWS("us-east-1"))
					if err := step.Run(b.Context(), env); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
