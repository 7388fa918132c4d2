package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/internal/when"
	"github.com/lastcalld/lastcall/internal/words"
)

// What a worker gets after its request was closed: a moment to begin a last save, and then time to close its files.
const (
	lastSaveWait = 500 * time.Millisecond
	idleWait     = 5 * time.Second
)

// A Folder is one job's checkpoint on this instance. End it with Leave, LeaveWhenIdle or
// Delete if the job's outcome calls for one, and always with Close.
type Folder struct {
	store        *Store
	remote       remote
	local        *local
	stopRequests func(context.Context)

	busy          sync.Mutex // held through a save or a delete; guards all below
	holder        *holder
	latest        *summary // nil if none has been restored or confirmed
	stock         stock
	unusedUploads []string // data objects that no head can name
	broken        error    // why the folder can never be stored: its restore failed, or it was taken over
	deleted       bool
}

// Restore makes a folder that holds the last whole checkpoint of id, or nothing if there
// is none. From then on no earlier holder of the id can change the checkpoint.
func (s *Store) Restore(ctx context.Context, id string) (*Folder, error) {
	name := nameFor(id)
	f := &Folder{store: s, holder: newHolder(), remote: remote{s.bucket, path.Join(s.prefix, name) + "/", s.opts.Encryption, patience}}
	f.stock.reset(nil)
	f.busy.Lock()
	err := f.makeLocal(name)
	if err != nil {
		err = fmt.Errorf("cannot make a checkpoint folder: %w", err)
	} else {
		err = f.restore(ctx)
	}
	f.broken = err
	f.busy.Unlock()
	if err != nil {
		f.removeLocal()
		return nil, err
	}
	return f, nil
}

func (f *Folder) makeLocal(name string) (err error) {
	f.stopRequests = func(context.Context) {}
	if f.local, err = newLocal(f.store.opts.Dir, name, f.store.opts.Warm); err != nil || f.store.opts.NoSocket {
		return err
	}
	return f.serveRequests()
}

func (f *Folder) restore(ctx context.Context) (err error) {
	if f.latest, err = f.holder.claim(ctx, f.remote); err == nil && f.latest != nil {
		err = f.unpack(ctx)
		// A later holder deletes what it supersedes, which looks like damage from here.
		if errors.Is(err, ErrDamaged) && errors.Is(f.holder.whileOwner(ctx, f.remote, func(request, string) error { return nil }), ErrTakenOver) {
			err = ErrTakenOver
		}
	}
	switch {
	case errors.Is(err, ErrDamaged):
		return fmt.Errorf("%s cannot be restored: %w; to start the job over, delete all under that URL", f, err)
	case err != nil:
		return fmt.Errorf("%s cannot be restored: %w", f, explain(ctx, err))
	case f.latest != nil:
		f.logf("restored: %s, from %s", f.latest, f.latest.Stored.Format(time.RFC3339))
	}
	return nil
}

// explain gives the reason why ctx ended in place of a bare "context canceled".
func explain(ctx context.Context, err error) error {
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		if cause := context.Cause(ctx); !errors.Is(cause, ctx.Err()) {
			return cause
		}
		return errors.New("the transfer was cut off")
	}
	return err
}

// Path is the job's folder.
func (f *Folder) Path() string { return f.local.files() }

func (f *Folder) String() string {
	return fmt.Sprintf("checkpoint s3://%s/%s", f.remote.bucket.Name, f.remote.prefix)
}

func (s *summary) String() string { return words.Count(s.Files, "file") + ", " + words.Bytes(s.Bytes) }

func (f *Folder) logf(format string, args ...any) {
	f.store.opts.Log(f.String() + " " + fmt.Sprintf(format, args...))
}

// Save stores the folder while the job goes on, and returns once a restore would give it.
// After an error a restore gives either this checkpoint or the one before, whole.
func (f *Folder) Save(ctx context.Context) error {
	f.busy.Lock()
	defer f.busy.Unlock()
	if _, err := f.save(ctx, f.remote); err != nil {
		return fmt.Errorf("%s was not stored: %w", f, explain(ctx, err))
	}
	return nil
}

// Leave stores the folder of a job that leaves unfinished, logs the outcome, and reports
// whether it is safe. It keeps trying until ctx ends. A doubt is a reason why a file may be
// half written, and with one nothing is stored.
func (f *Folder) Leave(ctx context.Context, doubt string) bool {
	f.stopRequests(ctx)
	f.busy.Lock()
	defer f.busy.Unlock()
	if doubt == "" {
		to := f.remote
		to.patience = lastPatience
		sent, err := f.save(ctx, to)
		if err == nil {
			f.logf("stored: %s, of which %s had to be sent", f.latest, words.Bytes(sent))
			return true
		}
		doubt = explain(ctx, err).Error()
	}
	if f.latest != nil && f.broken == nil {
		doubt += "; the one from " + f.latest.Stored.Format(time.RFC3339) + " stands"
	}
	f.logf("was not stored: %s", doubt)
	return false
}

// LeaveWhenIdle is Leave for a program that is still alive and has not said that it is done
// with the folder. That is moved from under it, as it might otherwise never hold still. A file
// that the program keeps open for writing is a doubt.
func (f *Folder) LeaveWhenIdle(ctx context.Context) bool {
	when.Sleep(ctx, lastSaveWait)
	f.stopRequests(ctx)
	if err := f.local.withdraw(); err != nil {
		return f.Leave(ctx, err.Error())
	}
	waiting, cancel := context.WithTimeout(ctx, idleWait)
	defer cancel()
	for {
		name := f.beingWritten(ctx)
		if name == "" {
			return f.Leave(ctx, "")
		}
		if !when.Sleep(waiting, 50*time.Millisecond) {
			return f.Leave(ctx, fmt.Sprintf("the worker still has %q open for writing", name))
		}
	}
}

// beingWritten leaves it to the save to report a folder that cannot be read.
func (f *Folder) beingWritten(ctx context.Context) rawText {
	root, err := f.local.openFiles()
	if err != nil {
		return ""
	}
	defer root.Close()
	found, _ := scan(ctx, root)
	return found.beingWritten(root)
}

// Delete deletes the checkpoint of a job that has succeeded, and logs a failure.
func (f *Folder) Delete(ctx context.Context) {
	if err := f.delete(ctx); err != nil {
		f.logf("was not deleted: %v", explain(ctx, err))
	}
}

func (f *Folder) delete(ctx context.Context) error {
	f.cutOffRequests()
	f.busy.Lock()
	defer f.busy.Unlock()
	f.deleted = true
	// The listing must come before the commit: see the package's comment.
	listed, err := f.remote.listData(ctx)
	if err != nil {
		return err
	}
	if len(listed) > 0 {
		if err := f.holder.commit(ctx, f.remote, nil); err != nil {
			return err
		}
		if err := f.remote.deleteData(ctx, slices.Sorted(maps.Keys(listed))); err != nil {
			return err
		}
	}
	return f.holder.deleteHead(ctx, f.remote)
}

func (f *Folder) cutOffRequests() {
	now, cancel := context.WithCancel(context.Background())
	cancel()
	f.stopRequests(now)
}

// Close removes the folder from this instance. The checkpoint in the bucket stays as it is.
func (f *Folder) Close() {
	f.cutOffRequests()
	if !f.deleted && f.latest == nil && f.stock.named == 0 {
		// The job failed without ever having a checkpoint, and may never run again. Only its head is there.
		ctx, cancel := context.WithTimeout(context.Background(), cloud.CallTimeout)
		defer cancel()
		_ = f.holder.deleteHead(ctx, f.remote) // one that stays does no harm
	}
	f.removeLocal()
}

func (f *Folder) removeLocal() {
	if f.local == nil {
		return
	}
	f.cutOffRequests()
	if err := f.local.remove(); err != nil {
		f.logf("has left files in %s: %v", f.local.path, err)
	}
}
