package checkpointtest

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/lastcalld/lastcall/cloud/checkpoint"
)

func (w *world) expectDamaged(id, what string) {
	w.Helper()
	before := len(value(os.ReadDir(w.dir)))
	if err := w.newHost().restore(id); !errors.Is(err, checkpoint.ErrDamaged) {
		w.Errorf("%s: the restore gave %v", what, err)
	} else if len(value(os.ReadDir(w.dir))) != before {
		w.Errorf("%s: the restore left its folder behind", what)
	}
}

func damageIsNeverRestored(w *world) {
	h := w.restored("job")
	h.work(1)
	want := h.saved()
	for key := range w.objects() {
		whole := w.get(key)
		damages := map[string][]byte{"cut short": whole[:len(whole)/2], "emptied": nil, "replaced": []byte("{}")}
		if strings.HasSuffix(key, "head.json") {
			damages["with a key misspelt"] = bytes.Replace(whole, []byte("checkpoint"), []byte("checkpoinu"), 1)
			damages["with no checkpoint key"] = []byte(`{"version":1}`)
			damages["with a manifest elsewhere"] = bytes.Replace(whole, []byte(`"object":"`), []byte(`"object":"../`), 1)
		} else {
			damages["with a bit flipped"] = bytes.Clone(whole)
			damages["with a bit flipped"][len(whole)/2] ^= 1
			w.delete(key)
			w.expectDamaged("job", key+" missing")
		}
		for how, damaged := range damages {
			w.put(key, damaged)
			w.expectDamaged("job", key+" "+how)
		}
		w.put(key, whole)
	}
	w.expect("job", want)

	newer := []byte(`{"version":2,"other":true}`)
	w.put("job/head.json", newer)
	if err := w.newHost().restore("job"); err == nil || !strings.Contains(err.Error(), "a newer lastcall") || !bytes.Equal(w.get("job/head.json"), newer) {
		w.Errorf("a newer format: %v, and the head is now %s", err, w.get("job/head.json"))
	}
}

// A lifecycle rule may expire the old objects that a new checkpoint would use again.
func dataThatVanishedIsSentAgain(w *world) {
	h := w.restored("job")
	h.work(1)
	h.saved()
	for key := range w.objects() {
		if strings.Contains(key, "/data/") {
			w.delete(key)
		}
	}
	h.write("state", 1000, 2)
	w.expect("job", h.saved())
}

// forge stores a checkpoint with true checksums, as anyone can who may write to the bucket.
func (w *world) forge(id string, lines ...string) {
	manifest := []byte(strings.Join(lines, "\n"))
	w.put(id+"/data/content", []byte("x"))
	w.put(id+"/data/manifest", manifest)
	w.put(id+"/head.json", fmt.Appendf(nil, `{"version":1,"checkpoint":{"manifest":{"object":"manifest","size":%d,"crc32":%d}}}`, len(manifest), crc32.ChecksumIEEE(manifest)))
}

func aManifestCannotLeadOutOfTheFolder(w *world) {
	outside := w.TempDir()
	file := func(path string) string {
		return fmt.Sprintf(`{"path":%q,"type":"file","mode":"644","size":1,"pieces":[{"object":"content","size":1,"crc32":%d}]}`, path, crc32.ChecksumIEEE([]byte("x")))
	}
	link := func(path, target string) string {
		return fmt.Sprintf(`{"path":%q,"type":"link","target":%q}`, path, target)
	}
	folder := func(path string) string { return fmt.Sprintf(`{"path":%q,"type":"folder","mode":"777"}`, path) }

	w.forge("job", folder("a"), file("a/b"), link("c", outside))
	if got := value(os.ReadFile(w.restored("job").path("a/b"))); string(got) != "x" {
		w.Fatalf("a harmless manifest gave %q", got)
	}
	before := value(os.Stat(outside))
	for _, lines := range [][]string{
		{file("../x")},
		{file("%2E%2E%2Fx")},
		{file(filepath.Join(outside, "x"))},
		{folder("a"), file("a/../../x")},
		{folder("..")},
		{folder(".")},
		{file("")},
		{link("a", outside), file("a/x")},
		{file("a/x"), link("a", outside)},
		{link("a", outside), folder("a")},
		{link("a", filepath.Join(outside, "x")), file("a")},
		{strings.Replace(file("a"), `"content"`, `"../../other/data/content"`, 1)},
		{strings.Replace(file("a"), `"size":1,"crc`, `"size":1,"offset":9223372036854775807,"crc`, 1)},
		{strings.Replace(file("a"), `"size":1,"pie`, `"size":2,"pie`, 1)},
		{strings.Replace(file("a"), `"644"`, `"4755"`, 1)},
		{`{"path":"a","type":"device"}`},
	} {
		w.forge("job", lines...)
		w.expectDamaged("job", strings.Join(lines, " "))
	}
	if after := value(os.Stat(outside)); len(value(os.ReadDir(outside))) > 0 || after.Mode() != before.Mode() || !after.ModTime().Equal(before.ModTime()) {
		w.Error("the folder outside was changed")
	}
}

func aFullDiskFailsOnlyThatRestore(w *world) {
	h := w.restored("job")
	h.work(1)
	want := h.saved()

	w.dir = w.TempDir()
	if err := syscall.Mount("tmpfs", w.dir, "tmpfs", 0, "size=1m"); err != nil {
		w.Skip("only root can make a small disk: ", err)
	}
	w.Cleanup(func() { w.must(syscall.Unmount(w.dir, syscall.MNT_DETACH)) })
	filler := filepath.Join(w.dir, "filler")
	fill := func() { _ = os.WriteFile(filler, make([]byte, 1<<20), 0o600) }

	// The disk fills up after the restore has looked at it.
	late := w.newHost()
	var once sync.Once
	late.plan(func(_ *http.Request, n int) fate {
		const headReadHeadWrittenManifestRead = 3
		if n >= headReadHeadWrittenManifestRead {
			once.Do(fill)
		}
		return delivered
	})
	if err := late.restore("job"); !errors.Is(err, syscall.ENOSPC) {
		w.Errorf("as the disk filled up: %v", err)
	}
	fill()
	if err := w.newHost().restore("job"); err == nil || !strings.Contains(err.Error(), "--checkpoint-dir") {
		w.Errorf("on a full disk: %v", err)
	}

	w.must(os.Remove(filler))
	h = w.expect("job", want)
	h.write("state", 1000, 2)
	fill()
	want = h.saved() // which needs no room
	w.must(os.Remove(filler))
	w.must(os.RemoveAll(h.Path()))
	w.expect("job", want)
}
