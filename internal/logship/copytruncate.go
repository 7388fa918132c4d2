package logship

import (
	"cmp"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/lastcalld/lastcall/internal/logship/logdir"
)

// maxUnpacked bounds what one truncation unpacks. A larger copy takes so long to
// compress that a scan finds it first.
const maxUnpacked = 256 << 20

// turnToCopy lets the stream of a truncated file go on in the copy that
// logrotate's copytruncate made, which alone has the last lines.
func (t *tracker) turnToCopy(s *stream) {
	room := &io.LimitedReader{N: maxUnpacked}
	for _, candidate := range t.possibleCopies(s) {
		file, err := candidate.Open()
		if err == nil && path.Ext(candidate.Path) == ".gz" {
			file, err = t.unpack(file, room)
		}
		if err != nil {
			continue
		}
		if t.adopt(s, file) {
			t.judged[candidate.ID] = true
			t.record(s)
			return
		}
		file.Close()
	}
	t.end(s, endTruncated)
}

// possibleCopies returns the recent files beside a log, newest first. They need
// not match the configured paths, so they must have the log's owner and the start
// of its name.
func (t *tracker) possibleCopies(s *stream) (copies []*logdir.File) {
	name := path.Base(string(s.Source.At))
	stem := strings.TrimSuffix(name, path.Ext(name))
	files, _ := t.beside(s)
	for id, file := range files {
		if id != s.Source.ID && file.Owner == s.Owner && strings.HasPrefix(path.Base(file.Path), stem) &&
			file.Modified > s.Modified-int64(time.Minute) {
			copies = append(copies, file)
		}
	}
	slices.SortFunc(copies, func(a, b *logdir.File) int { return cmp.Compare(b.Modified, a.Modified) })
	return copies
}

// unpack closes a gzip file, and returns its content in a file without a name.
func (t *tracker) unpack(packed *os.File, room *io.LimitedReader) (_ *os.File, err error) {
	defer packed.Close()
	if room.R, err = gzip.NewReader(packed); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(t.opts.Dir, "copy")
	if err != nil {
		return nil, err
	}
	os.Remove(file.Name())
	if _, err = io.Copy(file, room); err != nil || room.N == 0 {
		file.Close()
		return nil, cmp.Or(err, io.ErrShortBuffer)
	}
	return file, nil
}

// adopt makes a file the stream's source if it is a copy. One that was made
// before the last lines were written has only the start in common.
func (t *tracker) adopt(s *stream, file *os.File) bool {
	old := s.Source
	now, err := logdir.Stat(file)
	common := span{old.Content.From, min(old.Content.To, now.Size)}
	if err != nil || common.size() <= 0 {
		return false
	}
	head, tail, err := marks(file, common)
	if err != nil || head != old.Head || common == old.Content && tail != old.Tail {
		return false
	}
	if missing := s.missing(); common != old.Content && len(missing) == 1 && old.keeps(missing[0]) {
		file.Close() // memory has more of the log than this copy
		t.end(s, endTruncated)
		return true
	}
	s.release()
	t.dropKept(s)
	t.unfollow(s)
	t.followed[now.ID] = s
	if old.PaddedTo > 0 {
		s.dropPadding()
	}
	s.Source = source{At: Path(file.Name()), ID: now.ID, Content: common, Head: head, Tail: tail, held: file}
	s.err = s.extend(file, now, t.flushing)
	return true
}
