package agent

import (
	"slices"
	"strings"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/internal/proc"
)

// An Origin is where a job with a ttl was started from. Once that has ended, nobody is
// left to end the job.
type Origin struct {
	Cgroup    string `json:"cgroup,omitempty"`
	Ancestors []int  `json:"ancestors,omitempty"`
	// Process is the one that the job's caller tied it to.
	Process proc.ID `json:"process,omitzero"`
}

func (e WorkloadStopped) apply(m *Machine) {
	m.endJobsFrom(func(origin Origin) bool {
		if e.Unit != "" {
			return slices.Contains(strings.Split(origin.Cgroup, "/"), e.Unit)
		}
		return slices.Contains(origin.Ancestors, e.PID)
	})
}

func (e ProcessExited) apply(m *Machine) {
	m.endJobsFrom(func(origin Origin) bool { return origin.Process == e.Process })
}

func (m *Machine) endJobsFrom(ended func(Origin) bool) {
	for _, j := range m.jobs.byID {
		if !j.Held && ended(j.Origin) {
			m.endJob(j, api.JobLetGo)
		}
	}
}

func (m *Machine) watchOrigin(j *job) {
	if j.Origin.Process != (proc.ID{}) {
		m.do(WatchProcess{j.Origin.Process})
	}
}
