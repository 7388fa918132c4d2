package logship

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A Path may hold any bytes, which keys and JSON may not. As text it has %XX
// for "%" and for all that is not printable UTF-8.
type Path string

func (p Path) String() string {
	var text strings.Builder
	for rest := string(p); rest != ""; {
		r, size := utf8.DecodeRuneInString(rest)
		if r == '%' || r == utf8.RuneError || !unicode.IsGraphic(r) {
			text.WriteString(url.PathEscape(rest[:size]))
		} else {
			text.WriteRune(r)
		}
		rest = rest[size:]
	}
	return text.String()
}

// MarshalText implements encoding.TextMarshaler.
func (p Path) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Path) UnmarshalText(text []byte) error {
	raw, err := url.PathUnescape(string(text))
	*p = Path(raw)
	return err
}

// maxName is the limit of the file system that the pieces are copied to.
const maxName = 255

// InKey returns the path as text, with each name short enough for a file system.
func (p Path) InKey() string {
	names := strings.Split(p.String(), "/")
	for i, name := range names {
		names[i] = Shorten(name, maxName)
	}
	return strings.Join(names, "/")
}

// Shorten replaces the end of a text that is too long with a hash of the whole.
func Shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	sum := sha256.Sum256([]byte(text))
	end := fmt.Sprintf("~%x", sum[:8])
	return strings.ToValidUTF8(text[:limit-len(end)], "") + end
}
