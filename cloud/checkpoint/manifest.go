package checkpoint

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io/fs"
	"net/url"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"github.com/lastcalld/lastcall/internal/words"
)

// The limits of one checkpoint. Its manifest is kept in memory.
const (
	maxEntries  = 500_000
	maxBytes    = 1 << 40
	maxPath     = 2048
	maxManifest = 1 << 30
)

// The types of entries.
const (
	typeFile   = "file"
	typeFolder = "folder"
	typeLink   = "link"
)

// An entry is a line of the manifest. A folder comes before what it holds.
type entry struct {
	Path     rawText     `json:"path"`
	Type     string      `json:"type"`
	Mode     permissions `json:"mode"`
	Modified int64       `json:"mtime_ns"`
	Size     int64       `json:"size,omitempty"`
	Target   rawText     `json:"target,omitempty"`
	Pieces   []piece     `json:"pieces,omitempty"` // a file's content, in order

	stamp stamp
	// unsure is set if the content may change while the stamp stays the same.
	unsure atomic.Bool
}

// A piece is a range of a data object.
type piece struct {
	Object string `json:"object"`
	Offset int64  `json:"offset"`
	Size   int64  `json:"size"`
	// SHA256 tells whether content is in the bucket already. A restore looks only for
	// damage, which CRC32 finds in a tenth of the time.
	SHA256 string `json:"sha256"`
	CRC32  uint32 `json:"crc32"`
}

// pieceOf returns a piece that has no place yet.
func pieceOf(content []byte) piece {
	sum := sha256.Sum256(content)
	return piece{Size: int64(len(content)), SHA256: hex.EncodeToString(sum[:]), CRC32: crc32.ChecksumIEEE(content)}
}

func (p piece) check(sum uint32) error {
	if sum != p.CRC32 {
		return damaged("%s%s does not match its checksum", dataFolder, p.Object)
	}
	return nil
}

func (p piece) fits(limit int64) bool {
	return isObjectName(p.Object) && p.Size >= 0 && p.Offset >= 0 && p.Size <= limit && p.Offset <= limit-p.Size
}

func isObjectName(name string) bool {
	return name != "" && strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-") == ""
}

// rawText is a path, which may hold any bytes. JSON cannot, so "%" and whatever is not
// UTF-8 are written as %XX.
type rawText string

func (t rawText) MarshalText() (text []byte, _ error) {
	for rest := string(t); rest != ""; {
		char, size := utf8.DecodeRuneInString(rest)
		if char == '%' || char == utf8.RuneError && size == 1 {
			text = fmt.Appendf(text, "%%%02X", rest[0])
		} else {
			text = append(text, rest[:size]...)
		}
		rest = rest[size:]
	}
	return text, nil
}

func (t *rawText) UnmarshalText(text []byte) error {
	raw, err := url.PathUnescape(string(text))
	*t = rawText(raw)
	return err
}

// permissions are written in octal, as chmod takes them.
type permissions fs.FileMode

func (p permissions) MarshalText() ([]byte, error) { return strconv.AppendUint(nil, uint64(p), 8), nil }

func (p *permissions) UnmarshalText(text []byte) error {
	bits, err := strconv.ParseUint(string(text), 8, 9)
	*p = permissions(bits)
	return err
}

// A tally adds entries up, and refuses the first that is past a limit.
type tally struct {
	paths, files int
	bytes        int64
}

func (t *tally) add(e *entry) error {
	switch {
	case t.paths == maxEntries:
		return fmt.Errorf("it has more than %d files, folders and links, which is the limit", maxEntries)
	case e.Size > maxBytes-t.bytes:
		return fmt.Errorf("it is larger than %s, which is the limit", words.Bytes(maxBytes))
	case len(e.Path) > maxPath:
		return fmt.Errorf("the path %.60q… is longer than %d bytes, which is the limit", e.Path, maxPath)
	}
	t.paths, t.bytes = t.paths+1, t.bytes+e.Size
	if e.Type == typeFile {
		t.files++
	}
	return nil
}

func encodeManifest(entries []*entry) ([]byte, error) {
	const usualLine = 256
	manifest := bytes.NewBuffer(make([]byte, 0, usualLine*len(entries)))
	encoder := json.NewEncoder(manifest)
	encoder.SetEscapeHTML(false)
	for _, e := range entries {
		if err := encoder.Encode(e); err != nil {
			return nil, err
		}
	}
	if manifest.Len() > maxManifest {
		return nil, fmt.Errorf("its list of files is larger than %s, which is the limit", words.Bytes(maxManifest))
	}
	return manifest.Bytes(), nil
}

// parseManifest trusts nothing: whoever can write to the bucket must not get to write outside the folder.
func parseManifest(manifest []byte) (entries []*entry, total tally, _ error) {
	types := map[string]string{".": typeFolder}
	for line := range bytes.Lines(manifest) {
		e := new(entry)
		if err := json.Unmarshal(line, e); err != nil {
			return nil, total, damaged("line %d of the manifest: %v", len(entries)+1, err)
		}
		name := string(e.Path)
		switch {
		// As every parent must be a folder of this manifest, no path leads through a link.
		case !filepath.IsLocal(name) || path.Clean(name) != name || types[path.Dir(name)] != typeFolder:
			return nil, total, damaged("the manifest's path %.200q does not lie in the folder", name)
		case types[name] != "":
			return nil, total, damaged("the manifest names %.200q twice", name)
		case !e.addsUp():
			return nil, total, damaged("the manifest's entry for %.200q makes no sense", name)
		}
		if err := total.add(e); err != nil {
			return nil, total, err
		}
		types[name], entries = e.Type, append(entries, e)
	}
	return entries, total, nil
}

// addsUp reports whether the entry's type, size and pieces agree.
func (e *entry) addsUp() bool {
	var size int64
	for _, p := range e.Pieces {
		if p.Size == 0 || !p.fits(pieceSize) {
			return false
		}
		size += p.Size
	}
	return size == e.Size && (e.Type == typeFile || len(e.Pieces) == 0 && (e.Type == typeFolder || e.Type == typeLink))
}
