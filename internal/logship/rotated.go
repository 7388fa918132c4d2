package logship

import (
	"cmp"
	"io"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/lastcalld/lastcall/internal/logship/logdir"
)

// rotationMark is what rotation adds to a name: a number, a date or a time.
var rotationMark = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^[._-](\d[\d._:TZ-]*|old)$`)
})

// isRotationOf reports whether a name is like app.log.1 or app-20270102.log.gz
// for app.log. It is strict, as no content ties such a file to the log.
func isRotationOf(log, name string) bool {
	ext := path.Ext(log)
	mark, ok := strings.CutPrefix(name, strings.TrimSuffix(log, ext))
	return ok && rotationMark().MatchString(strings.Replace(strings.TrimSuffix(mark, ".gz"), ext, "", 1))
}

// rescueRotated follows the files that were written and rotated out of the paths
// between two scans. That can have happened where a path is new, has lost its
// file, or was empty and has begun. It ends and returns the begun streams that
// must start again, to sort after what was rescued.
func (t *tracker) rescueRotated(sc *scan, begun []*stream) (overtaken []*stream) {
	owners := map[Path]uint32{}
	for _, file := range sc.backlog.files {
		if file.Changed >= t.since {
			owners[Path(file.Path)] = file.Owner
		}
	}
	for name, s := range t.latest {
		if !sc.Has(s.Source.ID) {
			owners[name] = s.Owner
		}
	}
	begun = slices.DeleteFunc(begun, func(s *stream) bool { return t.latest[s.Path] != s || sc.found[s.Source.ID] == nil })
	for _, s := range begun {
		owners[s.Path] = s.Owner
	}
	t.rescueBeside(owners, func(id logdir.ID) bool { return t.followed[id] != nil || sc.Has(id) })
	for _, s := range begun {
		if t.latest[s.Path] != s {
			s.Source.Content, s.Longest, s.holes, s.sent = span{}, 0, nil, nil
			t.dropKept(s)
			t.end(s, endOvertaken)
			overtaken = append(overtaken, s)
		}
	}
	return overtaken
}

// rescueBeside rescues the unknown files that have a log's owner and a rotation of its name.
func (t *tracker) rescueBeside(owners map[Path]uint32, known func(logdir.ID) bool) {
	room := &io.LimitedReader{N: maxUnpacked}
	unknown := map[string][]*logdir.File{} // by folder
	for log, owner := range owners {
		folder, name := path.Dir(string(log)), path.Base(string(log))
		if _, listed := unknown[folder]; !listed {
			unknown[folder] = t.unknownFiles(folder, known)
		}
		for _, found := range unknown[folder] {
			if found.Owner == owner && !t.judged[found.ID] && isRotationOf(name, path.Base(found.Path)) {
				t.judged[found.ID] = true
				if err := t.rescue(log, *found, room); err != nil {
					t.unread = append(t.unread, Remark{Path: Path(found.Path), Reason: err.Error()})
				}
			}
		}
	}
}

// unknownFiles returns a folder's files that were written while shipping ran, and
// that are not known, oldest first.
func (t *tracker) unknownFiles(folder string, known func(logdir.ID) bool) []*logdir.File {
	files, _ := t.filesIn(folder)
	recent := slices.DeleteFunc(slices.Collect(maps.Values(files)), func(file *logdir.File) bool {
		return file.Modified < t.since || file.Size == 0 || known(file.ID)
	})
	slices.SortFunc(recent, func(a, b *logdir.File) int {
		return cmp.Or(cmp.Compare(a.Modified, b.Modified), cmp.Compare(a.ID.Born, b.ID.Born), cmp.Compare(b.Path, a.Path))
	})
	return recent
}

// rescue makes a rotated file the log's next stream, unless it repeats another.
func (t *tracker) rescue(log Path, found logdir.File, room *io.LimitedReader) error {
	file, err := found.Open()
	if err != nil {
		return err
	}
	if path.Ext(found.Path) == ".gz" {
		if file, err = t.unpack(file, room); err != nil {
			t.unsure = append(t.unsure, Remark{Path: Path(found.Path), Reason: "a rotated log that could not be unpacked: " + err.Error()})
			return nil // most often it is unfinished, and its lines are still in a plain file
		}
	}
	now, err := logdir.Stat(file)
	s := t.successor(log, found, true)
	s.Source = source{At: Path(file.Name()), ID: now.ID, held: file}
	if err == nil {
		err = s.extend(file, now, t.flushing)
	}
	if err != nil || slices.ContainsFunc(t.streams, func(other *stream) bool { return other.Path == log && other.covers(s.Source, file) }) {
		s.release()
		return err
	}
	t.add(s)
	t.record(s)
	return nil
}

// covers reports whether a file is a copy of the stream, or of its start.
func (s *stream) covers(copied source, file *os.File) bool {
	if copied.Content.To == s.Source.Content.To {
		return s.Source.verify(file) == nil
	}
	return s.Ended == "" && copied.Content.To < s.Source.Content.To && s.Source.use(copied.verify) == nil
}
