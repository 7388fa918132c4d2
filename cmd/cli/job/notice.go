package job

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lastcalld/lastcall/agent/api"
)

// NoticeVariable names the notice file to a command.
const NoticeVariable = "LASTCALL_NOTICE_FILE"

// NoticeFile returns where this process keeps the notice of the job with this id.
// Nothing is there before a notice, and other users cannot guess the name.
func NoticeFile(id string) string {
	sum := sha256.Sum256([]byte(noticeSecret() + id))
	return filepath.Join(noticeFolder(), fmt.Sprintf("lastcall-notice-%x.json", sum[:12]))
}

var (
	noticeSecret = sync.OnceValue(rand.Text)
	noticeFolder = sync.OnceValue(func() string {
		return writableFolder(os.TempDir())
	})
	// noticeDisk keeps a thousand jobs that hear at once from taking a thread each.
	noticeDisk sync.Mutex
)

// writableFolder falls back on /dev/shm, which can be written also in a read-only
// container and under systemd's ProtectSystem=strict.
func writableFolder(preferred string) string {
	folder, err := filepath.Abs(preferred) // a command may change its own folder
	if err != nil || unix.Access(folder, unix.W_OK) != nil {
		return "/dev/shm"
	}
	return folder
}

type notice struct {
	Reason   api.Reason `json:"reason"`
	Deadline *time.Time `json:"deadline"` // null for a hint
}

// writeNotice keeps the file up to date, but never replaces a deadline with a hint.
func (j *Job) writeNotice(event api.Event) {
	latest := notice{Reason: event.Reason}
	if !event.Deadline.IsZero() {
		latest.Deadline = new(event.Deadline.UTC().Truncate(time.Second))
	} else if j.notice.Deadline != nil {
		return
	}
	j.notice = latest
	if err := replaceFile(j.NoticeFile(), latest); err != nil {
		j.warn(fmt.Sprintf("job %s has a notice, but no notice file; set TMPDIR to a folder that can be written: %v", j.ID, err))
	}
}

// replaceFile shows a reader all of the notice or none. It does not wait for the
// disk, as the file means nothing after a crash.
func replaceFile(path string, content notice) error {
	noticeDisk.Lock()
	defer noticeDisk.Unlock()
	file, err := os.CreateTemp(filepath.Dir(path), "lastcall-notice-")
	if err != nil {
		return err
	}
	// A worker behind consume --http may be another user.
	if err = errors.Join(json.NewEncoder(file).Encode(content), file.Chmod(0o644), file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		os.Remove(file.Name())
	}
	return err
}

func (j *Job) removeNotice() {
	if j.notice != (notice{}) {
		noticeDisk.Lock()
		defer noticeDisk.Unlock()
		os.Remove(j.NoticeFile())
	}
}
