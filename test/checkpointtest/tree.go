package checkpointtest

import (
	"fmt"
	"hash/crc32"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A tree describes all that a folder holds, a line for each path.
type tree string

func (t tree) isOneOf(trees []tree) bool { return slices.Contains(trees, t) }

func (h *host) tree() tree {
	var lines strings.Builder
	h.w.must(filepath.Walk(h.Path(), func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == h.Path() {
			return err
		}
		fmt.Fprintf(&lines, "%q %s %d", strings.TrimPrefix(path, h.Path()), info.Mode(), info.ModTime().UnixNano())
		if info.Mode().IsRegular() {
			fmt.Fprintf(&lines, " %d bytes %08x", info.Size(), crc32.ChecksumIEEE(value(os.ReadFile(path))))
		} else if !info.IsDir() {
			fmt.Fprintf(&lines, " to %q", value(os.Readlink(path)))
		}
		lines.WriteString("\n")
		return nil
	}))
	return tree(lines.String())
}

func (h *host) path(name string) string { return filepath.Join(h.Path(), name) }

// write puts size bytes in a file, which differ from seed to seed.
func (h *host) write(name string, size, seed int) {
	content := make([]byte, size)
	var key [32]byte
	copy(key[:], fmt.Sprint(seed, name))
	_, _ = rand.NewChaCha8(key).Read(content)
	h.w.must(os.MkdirAll(filepath.Dir(h.path(name)), 0o755))
	h.w.must(os.WriteFile(h.path(name), content, 0o644))
}

// work changes some files and keeps others, both among those that share an object and those that do not.
func (h *host) work(step int) {
	if _, err := os.Stat(h.path("kept")); err != nil {
		h.write("kept/small", 3000, 0)
		h.write("kept/large", 270_000, 0)
	}
	h.write("state", 1000, step)
	h.write("model", 270_000, step)
	h.w.must(os.RemoveAll(h.path("steps")))
	h.write(fmt.Sprint("steps/", step), 10, step)
}
