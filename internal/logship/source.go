package logship

import (
	"bytes"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"sort"

	"golang.org/x/sys/unix"

	"github.com/lastcalld/lastcall/internal/logship/logdir"
)

// markSize takes in enough lines to tell one log from the next.
const markSize = 1 << 10

var errTruncated = errors.New("the file was truncated or rewritten")

// A source says where a stream's bytes are, and how to know them again.
type source struct {
	At      Path // where the file was last seen
	ID      logdir.ID
	Content span
	// Head and Tail are checksums of the two ends of Content. The size alone
	// would miss a file that was truncated and has grown back.
	Head, Tail uint32
	// PaddedTo, if set, is where the zeros end that followed Content at a flush. They
	// are shipped, but may be room for lines to come, which then replace them.
	PaddedTo int64 `json:",omitempty"`

	// kept is a copy of the unsent bytes from keptAt on. It outlasts a truncation.
	kept   []byte
	keptAt int64
	held   *os.File // if not nil, reaches the file even after it is moved or deleted
}

// extent is the content with its padding.
func (s source) extent() span { return span{s.Content.From, max(s.Content.To, s.PaddedTo)} }

func (s source) keptSpan() span { return span{s.keptAt, s.keptAt + int64(len(s.kept))} }

func (s source) keeps(part span) bool { return s.kept != nil && spans{s.keptSpan()}.has(part) }

// use calls do with the open file.
func (s source) use(do func(*os.File) error) error {
	if s.held != nil {
		return do(s.held)
	}
	file, err := logdir.Open(string(s.At), s.ID)
	if err != nil {
		return err
	}
	defer file.Close()
	return do(file)
}

// copyTo writes a part of the content to w. It checks the file afterwards, so
// nothing written after a truncation passes for what was there before.
func (s source) copyTo(w io.Writer, part span, scratch []byte) error {
	if s.keeps(part) {
		_, err := w.Write(s.kept[part.From-s.keptAt : part.To-s.keptAt])
		return err
	}
	return s.use(func(file *os.File) error {
		n, err := io.CopyBuffer(w, io.NewSectionReader(file, part.From, part.size()), scratch)
		switch {
		case err != nil:
			return err
		case n < part.size():
			return errTruncated
		}
		return s.verify(file)
	})
}

// verify returns errTruncated unless file holds the content.
func (s source) verify(file *os.File) error {
	head, tail, err := marks(file, s.Content)
	if err == nil && (head != s.Head || tail != s.Tail) {
		return errTruncated
	}
	return err
}

func marks(file *os.File, content span) (head, tail uint32, err error) {
	var buffer [markSize]byte
	end := buffer[:min(content.size(), markSize)]
	if _, err = file.ReadAt(end, content.From); err == nil {
		head = crc32.ChecksumIEEE(end)
		_, err = file.ReadAt(end, content.To-int64(len(end)))
	}
	if errors.Is(err, io.EOF) {
		err = errTruncated
	}
	return head, crc32.ChecksumIEEE(end), err
}

// firstWritten returns the offset of the first byte that was written, or size.
// A program that does not append goes on at its old offset after a truncation,
// and leaves a hole and then zeros before its lines.
func firstWritten(file *os.File, size int64, truncated bool) int64 {
	offset, err := file.Seek(0, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return size
	}
	if offset == 0 && !truncated {
		return 0
	}
	block := make([]byte, 64<<10)
	n, _ := file.ReadAt(block, offset)
	return min(offset+int64(n-len(bytes.TrimLeft(block[:n], "\x00"))), size)
}

// minPadding is more zeros than end a gzip file by chance.
const minPadding = 8

// lastWritten returns where the zeros begin that pad a file which was given its
// size beforehand, or within.To. It bisects, so among several runs of zeros it may
// pick an earlier one, which only leaves more for the flush.
func lastWritten(file *os.File, within span) int64 {
	var block [markSize]byte
	filled := func(offset int64) int64 {
		n, _ := file.ReadAt(block[:min(markSize, within.To-offset)], offset)
		return int64(len(bytes.TrimRight(block[:n], "\x00")))
	}
	if within.size() == 0 || filled(max(within.From, within.To-minPadding)) > 0 {
		return within.To
	}
	start := func(i int) int64 { return within.From + int64(i)*markSize }
	empty := sort.Search(int((within.size()+markSize-1)/markSize), func(i int) bool { return filled(start(i)) == 0 })
	last := start(max(empty-1, 0))
	return last + filled(last)
}

// blankAt reports whether no line has been written at offset.
func blankAt(file *os.File, offset int64) bool {
	var block [markSize]byte
	n, _ := file.ReadAt(block[:], offset)
	return len(bytes.TrimLeft(block[:n], "\x00")) == 0
}

// firstLineSum is the same for a log at any later size, once it has a line.
func firstLineSum(file *os.File, offset int64) uint32 {
	var buffer [markSize]byte
	n, _ := file.ReadAt(buffer[:], offset)
	line, _, whole := bytes.Cut(buffer[:n], []byte{'\n'})
	if !whole && n < markSize {
		return 0
	}
	return crc32.ChecksumIEEE(line)
}

// findHoles returns the stretches of whole pieces that were never written.
func findHoles(file *os.File, within span) (holes spans) {
	for offset := within.From; within.To-offset >= pieceSize; {
		from, err := file.Seek(offset, unix.SEEK_HOLE)
		if err != nil || from >= within.To {
			break
		}
		to, err := file.Seek(from, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			to = within.To
		} else if err != nil {
			break
		}
		holes.add(span{pieceStart(from + pieceSize - 1), pieceStart(min(to, within.To))})
		offset = pieceStart(to) + pieceSize
	}
	return holes
}
