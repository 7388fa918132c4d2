package logship

// replay takes up the progress of earlier runs.
func (t *tracker) replay() {
	type identity struct {
		path  Path
		order int64
	}
	known, tidyAt := map[identity]*stream{}, 2*maxStreams
	t.ledger = openLedger(t.opts.Dir, "files", t.opts.Log, func(record fileRecord) {
		if record.Shelf != nil {
			t.shelf.load(record.Shelf)
			return
		}
		id := identity{record.Path, record.Order}
		s := known[id]
		if s == nil {
			if s = t.shelf.take(record.Path, record.Source.ID, record.Owner); s != nil {
				known[identity{s.Path, s.Order}] = s
				t.add(s)
			}
		}
		if s = known[id]; s == nil {
			s = &stream{streamState: record.streamState}
			known[id] = s
			t.add(s)
		}
		t.unfollow(s)
		if s.apply(record); s.Ended == "" {
			t.followed[s.Source.ID] = s
		}
		if len(t.streams) >= tidyAt {
			t.tidy(func(s *stream) { delete(known, identity{s.Path, s.Order}) })
			tidyAt = len(t.streams) + maxStreams
		}
	})
}

func (s *stream) apply(record fileRecord) {
	if old, now := s.Source, record.Source; old.PaddedTo > 0 && (now.PaddedTo != old.PaddedTo || now.Content != old.Content) {
		s.dropPadding()
	}
	if s.streamState = record.streamState; s.Ended != "" {
		s.owed = s.Longest
	}
	if record.Begun.size() > 0 {
		s.sealBefore(record.Begun.From)
		s.pin(record.Begun)
	}
	if record.Sent.size() > 0 || record.Sealed {
		s.confirm(record.Sent, record.Sealed)
	}
}

// summarize writes the fewest records from which replay gets the same progress. With very many
// files, reading their whole story again would take longer than a Spot notice leaves.
func (t *tracker) summarize(write func(fileRecord)) {
	for _, s := range t.streams {
		write(fileRecord{streamState: s.streamState, Sealed: s.shipped})
		for _, part := range s.sent {
			write(fileRecord{streamState: s.streamState, Sent: part})
		}
		for _, part := range s.sealed {
			write(fileRecord{streamState: s.streamState, Sent: part, Sealed: true})
		}
		for from, to := range s.pinned { // last, as a piece that was sent is no longer pinned
			write(fileRecord{streamState: s.streamState, Begun: span{from, to}})
		}
	}
	t.shelf.save(write)
}
