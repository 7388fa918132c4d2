package words

import (
	"strconv"
	"strings"
)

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
