package checkpoint

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOneEntryPastTheLimitIsRefused(t *testing.T) {
	root := t.TempDir()
	l := listing{tally: tally{paths: maxEntries - 1}}
	for _, name := range []string{"a", "b"} {
		if err := os.WriteFile(filepath.Join(root, name), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	opened, err := os.OpenRoot(root)
	if err != nil {
		t.Fatal(err)
	}
	defer opened.Close()
	if err := l.addFolder(t.Context(), opened, "."); l.paths != maxEntries || err == nil || !strings.Contains(err.Error(), "more than 500000 files") {
		t.Errorf("got %v after %d entries", err, l.paths)
	}
}
