package command

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"sync"

	"go.uber.org/zap"
)

const (
	maxLogged = 200  // lines a run; the last few are logged as well
	maxLine   = 1000 // bytes
	tailLines = 5
	// minSecret keeps values such as "1" or "on" from blotting out all the output.
	minSecret = 4
)

// An output logs what a command prints, in bounded memory and without the values
// of secret variables.
type output struct {
	log     *zap.Logger
	secrets *strings.Replacer
	longest int // of the secrets

	mu     sync.Mutex
	closed bool
	line   []byte   // the one being written
	lines  int      // finished so far
	tail   []string // the last of those
}

func newOutput(log *zap.Logger, env []string) *output {
	type secret struct{ text, name string }
	var secrets []secret
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		for line := range strings.Lines(value) {
			if line = strings.TrimSpace(line); len(line) >= minSecret {
				secrets = append(secrets, secret{line, "$" + name})
			}
		}
	}
	// The longest goes first, as one may start with another.
	slices.SortFunc(secrets, func(a, b secret) int { return cmp.Compare(len(b.text), len(a.text)) })
	o := &output{log: log}
	var pairs []string
	for _, s := range secrets {
		pairs, o.longest = append(pairs, s.text, s.name), max(o.longest, len(s.text))
	}
	o.secrets = strings.NewReplacer(pairs...)
	return o
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return len(p), nil
	}
	for part := range bytes.Lines(p) {
		part, complete := bytes.CutSuffix(part, []byte("\n"))
		o.line = append(o.line, part[:min(len(part), maxLine+o.longest-len(o.line))]...)
		if complete {
			o.finishLine()
		}
	}
	return len(p), nil
}

func (o *output) finishLine() {
	text := o.secrets.Replace(string(o.line))
	if len(o.line) == maxLine+o.longest { // it was cut, perhaps inside a secret
		text = text[:max(len(text)-o.longest, 0)] + "…"
	}
	o.line = o.line[:0]
	if text = strings.ToValidUTF8(strings.TrimSpace(text), "?"); text == "" {
		return
	}
	o.tail = append(o.tail[max(len(o.tail)-tailLines+1, 0):], text)
	if o.lines++; o.lines <= maxLogged {
		o.log.Info("output", zap.String("line", text))
	}
}

// close logs the end of the output, and returns its last lines.
func (o *output) close() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	o.finishLine()
	unlogged := max(o.lines-maxLogged, 0)
	if unlogged > tailLines {
		o.log.Info("output left out", zap.Int("lines", unlogged-tailLines))
	}
	for _, text := range o.tail[max(len(o.tail)-unlogged, 0):] {
		o.log.Info("output", zap.String("line", text))
	}
	return strings.Join(o.tail, " | ")
}
