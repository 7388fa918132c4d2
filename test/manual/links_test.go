package manual

import (
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/bmatcuk/doublestar/v4"
)

var (
	link        = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`) // one with a colon leaves the checkout
	heading     = regexp.MustCompile(`(?m)^#+ (.+)`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

// prose returns a page without its code blocks, where a comment looks like a heading.
func prose(t *testing.T, page string) string {
	t.Helper()
	text, err := fs.ReadFile(checkout, page)
	if err != nil {
		t.Fatal(err)
	}
	return fenced.ReplaceAllString(string(text), "")
}

// anchors names a page's headings as GitHub does.
func anchors(text string) (names []string) {
	for _, match := range heading.FindAllStringSubmatch(text, -1) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return names
}

func TestEveryLinkLeadsSomewhereAndTheReadmeListsEveryPage(t *testing.T) {
	pages, err := doublestar.Glob(checkout, "{CHANGELOG.md,docs/**/*.md}")
	if err != nil || len(pages) < 2 {
		t.Fatalf("found only the pages %v: %v", pages, err)
	}
	_, contents, _ := strings.Cut(prose(t, "README.md"), "\n## Docs\n")
	for _, page := range pages {
		if !strings.Contains(contents, "]("+page+")") {
			t.Errorf("the README's table lacks %s", page)
		}
	}
	for _, page := range append(pages, "README.md") {
		for _, match := range link.FindAllStringSubmatch(prose(t, page), -1) {
			target, anchor := page, match[2]
			if match[1] != "" {
				target = path.Join(path.Dir(page), match[1])
			}
			if _, err := fs.Stat(checkout, target); err != nil {
				t.Errorf("%s links to %s, which does not exist", page, target)
			} else if anchor != "" && !slices.Contains(anchors(prose(t, target)), anchor) {
				t.Errorf("%s links to %s, which has no heading #%s", page, target, anchor)
			}
		}
	}
}
