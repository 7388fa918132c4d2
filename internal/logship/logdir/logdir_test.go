package logdir_test

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lastcalld/lastcall/internal/logship/logdir"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// tree makes files in a new folder, which it returns with a slash at the end.
func tree(t *testing.T, names ...string) string {
	dir := t.TempDir() + "/"
	for _, name := range names {
		must(t, os.MkdirAll(filepath.Dir(dir+name), 0o755), os.WriteFile(dir+name, []byte(name), 0o644))
	}
	return dir
}

type result struct {
	*logdir.Listing
	Files []logdir.File
}

func find(t *testing.T, patterns, exclude []string) (r result) {
	r.Listing = logdir.Find(t.Context(), patterns, exclude, func(f logdir.File) { r.Files = append(r.Files, f) })
	return r
}

func names(dir string, listing result) string {
	var found []string
	for _, file := range listing.Files {
		found = append(found, strings.TrimPrefix(file.Path, dir))
	}
	return strings.Join(found, " ")
}

func TestPatternsFindFilesAndFolders(t *testing.T) {
	dir := tree(t, "a.log", "b.txt", "app/c.log", "app/old/d.log", "app/old/e.gz", "web/f.log", "[x]/g")
	for _, c := range []struct{ pattern, exclude, want string }{
		{"a.log", "", "a.log"},
		{"*.{log,txt}", "", "a.log b.txt"},
		{"app/", "", "app/c.log app/old/d.log app/old/e.gz"},
		{"w*", "", "web/f.log"},
		{"*/*.log", "", "app/c.log web/f.log"},
		{"**/*.log", "", "a.log app/c.log app/old/d.log web/f.log"},
		{"**/old", "", "app/old/d.log app/old/e.gz"},
		{"app/**", "*.gz", "app/c.log app/old/d.log"},
		{"app", dir + "app/old", "app/c.log"},
		{`\[x\]/g`, "", "[x]/g"},
		{"a.log/*", "", ""},
		{"missing/*", "", ""},
	} {
		listing := find(t, []string{dir + c.pattern}, []string{c.exclude})
		if got := names(dir, listing); got != c.want || len(listing.Skipped) > 0 || (len(listing.Unmatched) > 0) != (c.want == "") {
			t.Errorf("%s finds %q, want %q; skipped %v, unmatched %v", c.pattern, got, c.want, listing.Skipped, listing.Unmatched)
		}
	}
}

func TestNoLinkBringsAFileIn(t *testing.T) {
	dir := tree(t, "logs/a.log", "private/b.log", "private/c.log")
	must(t,
		os.Symlink("../private/b.log", dir+"logs/soft.log"), os.Symlink("../private", dir+"logs/folder"),
		os.Symlink(os.DevNull, dir+"logs/null.log"), unix.Mkfifo(dir+"logs/pipe.log", 0o600),
		os.Link(dir+"private/c.log", dir+"logs/hard.log"), os.Link(dir+"logs/a.log", dir+"logs/twin.log"))
	// Finding a name twice must not pass for finding both names.
	listing := find(t, []string{dir + "logs/**/*.log", dir + "logs/hard.log"}, nil)
	want := map[string]error{
		dir + "logs/soft.log": logdir.ErrSymlink, dir + "logs/folder": logdir.ErrSymlink, dir + "logs/null.log": logdir.ErrSymlink,
		dir + "logs/pipe.log": logdir.ErrNotRegular, dir + "logs/hard.log": logdir.ErrHardLink,
	}
	if got := names(dir, listing); got != "logs/a.log" || !maps.Equal(listing.Skipped, want) {
		t.Errorf("found %q and skipped %v", got, listing.Skipped)
	}
}

func TestLinksThatThePathSpellsOutAreFollowed(t *testing.T) {
	dir := tree(t, "volume/log/a.log", "volume/b.txt", "apps/web/v1/c.log")
	must(t, os.Symlink(dir+"volume", dir+"data"), os.Symlink("data/log", dir+"log"), os.Symlink("loop", dir+"loop"),
		os.Symlink("data/b.txt", dir+"b.log"), os.Symlink("v1", dir+"apps/web/current"))
	listing := find(t, []string{dir + "log/*.log", dir + "loop/*", dir + "b.log", dir + "apps/*/current/*.log"}, nil)
	if got := names(dir, listing); got != "log/a.log apps/web/current/c.log b.log" || !errors.Is(listing.Skipped[dir+"loop"], unix.ELOOP) {
		t.Errorf("found %q and skipped %v", got, listing.Skipped)
	}
}

func TestAUsersLinkLeadsOnlyToWhatThatUserCouldRead(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a file away")
	}
	const user = 12345
	dir := tree(t, "app/v1/own.log", "app/v1/public.log", "app/v1/secret.log", "app/other/far.log", "vault/inside.log", "open/root.log")
	must(t, os.Chmod(dir, 0o755), os.Chmod(dir+"app/v1/secret.log", 0o600), os.Chmod(dir+"app/v1/own.log", 0o600), os.Chmod(dir+"vault", 0o700))
	links := map[string]string{
		"app/current": "v1", "app/vault": "../vault", "app/v1/far.log": "../other/far.log", "app/v1/latest.log": "own.log",
		"app/v1/root.log": "../../open/root.log", "app/v1/up": "..", "app/secret": "v1/secret.log",
	}
	for link, target := range links {
		must(t, os.Symlink(target, dir+link), os.Lchown(dir+link, user, user))
	}
	for _, name := range []string{"app", "app/v1", "app/v1/own.log", "app/other", "app/other/far.log"} {
		must(t, os.Chown(dir+name, user, user))
	}
	for pattern, want := range map[string]string{
		"app/current/*.log": "app/current/own.log app/current/public.log app/current/far.log",
		"app/current":       "app/current/own.log app/current/public.log app/current/far.log",
		"app/c*/own.log":    "app/current/own.log",
		"app/vault/*.log":   "", "app/secret": "", "app/current/secret.log": "",
	} {
		listing := find(t, []string{dir + pattern}, nil)
		if got := names(dir, listing); got != want || (listing.Blocked[dir+pattern] != nil) != (want == "") {
			t.Errorf("%s finds %q, want %q; skipped %v", pattern, got, want, listing.Skipped)
		}
	}
	var beside []string
	must(t, logdir.List(dir+"app/current", func(f logdir.File) { beside = append(beside, filepath.Base(f.Path)) }))
	if got := strings.Join(beside, " "); got != "own.log public.log" {
		t.Errorf("the folder lists as %q", got)
	}
}

func TestAFileThatChangedSinceItWasFoundIsNotOpened(t *testing.T) {
	for name, change := range map[string]func(dir string) error{
		"symbolic link": func(dir string) error { return os.Symlink(dir+"private/a.log", dir+"logs/a.log") },
		"other file":    func(dir string) error { return os.Rename(dir+"private/a.log", dir+"logs/a.log") },
		"FIFO":          func(dir string) error { return unix.Mkfifo(dir+"logs/a.log", 0o600) },
		"second name":   func(dir string) error { return os.Link(dir+"moved", dir+"logs/a.log") },
		"linked folder": func(dir string) error { return errors.Join(os.Remove(dir+"logs"), os.Symlink("private", dir+"logs")) },
	} {
		dir := tree(t, "logs/a.log", "private/a.log")
		found := find(t, []string{dir + "logs"}, nil).Files[0]
		must(t, os.Rename(found.Path, dir+"moved"), change(dir))
		if _, err := found.Open(); !errors.Is(err, logdir.ErrReplaced) {
			t.Errorf("%s: Open returned %v", name, err)
		}
	}
}
