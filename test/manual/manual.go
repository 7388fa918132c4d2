// Package manual reads the code blocks of the README and the docs, so that tests can try each.
//
// Every config is loaded and every shell block is run without further ado. Any other block
// needs a test that takes it with [Find], and a test of this package fails until it has one.
package manual

import (
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/bmatcuk/doublestar/v4"
)

// A Block is one fenced block of a page.
type Block struct {
	Page     string // its path in the checkout
	Line     int
	Language string
	Text     string
}

var fenced = regexp.MustCompile("(?ms)^ *(?:```|~~~)+ *(\\S*)[^\n]*\n(.*?)^ *(?:```|~~~)")

// Checkout returns the top folder of the checkout that the test runs in.
func Checkout(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	for ; err == nil && dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	t.Fatal("the test does not run in a checkout")
	return ""
}

// Pages yields the path and the text of each page that matches a glob, or of all for "**".
func Pages(t testing.TB, glob string) iter.Seq2[string, string] {
	root := os.DirFS(Checkout(t))
	pages, _ := doublestar.Glob(root, "{README.md,CHANGELOG.md,docs/**/*.md}")
	return func(yield func(string, string) bool) {
		for _, page := range pages {
			if !doublestar.MatchUnvalidated(glob, page) {
				continue
			}
			text, err := fs.ReadFile(root, page)
			if err != nil {
				t.Fatal(err)
			}
			if !yield(page, string(text)) {
				return
			}
		}
	}
}

// Blocks returns the blocks of those pages.
func Blocks(t testing.TB, glob string) (blocks []Block) {
	t.Helper()
	for page, text := range Pages(t, glob) {
		for _, at := range fenced.FindAllStringSubmatchIndex(text, -1) {
			blocks = append(blocks, Block{page, 1 + strings.Count(text[:at[0]], "\n"), text[at[2]:at[3]], text[at[4]:at[5]]})
		}
	}
	if len(blocks) == 0 {
		t.Fatalf("%s has no code blocks", glob)
	}
	return blocks
}

// Find returns the one block of a page that has this text. If both are written out in
// the call, the block counts as tested by the caller.
func Find(t testing.TB, page, text string) string {
	t.Helper()
	var found []string
	for _, block := range Blocks(t, page) {
		if strings.Contains(block.Text, text) {
			found = append(found, block.Text)
		}
	}
	if len(found) != 1 {
		t.Fatalf("%d blocks of %s have %q", len(found), page, text)
	}
	return found[0]
}
