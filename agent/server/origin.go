package server

import (
	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/internal/proc"
)

// originOf says where a request for a job with a ttl comes from. pid is the caller's.
func originOf(pid int, request api.JobRequest) (origin agent.Origin, err error) {
	if request.Hold {
		return origin, nil
	}
	origin.Cgroup = proc.Cgroup(pid)
	for _, ancestor := range proc.Ancestors(pid) {
		origin.Ancestors = append(origin.Ancestors, ancestor.PID)
	}
	if request.PID == 0 {
		return origin, nil
	}
	if proc.InContainer(pid) {
		return origin, api.Errorf(api.CodeInvalid, `"pid" cannot name a process in a container, which numbers them its own way; hold the job instead`)
	}
	if origin.Process, err = proc.Identify(request.PID); err != nil {
		return origin, api.Errorf(api.CodeInvalid, `"pid": there is no process %d`, request.PID)
	}
	return origin, nil
}
