package manual

import (
	"io/fs"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/lastcalld/lastcall/agent/config/loader"
	"github.com/lastcalld/lastcall/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

var checkout = os.DirFS("../..")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sources returns the files of the checkout that match a glob, by name.
func sources(t *testing.T, glob string) map[string]string {
	t.Helper()
	files := map[string]string{}
	must(t, doublestar.GlobWalk(checkout, glob, func(name string, _ fs.DirEntry) error {
		text, err := fs.ReadFile(checkout, name)
		files[name] = string(text)
		return err
	}, doublestar.WithFilesOnly()))
	return files
}

// unclaimed returns the blocks that no test takes by name: with Find, or in test/recipes with
// a page's block method. It reads the tests' source, so that it sees those of make test-system too.
func unclaimed(t *testing.T) (blocks []Block) {
	t.Helper()
	const literal = "(\"(?:[^\"\\\\]|\\\\.)*\"|`[^`]*`)"
	claim := regexp.MustCompile(`(?:\bFind\([\w.]+, "([^"]+)", |\.block\()` + literal + `\)`)
	texts := map[string][]string{} // by page, and under "" for the recipes
	for _, source := range sources(t, "test/{manual,recipes,system}/**/*_test.go") {
		for _, match := range claim.FindAllStringSubmatch(source, -1) {
			text, err := strconv.Unquote(match[2])
			must(t, err)
			texts[match[1]] = append(texts[match[1]], text)
		}
	}
	for _, block := range Blocks(t, "**") {
		claimed := false
		for page, some := range texts {
			for _, text := range some {
				onPage := page == block.Page || page == "" && strings.HasPrefix(block.Page, "docs/recipes/")
				claimed = claimed || onPage && strings.Contains(block.Text, text)
			}
		}
		if !claimed {
			blocks = append(blocks, block)
		}
	}
	return blocks
}

func TestEveryBlockHasATestOrIsAPicture(t *testing.T) {
	t.Parallel()
	commandOrSetting := regexp.MustCompile(`(?m)^ *(\$|sudo|lastcall|aws|make|curl|go) |^\w+(=|:$)`)
	for _, block := range unclaimed(t) {
		switch block.Language {
		case "sh", "yaml", "mermaid":
		case "":
			if commandOrSetting.MatchString(block.Text) {
				t.Errorf("%s:%d looks like a command or a config; name its language after the fence", block.Page, block.Line)
			}
		default:
			t.Errorf("%s:%d: no test takes this %s block with manual.Find", block.Page, block.Line, block.Language)
		}
	}
}

func TestEveryConfigLoads(t *testing.T) {
	t.Parallel()
	for _, block := range Blocks(t, "**") {
		if block.Language != "yaml" {
			continue
		}
		// The empty lines make an error give the page's line.
		if _, err := loader.Parse(block.Page, []byte(strings.Repeat("\n", block.Line)+block.Text)); err != nil {
			t.Error(err)
		}
	}
	commentedOut := regexp.MustCompile(`(?m)^#(\w|  )`)
	for name, text := range sources(t, "packaging/**/config.yaml") {
		for _, config := range []string{text, commentedOut.ReplaceAllString(text, "$1")} {
			if _, err := loader.Parse(name, []byte(config)); err != nil {
				t.Error(err)
			}
		}
	}
}
