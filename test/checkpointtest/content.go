package checkpointtest

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

func filesKeepPathsModesAndTimes(w *world) {
	outside := filepath.Join(w.TempDir(), "secret")
	w.must(os.WriteFile(outside, []byte("not part of the folder"), 0o600))
	h := w.expect("job", "")
	for i, name := range []string{"plain", "a b/ü%41/\n\"<&>'\\", "not utf-8 \xff\xfe", "\ufffd", "-", "..x", "read-only/deep/file", strings.Repeat("n", 255)} {
		h.write(name, 100*i, 0)
	}
	h.write("one piece", 8<<20, 0)
	h.write("two pieces", 8<<20+1, 0)
	w.must(os.Link(h.path("-"), h.path("hard link")))
	w.must(os.Mkdir(h.path("empty"), 0o710))
	for name, target := range map[string]string{"in": "plain", "out": outside, "up": "../..", "dangling": "no\xffwhere%", "loop": "loop"} {
		w.must(os.Symlink(target, h.path(name)))
	}
	w.must(os.Chtimes(h.path("-"), time.Time{}, time.Unix(-86400, 123456789)))
	for name, mode := range map[string]os.FileMode{"plain": 0o777, "two pieces": 0o400, "read-only/deep": 0o500, "read-only": 0o555} {
		w.must(os.Chmod(h.path(name), mode))
	}
	want := h.tree()
	w.must(syscall.Mkfifo(h.path("pipe"), 0o600))
	w.must(h.Save(h.ctx))

	next := w.expect("job", want)
	if info := value(os.Stat(next.Path())); info.Mode().Perm() != 0o700 {
		w.Errorf("the folder's mode is %s", info.Mode())
	}
	for key, size := range w.objects() {
		if size < 1<<20 && strings.Contains(string(w.get(key)), "not part of the folder") {
			w.Errorf("%s holds a file from outside the folder", key)
		}
	}
	next.Delete(next.ctx)
	w.expectNothingStored()
}

func idsAreText(w *world) {
	long := strings.Repeat("é", 400)
	ids := []string{"a", "A", "a/", "a/data", "a%2F", "a/../b", "b", ".", "..", "", " ", "a?x=1#y+z", "a\nb\x00\xff", "{id}$HOME*", long + "1", long + "2"}
	want := map[string]tree{}
	for i, id := range ids {
		h := w.expect(id, "")
		h.write("state", 10, i)
		want[id] = h.saved()
	}
	for _, id := range ids {
		h := w.expect(id, want[id])
		h.Delete(h.ctx)
	}
	w.expectNothingStored()
}

func unchangedContentIsNotSentAgain(w *world) {
	h := w.restored("job")
	expectSent := func(what string, content int64) {
		w.Helper()
		h.plan(nil)
		want := h.saved()
		const listOfFiles = 30_000
		if _, sent := h.counts(); sent < content || sent > content+listOfFiles {
			w.Errorf("%s: sent %d bytes for %d of content", what, sent, content)
		}
		h = w.expect("job", want)
	}
	for i := range 100 {
		h.write(fmt.Sprint("small/", i), 8000, 0)
	}
	h.write("large", 8<<20+300_000, 0)
	expectSent("the first save", 800_000+8<<20+300_000)

	for i := range 100 {
		h.write(fmt.Sprint("small/", i), 8000, i/90)
	}
	w.must(os.Rename(h.path("large"), h.path("renamed")))
	w.must(os.Link(h.path("renamed"), h.path("copy of large")))
	w.must(os.Link(h.path("small/5"), h.path("copy of small")))
	expectSent("all written again, a tenth of them differently, one renamed and two copied", 80_000)
	w.must(os.Remove(h.path("copy of large")))

	before := value(os.Stat(h.path("renamed"))).ModTime()
	file := value(os.OpenFile(h.path("renamed"), os.O_WRONLY, 0))
	value(file.WriteAt([]byte("changed"), 8<<20+5))
	w.must(file.Close())
	w.must(os.Chtimes(h.path("renamed"), before, before))
	expectSent("the end of a file changed, with its size and time as before", 300_000)
}

func supersededDataIsDeleted(w *world) {
	h := w.restored("job")
	// Each step leaves one more file as it is, in an object whose other files are all superseded by the next.
	for step := range 10 {
		for i := step; i < 10; i++ {
			h.write(fmt.Sprint(i), 50_000, step)
		}
		h.write("model", 300_000, step)
		h.saved()
		if stored := w.storedBytes(); stored > 2*500_000+300_000+5000 {
			w.Fatalf("after step %d the bucket holds %d bytes", step, stored)
		}
	}
	h = w.expect("job", h.tree())
	w.must(os.RemoveAll(h.Path()))
	w.must(os.Mkdir(h.Path(), 0o700))
	h.saved()
	if stored := w.storedBytes(); stored > 1000 {
		w.Errorf("the bucket holds %d bytes for an empty folder", stored)
	}
	w.expect("job", "")
}

func aFolderThatChangesIsNotStored(w *world) {
	for name, change := range map[string]func(*host){
		"rewritten": func(h *host) { h.write("state", 1000, 99) },
		"cut short": func(h *host) { w.must(os.Truncate(h.path("model"), 5)) },
		"added":     func(h *host) { h.write("zebra", 1, 0) },
		"removed":   func(h *host) { w.must(os.RemoveAll(h.path("steps"))) },
	} {
		h := w.restored(name)
		h.work(1)
		want := h.saved()
		h.work(2)
		var once sync.Once
		h.plan(func(*http.Request, int) fate {
			once.Do(func() { change(h) })
			return delivered
		})
		if err := h.Save(h.ctx); err == nil || !strings.Contains(err.Error(), "changed while it was being stored") {
			w.Errorf("%s: got %v", name, err)
		}
		w.expect(name, want)
	}
}

func aJobThatNeverStoresLeavesNoObjects(w *world) {
	for _, succeeded := range []bool{true, false} {
		h := w.newHost()
		folder := value(h.store.Restore(h.ctx, "job"))
		if succeeded {
			folder.Delete(h.ctx)
		}
		folder.Close()
		w.expectNothingStored()
		if left := value(os.ReadDir(w.dir)); len(left) > 0 {
			w.Errorf("left on the disk: %v", left)
		}
	}
}
