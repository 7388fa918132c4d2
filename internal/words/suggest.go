package words

import (
	"fmt"
	"strings"

	"github.com/hbollon/go-edlib"
)

// Suggest returns the end of an error about an unknown word: the choice that it is
// a slip for, or else all the choices.
func Suggest(word string, choices []string) string {
	switch meant, last := Nearest(word, choices), len(choices)-1; {
	case meant != "":
		return fmt.Sprintf("; did you mean %q?", meant)
	case last > 0:
		return "; use " + strings.Join(choices[:last], ", ") + " or " + choices[last]
	case last == 0:
		return "; use " + choices[0]
	}
	return ""
}

// Nearest returns the choice within two slips of word, or one for a short word.
func Nearest(word string, choices []string) (meant string) {
	best := 1 + min(2, len(word)/3)
	for _, choice := range choices {
		if max(len(word)-len(choice), len(choice)-len(word)) >= best {
			continue
		}
		if d := edlib.OSADamerauLevenshteinDistance(word, choice); d < best {
			meant, best = choice, d
		}
	}
	return meant
}
