package logship

import "slices"

// A span is the bytes of a file from From up to, but without, To.
type span struct{ From, To int64 }

func (s span) size() int64 { return s.To - s.From }

// spans is a set of bytes, as sorted spans that do not touch.
type spans []span

func (set *spans) add(s span) {
	if s.size() <= 0 {
		return
	}
	first := set.reaching(s.From)
	last := first
	for ; last < len(*set) && (*set)[last].From <= s.To; last++ {
		s = span{min(s.From, (*set)[last].From), max(s.To, (*set)[last].To)}
	}
	*set = slices.Replace(*set, first, last, s)
}

// gaps returns the parts of within that are not in the set.
func (set spans) gaps(within span) (gaps spans) {
	for _, s := range set[set.reaching(within.From):] {
		if s.From >= within.To {
			break
		}
		gaps.add(span{within.From, s.From})
		within.From = s.To
	}
	gaps.add(within)
	return gaps
}

// has reports whether all of s is in the set.
func (set spans) has(s span) bool { return len(set.gaps(s)) == 0 }

// cutAt drops the bytes from offset on.
func (set *spans) cutAt(offset int64) {
	*set = slices.DeleteFunc(*set, func(s span) bool { return s.From >= offset })
	if last := len(*set) - 1; last >= 0 {
		(*set)[last].To = min((*set)[last].To, offset)
	}
}

// reaching returns the index of the first span that ends at or after offset.
func (set spans) reaching(offset int64) int {
	i, _ := slices.BinarySearchFunc(set, offset, func(s span, offset int64) int { return int(s.To - offset) })
	return i
}

func (set spans) size() (total int64) {
	for _, s := range set {
		total += s.size()
	}
	return total
}
