package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// pieceSize is the most that a data object holds. Each is one plain PUT, so there is
	// no multipart upload to leave unfinished, and a change to a large file costs one piece.
	pieceSize = 8 << 20
	// Files smaller than smallFile share objects of up to packSize, since S3 is slow by the request.
	smallFile = 256 << 10
	packSize  = 4 << 20
	// tidyLimit is how long a confirmed save waits for superseded data to be deleted. The next save deletes the rest.
	tidyLimit = 10 * time.Second
)

// A stock is the content that this holder can use again without sending it: that of the
// latest checkpoint, and what it has sent since. None of it has been marked for deletion.
type stock struct {
	mu     sync.Mutex
	byHash map[string]piece
	byPath map[rawText]*entry // as of the latest checkpoint
	named  int                // objects so far
}

func (s *stock) reset(entries []*entry) {
	s.byHash, s.byPath = make(map[string]piece, len(entries)), make(map[rawText]*entry, len(entries))
	for _, e := range entries {
		s.byPath[e.Path] = e
		for _, p := range e.Pieces {
			s.byHash[p.SHA256] = p
		}
	}
}

func (s *stock) find(sum string) (piece, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p, found := s.byHash[sum]
	return p, found
}

// A save is one attempt to store the folder.
type save struct {
	*Folder
	to    remote
	root  *os.Root
	meter *meter
	sent  int64 // guarded by stock.mu
}

// save stores the folder, and returns once a restore would give it. The caller holds f.busy.
func (f *Folder) save(ctx context.Context, to remote) (sent int64, err error) {
	if f.broken != nil {
		return 0, f.broken
	}
	root, err := f.local.openFiles()
	if err != nil {
		return 0, err
	}
	defer root.Close()
	s := &save{Folder: f, to: to, root: root}
	if err = s.run(ctx); errors.Is(err, ErrTakenOver) {
		f.broken = err
		s.deleteUnusedUploads(ctx)
	}
	return s.sent, err
}

func (s *save) run(ctx context.Context) error {
	found, err := scan(ctx, s.root)
	if err != nil {
		return err
	}
	found.settle()
	s.meter = s.store.startMeter("storing", found.bytes)
	defer s.meter.stop()

	s.reuseUnchanged(found.entries)
	if err := s.sendMissing(ctx, found.entries); err != nil {
		return err
	}
	// The listing must come before the commit: see the package's comment.
	listed, err := s.to.listData(ctx)
	if err != nil {
		return err
	}
	s.dropUnfit(found.entries, listed)
	if err := s.sendMissing(ctx, found.entries); err != nil {
		return err
	}

	latest := &summary{Stored: time.Now().UTC().Truncate(time.Second), Files: found.files, Bytes: found.bytes}
	both, bothCtx := errgroup.WithContext(ctx)
	both.Go(func() error { return found.checkUnchanged(bothCtx, s.root) })
	both.Go(func() (err error) {
		latest.Manifest, err = s.sendManifest(bothCtx, found.entries)
		return err
	})
	if err := both.Wait(); err != nil {
		return err
	}
	writes := s.holder.writes
	err = s.holder.commit(ctx, s.to, latest)
	if s.holder.writes > writes {
		s.unusedUploads = nil // even a write that seemed to fail may have named them
	}
	if err != nil {
		return err
	}
	s.latest = latest
	s.stock.reset(found.entries)
	s.deleteSuperseded(ctx, found.entries, listed)
	return nil
}

// reuseUnchanged gives each file that has not changed its earlier pieces, without reading it.
func (s *save) reuseUnchanged(entries []*entry) {
	for _, e := range entries {
		if was := s.stock.byPath[e.Path]; was != nil && was.stamp == e.stamp && !was.unsure.Load() && s.local.stampsHold {
			e.Pieces = slices.Clone(was.Pieces)
			s.meter.add(e.Size)
		}
	}
}

// dropUnfit takes their pieces from files whose object has gone from the bucket, or is now
// mostly superseded data. So a checkpoint takes at most twice its size there.
func (s *save) dropUnfit(entries []*entry, listed map[string]int64) {
	used, unfit := map[string]int64{}, map[string]bool{}
	for _, e := range entries {
		for _, p := range e.Pieces {
			used[p.Object] += p.Size
			if p.Offset+p.Size > listed[p.Object] {
				unfit[p.Object] = true
			}
		}
	}
	for object, size := range used {
		if 2*size < listed[object] {
			unfit[object] = true
		}
	}
	if len(unfit) == 0 {
		return
	}
	maps.DeleteFunc(s.stock.byHash, func(_ string, p piece) bool { return unfit[p.Object] || listed[p.Object] == 0 })
	for _, e := range entries {
		if slices.ContainsFunc(e.Pieces, func(p piece) bool { return unfit[p.Object] }) {
			e.Pieces = nil
			s.meter.add(-e.Size)
		}
	}
}

// sendMissing gives pieces to every file that has content and none.
func (s *save) sendMissing(ctx context.Context, entries []*entry) error {
	transfers := s.store.buffers.newGroup(ctx)
	send := func(parts []part) {
		transfers.start(func(ctx context.Context, buffer []byte) error { return s.sendObject(ctx, parts, buffer) })
	}
	var pack []part
	var packed int64
	for _, e := range entries {
		if e.Size == 0 || e.Pieces != nil {
			continue
		}
		e.Pieces = make([]piece, (e.Size+pieceSize-1)/pieceSize)
		for i := range e.Pieces {
			offset := int64(i) * pieceSize
			e.Pieces[i].Size = min(pieceSize, e.Size-offset)
			if e.Size >= smallFile {
				send([]part{{e, &e.Pieces[i], offset}})
			}
		}
		if e.Size < smallFile {
			if packed+e.Size > packSize {
				send(pack)
				pack, packed = nil, 0
			}
			pack, packed = append(pack, part{e, &e.Pieces[0], 0}), packed+e.Size
		}
	}
	if pack != nil {
		send(pack)
	}
	return transfers.wait()
}

// sendObject reads parts of files, and sends as one object those that are not in stock.
func (s *save) sendObject(ctx context.Context, parts []part, buffer []byte) error {
	var fresh []*piece
	var filled int64
	for _, part := range parts {
		content := buffer[filled : filled+part.Size]
		if err := part.file.read(s.root, content, part.at); err != nil {
			return err
		}
		*part.piece = pieceOf(content)
		if stocked, found := s.stock.find(part.SHA256); found {
			*part.piece = stocked
			s.meter.add(part.Size)
			continue
		}
		part.Offset, filled, fresh = filled, filled+part.Size, append(fresh, part.piece)
	}
	if fresh == nil {
		return nil
	}
	object, err := s.upload(ctx, buffer[:filled])
	if err != nil {
		return err
	}
	s.meter.add(filled)
	s.stock.mu.Lock()
	defer s.stock.mu.Unlock()
	s.sent += filled
	for _, p := range fresh {
		p.Object = object
		s.stock.byHash[p.SHA256] = *p
	}
	return nil
}

func (s *save) sendManifest(ctx context.Context, entries []*entry) (piece, error) {
	manifest, err := encodeManifest(entries)
	if err != nil {
		return piece{}, err
	}
	whole := pieceOf(manifest)
	whole.Object, err = s.upload(ctx, manifest)
	return whole, err
}

// upload stores a data object under a name that has never been used.
func (s *save) upload(ctx context.Context, body []byte) (object string, _ error) {
	s.stock.mu.Lock()
	s.stock.named++
	object = fmt.Sprintf("%s-%06d", s.holder.name, s.stock.named)
	s.unusedUploads = append(s.unusedUploads, object)
	s.stock.mu.Unlock()
	return object, s.to.upload(ctx, object, body)
}

func (s *save) deleteSuperseded(ctx context.Context, entries []*entry, listed map[string]int64) {
	for _, e := range entries {
		for _, p := range e.Pieces {
			delete(listed, p.Object)
		}
	}
	s.tidy(ctx, slices.Sorted(maps.Keys(listed)))
}

// deleteUnusedUploads is for a holder that has lost the checkpoint. The new one may have finished already, and would never see them.
func (s *save) deleteUnusedUploads(ctx context.Context) {
	s.tidy(ctx, s.unusedUploads)
	s.unusedUploads = nil
}

func (s *save) tidy(ctx context.Context, objects []string) {
	ctx, cancel := context.WithTimeout(ctx, tidyLimit)
	defer cancel()
	if err := s.to.deleteData(ctx, objects); err != nil {
		s.logf("has superseded data that could not be deleted yet: %v", err)
	}
}
