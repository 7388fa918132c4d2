// Package policy chooses which instances an Auto Scaling group may terminate, by
// asking their agents. Only an agent's own word makes an instance idle: any other
// outcome counts as busy.
package policy

import (
	"cmp"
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

// A Member is any instance of a group.
type Member struct {
	Candidate
	Address string
}

// A Choice is the reply to Auto Scaling, and how it came about.
type Choice struct {
	InstanceIDs []string
	Idle        int `json:"-"`
	Busy        int `json:"-"`
	// Others counts the chosen instances that were not offered.
	Others int `json:"-"`
	// Err is one of the look-ups or questions that failed, if any did.
	Err error `json:"-"`
}

// A Policy serves any number of groups. Its functions are called side by side.
type Policy struct {
	// Find returns the private addresses of up to 200 instances, by id.
	Find func(ctx context.Context, ids []string) (map[string]string, error)
	// Ask returns the summary of the agent at an address.
	Ask func(ctx context.Context, address string) (api.Summary, error)
	// Members returns one page of a group's running instances, and the token of the next.
	Members func(ctx context.Context, group, token string) (page []Member, next string, err error)

	// An instance keeps its private address for life, so each request can reach
	// further into a group that is too large to look up in one.
	addresses sync.Map
	// nextPages holds, by group, the token at which a listing ran out of time.
	nextPages sync.Map
}

// Choose returns idle instances, with what it has learnt when all have answered
// or ctx ends.
func (p *Policy) Choose(ctx context.Context, req Request) Choice {
	var choice Choice
	idle := choice.collect(ctx, p.survey(ctx, req.Instances))
	choice.Idle, choice.InstanceIDs = len(idle), pick(req, idle)
	needed := 0
	for _, capacity := range req.CapacityToTerminate {
		needed += capacity.Capacity
	}
	// A refresh, an age limit or a rebalancing of zones is about the instances that it offers.
	if req.Cause == "SCALE_IN" && len(idle) < needed {
		p.chooseOthers(ctx, req, &choice)
	}
	return choice
}

// chooseOthers adds idle instances that were not offered. When zones are uneven the group
// offers only the fullest, and would otherwise keep idle instances for as long as that
// one is busy. It keeps to the purchase options asked for, so that the group's mix holds.
func (p *Policy) chooseOthers(ctx context.Context, req Request, choice *Choice) {
	offered, options := map[string]bool{}, map[string]bool{}
	for _, candidate := range req.Instances {
		offered[candidate.InstanceID] = true
	}
	for _, capacity := range req.CapacityToTerminate {
		options[capacity.key().InstanceMarketOption] = true
	}
	saved, _ := p.nextPages.LoadAndDelete(req.AutoScalingGroupName)
	token, _ := saved.(string)
	for {
		page, next, err := p.Members(ctx, req.AutoScalingGroupName, token)
		var others []Candidate
		for _, member := range page {
			if !offered[member.InstanceID] && options[member.key().InstanceMarketOption] {
				others = append(others, member.Candidate)
				p.addresses.Store(member.InstanceID, member.Address)
			}
		}
		var found Choice
		for id, summary := range found.collect(ctx, p.survey(ctx, others)) {
			if summary.State != api.Waiting { // as in a warm pool, which has the group's tag too
				choice.InstanceIDs, choice.Others = append(choice.InstanceIDs, id), choice.Others+1
			}
		}
		choice.Err = cmp.Or(choice.Err, err, found.Err)
		if err == nil {
			token = next
		}
		if ctx.Err() != nil {
			p.nextPages.Store(req.AutoScalingGroupName, token)
		}
		if ctx.Err() != nil || err != nil || token == "" {
			return
		}
	}
}

// collect returns the idle instances' summaries by id, and notes the other answers.
func (choice *Choice) collect(ctx context.Context, answers <-chan answer) map[string]api.Summary {
	idle := map[string]api.Summary{}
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
	return idle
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
