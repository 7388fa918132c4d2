// Package upgrade tests that today's daemon finishes what a released one began.
//
// Each folder of testdata holds what one release wrote before it was killed. To add
// a release, run its binary through the same stories:
//
//	LASTCALL_TEST_BINARY=/path/to/its/lastcall go test ./test/upgrade -record NAME
package upgrade

import (
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lastcalld/lastcall/test/rig"
)

var record = flag.String("record", "", "record LASTCALL_TEST_BINARY into this folder of testdata")

func TestMain(m *testing.M) { rig.Main(m) }

// A setting is what differs between two runs of a story. A saved state names these
// things, so they are the only parts of it that a replay rewrites.
type setting struct {
	Started time.Time // the instance's start; all other times move with it
	Dir     string
	Boot    string
	Address string
	Receipt string // of the job's message
	LogFile string // its device, inode and birth time, as the s3 step saves them
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func (h *host) setting() setting {
	var file unix.Statx_t
	check(unix.Statx(unix.AT_FDCWD, h.Path(logFile), 0, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &file))
	return setting{
		Started: h.State().Started, Dir: h.Dir, Address: h.State().PrivateIP, Receipt: h.message.Handle,
		Boot:    strings.TrimSpace(string(must(os.ReadFile("/proc/sys/kernel/random/boot_id")))),
		LogFile: fmt.Sprintf(`"Device":%d,"Inode":%d,"Born":%d`, unix.Mkdev(file.Dev_major, file.Dev_minor), file.Ino, file.Btime.Sec*1e9+int64(file.Btime.Nsec)),
	}
}

// saveTo keeps the state folder and the log's pieces, byte for byte.
func (h *host) saveTo(folder string) {
	check(os.RemoveAll(folder))
	check(os.CopyFS(filepath.Join(folder, "state"), os.DirFS(h.StateDir)))
	check(os.WriteFile(filepath.Join(folder, "setting.json"), append(must(json.MarshalIndent(h.setting(), "", "  ")), '\n'), 0o644))
	for name, body := range h.pieces() {
		check(os.WriteFile(filepath.Join(folder, name), body, 0o644))
	}
}

var timestamp = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+Z`)

// loadFrom puts a recorded state folder on this host.
func (h *host) loadFrom(folder string) {
	var then setting
	check(json.Unmarshal(must(os.ReadFile(filepath.Join(folder, "setting.json"))), &then))
	now := h.setting()
	rename := strings.NewReplacer(
		then.Dir, now.Dir, then.Address, now.Address, then.Receipt, now.Receipt, then.LogFile, now.LogFile,
		`},"boot":"`+then.Boot, `},"boot":"`+now.Boot,
		then.Boot, "another-boot", // the process ids that steps saved are not ours to signal here
	)
	move := func(text string) string {
		return must(time.Parse(time.RFC3339Nano, text)).Add(now.Started.Sub(then.Started)).Format(time.RFC3339Nano)
	}
	saved := os.DirFS(folder)
	check(fs.WalkDir(saved, "state", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			h.WriteFile(name, timestamp.ReplaceAllStringFunc(rename.Replace(string(must(fs.ReadFile(saved, name)))), move))
		}
		return err
	}))
	h.shippedBefore = map[string][]byte{}
	for _, name := range must(fs.Glob(saved, "*.gz")) {
		h.shippedBefore[name] = must(fs.ReadFile(saved, name))
	}
}

// pieces returns what the bucket holds of the log, by the pieces' names.
func (h *host) pieces() map[string][]byte {
	pieces := map[string][]byte{}
	for _, object := range h.bucket.Objects("") {
		if strings.Contains(object.Key, logFile) {
			pieces[path.Base(object.Key)] = object.Body
		}
	}
	return pieces
}

// A story is told in two halves, by two versions of the daemon.
type story struct {
	// begin takes the released daemon to the moment at which it is killed.
	begin func(*host)
	// stage puts a new fake in the state that begin left its own in.
	stage func(*host)
	// finish judges today's daemon, which has just started.
	finish func(*host)
}

func (s story) tell(t *testing.T, name string) {
	t.Parallel()
	if *record != "" {
		h := newHost(t, time.Hour)
		h.StartDaemon()
		s.begin(h)
		h.KillDaemon()
		h.saveTo(filepath.Join("testdata", *record, name))
		return
	}
	for _, release := range must(os.ReadDir("testdata")) {
		t.Run(release.Name(), func(t *testing.T) {
			h := newHost(t, time.Hour+time.Minute) // so all that was saved lies in the past
			s.stage(h)
			h.loadFrom(filepath.Join("testdata", release.Name(), name))
			h.StartDaemon()
			s.finish(h)
			if problems := h.Status().Problems; len(problems) > 0 || h.Exists("state/state.jsonl.damaged") {
				t.Errorf("the state was not read whole, or left problems: %+v", problems)
			}
		})
	}
}
