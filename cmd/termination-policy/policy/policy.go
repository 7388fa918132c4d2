// Package policy chooses which instances an Auto Scaling group may terminate, by
// asking their agents. Only an agent's own word makes an instance idle: any other
// outcome counts as busy.
package policy

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
)

// Budget is how long Choose should be given. Auto Scaling waits 2 s, and that
// includes a cold start and the reply's way back.
const Budget = 1400 * time.Millisecond

const (
	// askTimeout frees the slot of an agent whose packets are being dropped.
	askTimeout = 500 * time.Millisecond
	// askers stays well under Lambda's 1,024 open files.
	askers = 512
	// batchSize is the most values that an EC2 filter takes.
	batchSize = 200
	// finders is low because EC2's rate limit is shared by the whole account.
	finders = 4
)

// A Request is what Auto Scaling sends.
type Request struct {
	AutoScalingGroupName string
	Cause                string
	CapacityToTerminate  []Capacity
	Instances            []Candidate
}

// A Pool is the instances of one zone and purchase option.
type Pool struct {
	AvailabilityZone     string
	InstanceMarketOption string
}

// key makes "on-demand" and "OnDemand" the same.
func (p Pool) key() Pool {
	p.InstanceMarketOption = strings.ToLower(strings.ReplaceAll(p.InstanceMarketOption, "-", ""))
	return p
}

// A Capacity is how much of a pool has to go.
type Capacity struct {
	Pool
	Capacity int
}

// A Candidate is an instance that the group is willing to lose.
type Candidate struct {
	Pool
	InstanceID string `json:"InstanceId"`
}

// A Choice is the reply to Auto Scaling, and how it came about.
type Choice struct {
	InstanceIDs []string
	Idle        int `json:"-"`
	Busy        int `json:"-"`
	// Err is one of the look-ups or questions that failed, if any did.
	Err error `json:"-"`
}

// A Policy serves any number of groups. Its functions are called side by side.
type Policy struct {
	// Find returns the private addresses of up to 200 instances, by id.
	Find func(ctx context.Context, ids []string) (map[string]string, error)
	// Ask returns the summary of the agent at an address.
	Ask func(ctx context.Context, address string) (api.Summary, error)

	// An instance keeps its private address for life, so each request can reach
	// further into a group that is too large to look up in one.
	addresses sync.Map
}

// Choose returns idle candidates, with what it has learnt when all have answered
// or ctx ends.
func (p *Policy) Choose(ctx context.Context, req Request) Choice {
	var choice Choice
	idle := map[string]api.Summary{}
	answers := p.survey(ctx, req.Instances)
	for more := true; more; {
		var a answer
		select {
		case a, more = <-answers:
		case <-ctx.Done():
			more = false
		}
		switch {
		case !more:
		case a.err != nil:
			choice.Err = a.err
		case a.JobCount > 0:
			choice.Busy++
		default:
			idle[a.InstanceID] = a.Summary
		}
	}
	choice.Idle, choice.InstanceIDs = len(idle), pick(req, idle)
	return choice
}

// pick ranks by leaving out, since the group takes the list as a set. In a pool
// with none at risk it names all that are idle, for the group's next policy to
// choose from.
func pick(req Request, idle map[string]api.Summary) []string {
	needed := map[Pool]int{}
	for _, capacity := range req.CapacityToTerminate {
		needed[capacity.key()] += capacity.Capacity
	}
	atRisk, others := map[Pool][]string{}, map[Pool][]string{}
	for _, c := range req.Instances {
		if summary, ok := idle[c.InstanceID]; ok && (summary.AtRisk || summary.State == api.Drained) {
			atRisk[c.key()] = append(atRisk[c.key()], c.InstanceID)
		} else if ok {
			others[c.key()] = append(others[c.key()], c.InstanceID)
		}
	}
	chosen := []string{}
	for pool, ids := range atRisk {
		chosen = append(chosen, ids...)
		others[pool] = others[pool][:min(max(needed[pool]-len(ids), 0), len(others[pool]))]
	}
	for _, ids := range others {
		chosen = append(chosen, ids...)
	}
	slices.Sort(chosen)
	return chosen
}
