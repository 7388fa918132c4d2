// Package loggen makes log text for tests, the demo and benchmarks. It mixes
// access, JSON and syslog lines, and gzip shrinks it about 6:1, as it does real logs.
package loggen

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"time"
)

var (
	routes   = []string{"/api/v1/encodes", "/api/v1/encodes/status", "/api/v1/presets", "/api/v2/uploads", "/healthz", "/static/app.js", "/login"}
	methods  = []string{"GET", "GET", "GET", "GET", "POST", "PUT", "DELETE"}
	statuses = []int{200, 200, 200, 200, 200, 200, 201, 204, 304, 404, 500}
	agents   = []string{
		"Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
		"Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/17.5 Safari/605.1.15",
		"ELB-HealthChecker/2.0", "curl/8.5.0",
	}
	levels = []string{"info", "info", "info", "info", "debug", "debug", "warn", "error"}
	events = []string{
		"segment encoded", "segment uploaded", "message received from the queue", "visibility timeout extended",
		"source not in the cache, fetching it", "upstream closed the connection, retrying", "checkpoint written",
	}
)

// A Generator is an endless log. The same seed gives the same text.
type Generator struct {
	random *rand.Rand
	now    time.Time
	line   []byte
	unread []byte
}

// New returns the log for a seed.
func New(seed uint64) *Generator {
	return &Generator{random: rand.New(rand.NewPCG(seed, 0)), now: time.Date(2026, time.March, 14, 9, 0, 0, 0, time.UTC)}
}

// Line returns the next line with its newline, valid until the next call.
func (g *Generator) Line() []byte {
	r := g.random
	g.now = g.now.Add(time.Duration(r.IntN(8000)) * time.Microsecond)
	switch r.IntN(3) {
	case 0:
		g.line = fmt.Appendf(g.line[:0], "10.0.%d.%d - - [%s] \"%s %s?id=%d HTTP/1.1\" %d %d \"-\" \"%s\" %016x\n",
			r.IntN(4), r.IntN(250), g.now.Format("02/Jan/2006:15:04:05 -0700"), pick(r, methods), pick(r, routes),
			r.IntN(100_000), pick(r, statuses), r.IntN(20_000), pick(r, agents), r.Uint64())
	case 1:
		g.line = fmt.Appendf(g.line[:0], `{"time":"%s","level":"%s","service":"encoder","msg":"%s","trace_id":"%016x","segment":%d,"duration_ms":%d}`+"\n",
			g.now.Format("2006-01-02T15:04:05.000Z"), pick(r, levels), pick(r, events), r.Uint64(), r.IntN(400), r.IntN(3000))
	default:
		g.line = fmt.Appendf(g.line[:0], "%s ip-10-0-1-17 encoder[%d]: %s: %s job=%016x attempt=%d\n",
			g.now.Format(time.StampMilli), 2100+r.IntN(4), pick(r, levels), pick(r, events), r.Uint64(), 1+r.IntN(3))
	}
	return g.line
}

// Read fills p and never fails.
func (g *Generator) Read(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		if len(g.unread) == 0 {
			g.unread = g.Line()
		}
		n := copy(rest, g.unread)
		rest, g.unread = rest[n:], g.unread[n:]
	}
	return len(p), nil
}

// Bytes returns the first size bytes of a seed's log.
func Bytes(seed uint64, size int) []byte {
	text := make([]byte, size)
	_, _ = New(seed).Read(text)
	return text
}

// WriteFile writes the first size bytes of a seed's log to a file.
func WriteFile(name string, seed uint64, size int64) error {
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := io.CopyN(file, New(seed), size); err != nil {
		return err
	}
	return file.Close()
}

func pick[T any](r *rand.Rand, from []T) T { return from[r.IntN(len(from))] }
