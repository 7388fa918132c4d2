package words

import (
	"strconv"
	"strings"
)

const plainCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.,:/@%+="

// Quote makes text one word of a shell command, so that a fix is safe to paste.
func Quote(text string) string {
	if text != "" && strings.Trim(text, plainCharacters) == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// YAMLList writes items on one line, as a config file would list them.
func YAMLList(items []string) string {
	written := make([]string, len(items))
	for i, item := range items {
		if written[i] = item; strings.ContainsAny(item, " \t\n,:#[]{}*&!|>'\"%@`?") || item == "-" || item == "" {
			written[i] = strconv.Quote(item)
		}
	}
	return "[" + strings.Join(written, ", ") + "]"
}
