package keeper

import (
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/lastcalld/lastcall/internal/proc"
)

const (
	sampleEvery = 500 * time.Millisecond
	// timestampLag is how far a file's time may lie behind the clock.
	timestampLag = 20 * time.Millisecond
)

// A rest tells, after a process has died, that it cannot have been halfway through a
// file in a folder: no file was open for writing a moment ago, and none has changed since.
type rest struct {
	folder string
	next   time.Time
	// When the last two samples found no writer, or zero. The later one alone proves
	// nothing, as it may have been taken just after the death.
	earlier, later time.Time
}

func newRest(folder string) rest {
	now := time.Now()
	return rest{folder: folder, next: now.Add(sampleEvery), earlier: now, later: now}
}

func (r *rest) sample(tree *proc.Tree) {
	r.earlier, r.later = r.later, time.Now()
	r.next = r.later.Add(sampleEvery)
	if slices.ContainsFunc(tree.Members(), func(p proc.Process) bool { return proc.Writing(p.PID, r.folder) != "" }) {
		r.later = time.Time{}
	}
}

func (r *rest) holds() bool {
	atRest := !r.earlier.IsZero() && !r.later.IsZero()
	_ = filepath.WalkDir(r.folder, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			var info fs.FileInfo
			info, err = entry.Info()
			atRest = atRest && err == nil && info.ModTime().Before(r.earlier.Add(-timestampLag))
		}
		if atRest = atRest && err == nil; !atRest {
			return fs.SkipAll
		}
		return nil
	})
	return atRest
}
