package logship

import (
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
