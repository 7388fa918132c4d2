package archive

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

var rotatedNames = sync.OnceValue(func() [2]*regexp.Regexp {
	const date = `\d{4}-?\d\d-?\d\d[\d._:TZ-]*?`
	return [2]*regexp.Regexp{
		regexp.MustCompile(`^(.*[^/])[._-](` + date + `)(\.[a-z]+?)??(?:\.gz)?$`), // app.log-20270102, app-2027-01-02.log
		regexp.MustCompile(`^(.*[^/])\.(\d{1,4}|old)()(?:\.gz)?$`),                // app.log.1
	}
})

// rotationOf returns the log that a name would be a rotation of, and its place among the others.
// A name such as worker-1.log is taken for a log of its own.
func rotationOf(name string) (log string, rank int64) {
	if match := rotatedNames()[0].FindStringSubmatch(name); match != nil {
		digits := strings.Map(func(r rune) rune {
			if r < '0' || r > '9' {
				return -1
			}
			return r
		}, match[2])
		rank, _ = strconv.ParseInt((digits + "0000000000")[:18], 10, 64)
		return match[1] + strings.TrimSuffix(match[3], ".gz"), rank
	}
	if match := rotatedNames()[1].FindStringSubmatch(name); match != nil {
		number, _ := strconv.ParseInt(match[2], 10, 64)
		return match[1], -number
	}
	return "", 0
}

// olderFirst orders versions by drain, and within one has rotated files come before the log itself.
func olderFirst(a, b *version) int {
	place := func(v *version) int64 {
		if v.rotated {
			return v.rank
		}
		return 1 << 62
	}
	return cmp.Or(cmp.Compare(a.drain.number, b.drain.number), cmp.Compare(place(a), place(b)), cmp.Compare(a.name, b.name), cmp.Compare(a.stream, b.stream))
}

// packedRotationOf is rotationOf for a file that is compressed in a format other than gzip.
func packedRotationOf(name string) (log string) {
	for _, format := range []string{".bz2", ".xz", ".zst", ".lz4", ".zip"} {
		if plain, found := strings.CutSuffix(name, format); found {
			log, _ = rotationOf(plain)
		}
	}
	return log
}
