package sim

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/lastcalld/lastcall/agent"
)

// A Disk keeps a daemon's state in memory, and fails as agent/store does. The state
// goes through JSON, so what is not in the format is lost here too.
type Disk struct {
	// Delay is how long each save takes. Set it before the daemon starts.
	Delay time.Duration

	mu         sync.Mutex
	saved      Image
	unsaved    *Image // what the running daemon would have saved, while the disk is full
	full       bool
	protecting string   // as agent.Found has it
	ended      []string // the same
}

// An Image is what a disk holds at one moment. The zero value is an empty disk.
type Image struct {
	state   []byte
	jobs    map[string]agent.Job
	damaged bool
}

func (i Image) clone() Image { return Image{i.state, maps.Clone(i.jobs), i.damaged} }

// Save implements loop.Store.
func (d *Disk) Save(change agent.Save) error {
	time.Sleep(d.Delay)
	d.mu.Lock()
	defer d.mu.Unlock()
	if state := change.State; state != nil {
		if d.protecting = ""; state.Claim != agent.Unclaimed {
			d.protecting = state.Instance.ID
		}
	}
	if d.full {
		if d.unsaved == nil {
			d.unsaved = new(d.saved.clone())
		}
		if state := change.State; state != nil && state.LastReport != nil {
			d.ended = append(d.ended, state.LastReport.ID)
		}
		return errors.Join(d.unsaved.apply(change), syscall.ENOSPC)
	}
	if d.ended = nil; d.unsaved != nil {
		d.saved, d.unsaved = *d.unsaved, nil
	}
	return d.saved.apply(change)
}

func (i *Image) apply(change agent.Save) (err error) {
	if change.Reset || i.jobs == nil {
		i.jobs, i.damaged = map[string]agent.Job{}, false
	}
	if change.State != nil {
		i.state, err = json.Marshal(change.State)
	}
	for _, job := range change.Jobs {
		if delete(i.jobs, job.ID); job.Job != nil {
			i.jobs[job.ID] = *job.Job
		}
	}
	return err
}

// Read returns what a new process finds. What the last one could not save is gone.
func (d *Disk) Read() (found agent.Found) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.unsaved, found.Protecting, found.Ended = nil, d.protecting, d.ended
	switch {
	case d.saved.damaged:
		found.Lost = errors.New("the state file is damaged")
	case d.saved.state != nil:
		if found.Lost = json.Unmarshal(d.saved.state, &found.State); !found.State.Valid() {
			panic("the daemon saved a state that it would not read: " + string(d.saved.state))
		}
		found.Jobs = slices.Collect(maps.Values(d.saved.jobs))
	}
	if d.full && found.Lost == nil {
		found.Lost = errors.New("the state may be out of date, as the disk is full")
	}
	return found
}

// SetFull has every save fail, or work again.
func (d *Disk) SetFull(full bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.full = full
}

// Damage makes all that is saved unreadable.
func (d *Disk) Damage() { d.Load(Image{damaged: true}) }

// Erase deletes the state file.
func (d *Disk) Erase() { d.Load(Image{}) }

// Replace leaves nothing at all, as a new root volume does.
func (d *Disk) Replace() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.saved, d.unsaved, d.protecting, d.ended = Image{}, nil, "", nil
}

// Image returns what a crash at this moment would leave.
func (d *Disk) Image() Image {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.saved.clone()
}

// Load replaces the disk's content. No daemon may be running.
func (d *Disk) Load(image Image) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.saved, d.unsaved = image.clone(), nil
}
