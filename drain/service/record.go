package service

import (
	"cmp"
	"slices"
	"syscall"
	"time"

	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/proc"
	"github.com/lastcalld/lastcall/systemd"
)

// A record is what the step has done, for a second run and for Restore.
type record struct {
	Units   []systemd.Unit `json:"units,omitempty"` // those that Restore starts, last first
	Members []member       `json:"members,omitempty"`

	Main proc.ID   `json:"main,omitzero"`  // a pid file's process
	Tree []proc.ID `json:"tree,omitempty"` // it and its descendants, as last seen

	Told    []delivery `json:"told,omitempty"`    // who has been told to exit
	Quieted []proc.ID  `json:"quieted,omitempty"` // who has had the quiet signal
	Overdue bool       `json:"overdue,omitempty"` // the workload has outlasted cordon
	Forced  string     `json:"forced,omitempty"`  // how it was cut off, if it was

	// Version 0.1 saved these two instead of Main and Told.
	Asked   proc.ID `json:"asked,omitzero"`
	Stopped proc.ID `json:"stopped,omitzero"`
}

// A member is a running unit that the step is to stop, with the settings that it
// had before the step took them over.
type member struct {
	Unit        systemd.Unit   `json:"unit"`
	Invocation  string         `json:"invocation"`
	KillSignal  syscall.Signal `json:"kill_signal"`
	StopTimeout time.Duration  `json:"stop_timeout"`
	HasMain     bool           `json:"has_main,omitempty"`
	// Helper marks a unit that only depends on the workload, and is stopped after it.
	Helper bool `json:"helper,omitempty"`
}

// A delivery is a signal that a process has had. The signal is zero if somebody
// else sent it.
type delivery struct {
	To     proc.ID        `json:"to"`
	Signal syscall.Signal `json:"signal"`
}

func loadRecord(env *drain.Env) (record, error) {
	r, err := drain.Load[record](env)
	if r.Asked != (proc.ID{}) {
		r.Told = append(r.Told, delivery{To: r.Asked})
	}
	if r.Stopped != (proc.ID{}) {
		r.Told = append(r.Told, delivery{r.Stopped, syscall.SIGTERM})
	}
	r.Main, r.Asked, r.Stopped = cmp.Or(r.Main, r.Stopped, r.Asked), proc.ID{}, proc.ID{}
	return r, err
}

func (r *record) told(id proc.ID) bool {
	return slices.ContainsFunc(r.Told, func(d delivery) bool { return d.To == id })
}

func (r *record) member(unit systemd.Unit) *member {
	if i := slices.IndexFunc(r.Members, func(m member) bool { return m.Unit == unit }); i >= 0 {
		return &r.Members[i]
	}
	return nil
}
