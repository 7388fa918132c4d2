// Package words helps to write sentences for people.
package words

import (
	"fmt"
)

// Count gives a number its noun, as in "1 task" and "2 tasks".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// Bytes writes a size, such as "12.3 MiB".
func Bytes(n int64) string {
	for i, unit := range []string{"GiB", "MiB", "KiB"} {
		if scale := int64(1) << (30 - 10*i); n >= scale {
			return fmt.Sprintf("%.1f %s", float64(n)/float64(scale), unit)
		}
	}
	return Count(int(n), "byte")
}
