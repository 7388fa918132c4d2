package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cloud/bucket"
	"github.com/lastcalld/lastcall/cmd/cli/archive"
	"github.com/lastcalld/lastcall/cmd/cli/timeline"
)

// urlAnd accepts a URL and this many more arguments, or any number for -1.
func urlAnd(more int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return errors.New("give the place in the bucket, as in s3://example-logs/drains")
		} else if more < 0 {
			return nil
		}
		return noArguments(cmd, args[min(1+more, len(args)):])
	}
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// An openedArchive shows its progress on standard error, if that is a terminal.
type openedArchive struct {
	*archive.Archive
	mu      sync.Mutex
	drawn   time.Time
	showing bool
}

func openArchive(ctx context.Context, url string, progress bool) (*openedArchive, error) {
	name, prefix, err := bucket.ParseURL(url)
	if err != nil {
		return nil, usageErrorf("%w", err)
	}
	session, err := cloud.Load(ctx)
	if err != nil {
		return nil, err
	}
	a := &openedArchive{drawn: time.Now()}
	if a.Archive, err = archive.Open(ctx, session.AWS(""), name, prefix); err == nil && progress && isTerminal(os.Stderr) {
		a.Progress = a.draw
	}
	return a, err
}

func (a *openedArchive) draw(done, total int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if time.Since(a.drawn) > 200*time.Millisecond {
		a.drawn, a.showing = time.Now(), true
		fmt.Fprintf(os.Stderr, "\rreading from S3: %d%%", min(100*done/max(total, 1), 100))
	}
}

// erase takes the progress off the screen. The caller holds the lock.
func (a *openedArchive) erase() {
	if a.showing {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
		a.showing = false
	}
}

func (a *openedArchive) warn(message string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.erase()
	warn(timeline.Printable(message))
}

// heading names a log on standard error, so that a pipe gets only the logs.
func (a *openedArchive) heading(name string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.erase()
	fmt.Fprintf(os.Stderr, "==> %s <==\n", timeline.Printable(name))
}

func (a *openedArchive) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.erase()
	a.Close()
}

// printable is for an error that may quote the bucket. Nil stays nil.
func printable(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(timeline.Printable(err.Error()))
}

// printStoredJSON is printReply for text from the bucket. It also escapes the control
// characters that JSON allows in a string.
func printStoredJSON[Value any](out io.Writer, value Value) error {
	var plain bytes.Buffer
	if err := printReply(&plain, value); err != nil {
		return err
	}
	var escaped strings.Builder
	for _, r := range plain.String() {
		if r != '\n' && unicode.IsControl(r) {
			fmt.Fprintf(&escaped, `\u%04x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	_, err := io.WriteString(out, escaped.String())
	return err
}
