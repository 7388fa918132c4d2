package timeline

import (
	"fmt"
	"os"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// A Palette colours text. The zero value leaves it plain.
type Palette struct{ Color bool }

// PaletteFor colours on a terminal only, and honours NO_COLOR.
func PaletteFor(out *os.File) Palette {
	return Palette{term.IsTerminal(int(out.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
}

// An Ink is a colour or a weight.
type Ink string

// The inks.
const (
	Bold   Ink = "1"
	Dim    Ink = "2"
	Red    Ink = "31"
	Green  Ink = "32"
	Yellow Ink = "33"
	Cyan   Ink = "36"
)

// Paint returns text in ink.
func (p Palette) Paint(ink Ink, text string) string {
	if !p.Color || text == "" {
		return text
	}
	return "\x1b[" + string(ink) + "m" + text + "\x1b[0m"
}

// Short writes a duration in at most two units, as in 40ms, 3.2s, 1m57s and 3h5m.
func Short(d time.Duration) string {
	switch d = max(d, 0).Round(time.Millisecond); {
	case d < time.Second:
		return d.String()
	case d < 10*time.Second:
		return d.Round(100 * time.Millisecond).String()
	case d.Round(time.Second) < time.Hour:
		return strings.Replace(d.Round(time.Second).String(), "m0s", "m", 1)
	default:
		return strings.Replace(strings.TrimSuffix(d.Round(time.Minute).String(), "0s"), "h0m", "h", 1)
	}
}

// Printable blanks out the control characters in users' text, which a terminal would obey.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

func width(text string) int { return utf8.RuneCountInString(text) }

// fit pads or shortens text to exactly this many columns.
func fit(text string, columns int) string {
	if runes := []rune(text); len(runes) > columns {
		return string(runes[:columns-1]) + "…"
	}
	return fmt.Sprintf("%-*s", columns, text)
}

// Wrap breaks text between words. A longer word, such as a URL, stays whole so
// that it can be copied.
func Wrap(text string, columns int) (lines []string) {
	for word := range strings.FieldsSeq(Printable(text)) {
		if last := len(lines) - 1; last >= 0 && width(lines[last])+1+width(word) <= columns {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}
