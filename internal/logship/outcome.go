package logship

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lastcalld/lastcall/internal/logship/logdir"
	"github.com/lastcalld/lastcall/internal/words"
)

// Why something is missing that nothing is wrong with.
const (
	outOfTime = "time ran out"
	notYet    = "not sent yet"
)

// maxList is how many bytes of JSON each list of remarks may take.
const maxList = 128 << 10

// An Outcome says what became of the logs. Its JSON is a public format.
type Outcome struct {
	Files      int      `json:"files"`    // paths, whole or in part
	Journals   int      `json:"journals"` // units
	Bytes      int64    `json:"bytes"`    // before compression
	NotShipped []Remark `json:"not_shipped"`
	Refused    []Remark `json:"refused"`
	Notes      []Remark `json:"notes"` // where nothing is known to be missing
	// Lengths says how far the files reach that may have several pieces or rotations, so that a
	// reader can tell if the last piece is gone.
	Lengths []Remark `json:"lengths,omitempty"`
	// BytesNotShipped is of files, whether they are listed or not.
	BytesNotShipped int64    `json:"bytes_not_shipped"`
	Unlisted        Unlisted `json:"unlisted,omitzero"`
}

// Unlisted counts the remarks that an Outcome's lists had no room for.
type Unlisted struct {
	NotShipped int `json:"not_shipped"`
	Refused    int `json:"refused"`
	Notes      int `json:"notes"`
}

// A Remark is about a path, or some of its bytes.
type Remark struct {
	Path Path `json:"path"`
	// Pieces is how the names of the pieces begin to which the offsets refer.
	Pieces string `json:"pieces,omitempty"`
	From   *int64 `json:"from,omitempty"`
	To     *int64 `json:"to,omitempty"`
	Reason string `json:"reason,omitempty"`
}

func (o *Outcome) shorten() {
	cut := func(list *[]Remark, unlisted *int) {
		listed, size := []Remark{}, 0
		for _, r := range *list {
			text, _ := json.Marshal(r)
			if size += len(text); size > maxList {
				break
			}
			listed = append(listed, r)
		}
		*list, *unlisted = listed, *unlisted+len(*list)-len(listed)
	}
	cut(&o.NotShipped, &o.Unlisted.NotShipped)
	cut(&o.Refused, &o.Unlisted.Refused)
	cut(&o.Notes, &o.Unlisted.Notes)
	cut(&o.Lengths, new(int))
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
	if delete(others, first.Path); len(others)+o.Unlisted.NotShipped > 0 {
		return fmt.Errorf("%s and %s were not shipped in full: %s", first.Path, words.Count(len(others)+o.Unlisted.NotShipped, "other log"), first.Reason)
	}
	return fmt.Errorf("%s was not shipped in full: %s", first.Path, first.Reason)
}

func (t *tracker) outcome(pending string) Outcome {
	o := Outcome{Files: t.shelf.files, Bytes: t.shelf.bytes}
	var counted, previous Path
	for _, s := range slices.SortedFunc(slices.Values(t.streams), func(a, b *stream) int {
		return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Order, b.Order))
	}) {
		if s.Path != counted && s.shipped {
			o.Files++
			counted = s.Path
		}
		missing := s.missing()
		if t.owedKnown {
			missing.cutAt(s.owed) // later lines are for a later flush
		}
		o.Bytes, o.BytesNotShipped = o.Bytes+s.sent.size()-s.holes.size(), o.BytesNotShipped+missing.size()
		o.NotShipped = append(o.NotShipped, s.remarks(missing, s.whyMissing(pending))...)
		if last := len(s.sent) - 1; last >= 0 && (s.Longest >= minPiece || t.latest[s.Path] != s || s.Path == previous) {
			o.Lengths = append(o.Lengths, Remark{Path: s.Path, Pieces: s.name(), To: new(s.sent[last].To)})
		}
		previous = s.Path
		holes := slices.Clone(s.holes)
		holes.add(span{0, s.Source.Content.From})
		o.Notes = append(o.Notes, s.remarks(holes, "a hole, which holds no data")...)
		if s.Ended == endTruncated {
			o.Notes = append(o.Notes, Remark{
				Path: s.Path, Pieces: s.name(), From: new(s.Longest),
				Reason: endTruncated + "; any lines written just before are lost",
			})
		}
	}
	o.NotShipped, o.Notes = append(o.NotShipped, t.unread...), append(o.Notes, t.unsure...)
	t.addListing(&o, pending)
	o.Unlisted.NotShipped, o.BytesNotShipped = o.Unlisted.NotShipped+t.backlog.dropped, o.BytesNotShipped+t.backlog.droppedBytes
	for _, file := range t.backlog.files {
		if !t.waits(file) {
			continue
		}
		if o.BytesNotShipped += file.Size; len(o.NotShipped) < maxStreams {
			o.NotShipped = append(o.NotShipped, Remark{Path: Path(file.Path), Reason: pending})
		} else {
			o.Unlisted.NotShipped++
		}
	}
	return o
}

// addListing adds what the last scan passed over.
func (t *tracker) addListing(o *Outcome, pending string) {
	if t.listing == nil {
		for _, pattern := range t.opts.Paths {
			o.NotShipped = append(o.NotShipped, Remark{Path: Path(pattern), Reason: pending})
		}
		return
	}
	o.Unlisted = Unlisted{NotShipped: t.listing.MoreUnread, Refused: t.listing.MoreRefused}
	for _, name := range slices.Sorted(maps.Keys(t.listing.Skipped)) {
		if err := t.listing.Skipped[name]; logdir.Refused(err) {
			o.Refused = append(o.Refused, Remark{Path: Path(name), Reason: err.Error()})
		} else {
			o.NotShipped = append(o.NotShipped, Remark{Path: Path(name), Reason: err.Error()})
		}
	}
	for _, pattern := range t.opts.Paths {
		refusal := t.listing.Blocked[pattern]
		if refusal != nil && !slices.ContainsFunc(t.streams, func(s *stream) bool { return logdir.Matches(pattern, string(s.Path)) }) {
			o.NotShipped = append(o.NotShipped, Remark{Path: Path(pattern), Reason: "all that it matches was refused: " + refusal.Error()})
		}
	}
	for _, pattern := range t.listing.Unmatched {
		o.Notes = append(o.Notes, Remark{Path: Path(pattern), Reason: "matches no file"})
	}
}

// addJournals puts the journals' remarks first, where a crowd of files cannot push them out.
func (s *Shipper) addJournals(o *Outcome, pending string) {
	flush := s.newest.Load()
	for halves := range slices.Chunk(s.feeds, 2) {
		size, whole := int64(0), true
		for _, half := range halves {
			f := half.seen.Load()
			if size += f.Bytes + int64(f.tail); !f.Done && (flush == nil || f.flushed != flush) {
				o.NotShipped, whole = slices.Insert(o.NotShipped, 0, f.remark(s.divide(), pending)), false
			}
		}
		if o.Bytes += size; size > 0 {
			o.Journals++
		} else if whole {
			o.Notes = append(o.Notes, Remark{Path: halves[0].seen.Load().path(), Reason: "has no entries"})
		}
	}
}

func (f *feed) remark(edge time.Time, why string) Remark {
	side := "after"
	if f.Backlog {
		side = "before"
	}
	if f.Cursor != "" {
		edge = f.Reached
	}
	if f.err != nil {
		why = f.err.Error()
	}
	return Remark{Path: f.path(), Reason: fmt.Sprintf("entries %s %s may be missing: %s", side, edge.UTC().Format(entryTime), why)}
}

func (s *stream) remarks(parts spans, reason string) (remarks []Remark) {
	for _, part := range parts {
		remarks = append(remarks, Remark{s.Path, s.name(), &part.From, &part.To, reason})
	}
	return remarks
}

func (s *stream) whyMissing(pending string) string {
	switch {
	case s.Ended != "":
		return s.Ended
	case s.Longest > s.Source.extent().To:
		return "the file was truncated, and its copy lacks bytes that were seen"
	case s.err != nil:
		return s.err.Error()
	}
	return pending
}
