package sim

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/lastcalld/lastcall/agent"
)

// A Disk keeps a daemon's state in memory. The state goes through JSON, so what is
// not in the format is lost here too.
type Disk struct {
	mu      sync.Mutex
	state   []byte
	jobs    map[string]agent.Job
	damaged bool
}

// Save implements loop.Store.
func (d *Disk) Save(change agent.Save) (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if change.Reset {
		d.jobs, d.damaged = map[string]agent.Job{}, false
	}
	if change.State != nil {
		d.state, err = json.Marshal(change.State)
	}
	for _, job := range change.Jobs {
		if delete(d.jobs, job.ID); job.Job != nil {
			d.jobs[job.ID] = *job.Job
		}
	}
	return err
}

// Read returns what a new process would find.
func (d *Disk) Read() (found agent.Found) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.damaged:
		found.Lost = errors.New("the state file is damaged")
	case d.state != nil:
		if found.Lost = json.Unmarshal(d.state, &found.State); !found.State.Valid() {
			panic("the daemon saved a state that it would not read: " + string(d.state))
		}
		found.Jobs = slices.Collect(maps.Values(d.jobs))
	}
	return found
}

// Damage makes all that is saved unreadable.
func (d *Disk) Damage() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.damaged = true
}

// CopyFrom takes over another disk's content, as an instance does from its image.
func (d *Disk) CopyFrom(image *Disk) { d.state, d.jobs = image.state, maps.Clone(image.jobs) }
