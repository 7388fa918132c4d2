package archive

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lastcalld/lastcall/internal/logship"
)

// headSize is how much of two files' starts must be equal for one to be the other.
const headSize = 64 << 10

// A generation is what a log held between two rotations. Each drain that saw it stored
// a version: under the log's name, or later as a renamed, copied or compressed file.
type generation []*version

// generations sorts a log's versions into generations, oldest first.
func (c *Catalog) generations(ctx context.Context, log *Log) (all []generation, err error) {
	heads := map[*version][]byte{}
	head := func(v *version) []byte {
		if _, known := heads[v]; !known && err == nil {
			heads[v], err = c.head(ctx, v)
		}
		return heads[v]
	}
	same := func(earlier, v *version) bool {
		_, earlierTag := logship.ParseStream(earlier.stream)
		_, tag := logship.ParseStream(v.stream)
		tagged := !earlier.zipped && !v.zipped && earlierTag != 0 && tag != 0
		if tagged && earlierTag != tag {
			return false
		}
		a, b := head(earlier), head(v)
		if len(a) == 0 || len(b) == 0 {
			return tagged // a start is missing, so the first line's checksum has to do
		}
		return bytes.HasPrefix(a, b) || bytes.HasPrefix(b, a)
	}
	place := func(v *version) {
		for i, g := range slices.Backward(all) {
			// The newest version has the most to compare with.
			if slices.ContainsFunc(g, v.mayRepeat) && !slices.ContainsFunc(g, v.isSiblingOf) && same(g[len(g)-1], v) {
				all[i] = append(g, v)
				return
			}
		}
		all = append(all, generation{v})
	}
	// Copies made during a drain are placed last, as they repeat what it shipped under the log's name.
	for _, v := range log.versions {
		if !v.madeInItsDrain() {
			place(v)
		}
	}
	for _, v := range log.versions {
		if v.madeInItsDrain() {
			place(v)
		}
	}
	slices.SortStableFunc(all, func(a, b generation) int { return olderFirst(a[0], b[0]) })
	return all, err
}

func (v *version) born() int64 {
	born, _ := logship.ParseStream(v.stream)
	return born
}

func (v *version) madeInItsDrain() bool {
	return v.rotated && time.Unix(0, v.born()).After(v.drain.started())
}

// isSiblingOf reports whether one drain saw two versions as different files of one path.
func (v *version) isSiblingOf(other *version) bool {
	return v.drain == other.drain && v.name == other.name
}

// mayRepeat reports whether a version can be the same file as another, or a copy of it.
// Content alone would not do, as a log may say the same thing every day.
func (v *version) mayRepeat(other *version) bool {
	// Each truncation in a drain adds a nanosecond to the file's birth time.
	if time.Duration(v.born()-other.born()).Abs() < 100*time.Microsecond {
		return v.drain != other.drain
	}
	return v.rotated && v.born() > other.born() && (v.drain != other.drain || v.madeInItsDrain() || v.zipped && v.name == other.name+".gz")
}

var errEnough = errors.New("the head is complete")

type headBuffer []byte

func (h *headBuffer) Write(data []byte) (int, error) {
	if *h = append(*h, data[:min(len(data), headSize-len(*h))]...); len(*h) == headSize {
		return 0, errEnough
	}
	return len(data), nil
}

// head returns a version's first bytes, or none if its first piece is missing or damaged.
func (c *Catalog) head(ctx context.Context, v *version) ([]byte, error) {
	if len(v.pieces) == 0 || v.pieces[0].position != 0 {
		return nil, nil
	}
	var head headBuffer
	first := c.unpack(ctx, v.pieces[0], logship.MaxPiece)
	defer first.release()
	switch {
	case first.err != nil && !isFault(first.err):
		return nil, first.err
	case first.err != nil:
	case v.zipped:
		_ = gunzip(&head, first.text)
	default:
		_, _ = head.Write(first.text.Bytes())
	}
	return bytes.TrimRight(head, "\x00"), nil
}

// plainPieces returns the pieces of the versions that are not compressed, by offset. Of those
// that hold the same bytes, one stands for its twins.
func (g generation) plainPieces() (pieces []*piece) {
	type shape struct{ from, to, stored int64 }
	seen := map[shape]*piece{}
	for _, v := range g {
		if v.zipped {
			continue
		}
		for i, p := range v.pieces {
			// A version's last piece may be shorter than another of the same size.
			if i+1 < len(v.pieces) {
				s := shape{p.position, v.pieces[i+1].position, p.stored}
				if twin := seen[s]; twin != nil {
					twin.twins = append(twin.twins, p)
					continue
				}
				seen[s] = p
			}
			pieces = append(pieces, p)
		}
	}
	slices.SortStableFunc(pieces, func(a, b *piece) int { return cmp.Compare(a.position, b.position) })
	return pieces
}
