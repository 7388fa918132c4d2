package logship

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/lastcalld/lastcall/internal/logship/logdir"
	"github.com/lastcalld/lastcall/internal/words"
)

const outOfTime = "time ran out"

// An Outcome says what became of the logs.
type Outcome struct {
	Files      int      `json:"files"`    // paths, whole or in part
	Journals   int      `json:"journals"` // units
	Bytes      int64    `json:"bytes"`    // before compression
	NotShipped []Remark `json:"not_shipped"`
	Refused    []Remark `json:"refused"`
	Notes      []Remark `json:"notes"` // where nothing is known to be missing
}

// A Remark is about a path, or some of its bytes.
type Remark struct {
	Path Path `json:"path"`
	// Pieces is how the names of the pieces begin to which the offsets refer.
	Pieces string `json:"pieces,omitempty"`
	From   *int64 `json:"from,omitempty"`
	To     *int64 `json:"to,omitempty"`
	Reason string `json:"reason"`
}

func (o *Outcome) add(other Outcome) {
	o.Files += other.Files
	o.Journals += other.Journals
	o.Bytes += other.Bytes
	o.NotShipped = append(o.NotShipped, other.NotShipped...)
	o.Refused = append(o.Refused, other.Refused...)
	o.Notes = append(o.Notes, other.Notes...)
}

func (o Outcome) String() string {
	logs := words.Count(o.Files, "file")
	switch {
	case o.Journals > 0 && o.Files > 0:
		logs += " and " + words.Count(o.Journals, "journal")
	case o.Journals > 0:
		logs = words.Count(o.Journals, "journal")
	}
	return fmt.Sprintf("shipped %s of %s", words.Bytes(o.Bytes), logs)
}

// Err names the first log that was not shipped in full, or is nil.
func (o Outcome) Err() error {
	if len(o.NotShipped) == 0 {
		return nil
	}
	first, others := o.NotShipped[0], map[Path]bool{}
	for _, r := range o.NotShipped {
		others[r.Path] = true
	}
	if delete(others, first.Path); len(others) > 0 {
		return fmt.Errorf("%s and %s were not shipped in full: %s", first.Path, words.Count(len(others), "other log"), first.Reason)
	}
	return fmt.Errorf("%s was not shipped in full: %s", first.Path, first.Reason)
}

func (t *tracker) outcome() (o Outcome) {
	slices.SortFunc(t.streams, func(a, b *stream) int {
		return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Order, b.Order))
	})
	var counted Path
	for _, s := range t.streams {
		if s.Path != counted && (len(s.sent) > 0 || !s.shipped.IsZero()) {
			o.Files++
			counted = s.Path
		}
		o.Bytes += s.sent.size() - s.holes.size()
		o.NotShipped = append(o.NotShipped, s.remarks(s.missing(), s.whyMissing())...)
		holes := slices.Clone(s.holes)
		holes.add(span{0, s.Source.Content.From})
		o.Notes = append(o.Notes, s.remarks(holes, "a hole, which holds no data")...)
		if s.Ended == endTruncated {
			o.Notes = append(o.Notes, Remark{
				Path: s.Path, Pieces: s.name(), From: &s.Longest,
				Reason: endTruncated + "; any lines written just before are lost",
			})
		}
	}
	o.NotShipped, o.Notes = append(o.NotShipped, t.unread...), append(o.Notes, t.unsure...)
	for _, name := range slices.Sorted(maps.Keys(t.skipped)) {
		r := Remark{Path: Path(name), Reason: t.skipped[name].Error()}
		if _, refused := errors.AsType[logdir.Refusal](t.skipped[name]); refused {
			o.Refused = append(o.Refused, r)
		} else {
			o.NotShipped = append(o.NotShipped, r)
		}
	}
	for _, pattern := range t.unmatched {
		o.Notes = append(o.Notes, Remark{Path: Path(pattern), Reason: "matches no file"})
	}
	if t.skipped == nil { // no scan was finished
		for _, pattern := range t.opts.Paths {
			o.NotShipped = append(o.NotShipped, Remark{Path: Path(pattern), Reason: outOfTime})
		}
	}
	return o
}

func (s *stream) remarks(parts spans, reason string) (remarks []Remark) {
	for _, part := range parts {
		remarks = append(remarks, Remark{s.Path, s.name(), &part.From, &part.To, reason})
	}
	return remarks
}

func (s *stream) whyMissing() string {
	switch {
	case s.Ended != "":
		return s.Ended
	case len(s.pieces()) == 0:
		return "the file was truncated, and its copy lacks these bytes"
	case s.err != nil:
		return s.err.Error()
	}
	return outOfTime
}
