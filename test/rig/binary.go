package rig

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// buildDir holds the binary while Main runs.
var buildDir string

// Main runs a package's tests, and then removes the binary. Call it from TestMain.
func Main(m *testing.M) {
	var err error
	if buildDir, err = os.MkdirTemp("", "lastcall-rig"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(buildDir)
	m.Run()
}

// Binary returns the path of lastcall: $LASTCALL_TEST_BINARY, or else a build
// that all tests of the package share.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

var build = sync.OnceValues(func() (string, error) {
	if buildDir == "" {
		return "", errors.New("call rig.Main from TestMain")
	}
	path := filepath.Join(buildDir, "lastcall")
	// Tests may run the binary as another user.
	if err := os.Chmod(buildDir, 0o755); err != nil {
		return "", err
	}
	if given := os.Getenv("LASTCALL_TEST_BINARY"); given != "" {
		if _, err := os.Stat(given); err != nil || !filepath.IsAbs(given) {
			return "", fmt.Errorf("LASTCALL_TEST_BINARY must be the absolute path of a file, not %q", given)
		}
		return path, os.Symlink(given, path)
	}
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the module: %w", err)
	}
	compile := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-o", path, "./cmd/lastcall")
	compile.Dir = filepath.Dir(strings.TrimSpace(string(goMod)))
	if out, err := compile.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build lastcall: %w\n%s", err, out)
	}
	return path, dependOnSources(compile.Dir)
})

// dependOnSources lists every folder of the module. That is how go test learns
// that a cached result no longer holds once the binary's code has changed.
func dependOnSources(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		return nil
	})
}
