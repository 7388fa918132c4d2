package policy_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cmd/termination-policy/policy"
	"github.com/lastcalld/lastcall/internal/when"
)

// byName is a fleet in which each instance's id says how its agent behaves.
func byName(lookedUp *atomic.Int64) *policy.Policy {
	return &policy.Policy{
		Find: func(ctx context.Context, ids []string) (map[string]string, error) {
			if len(ids) > 200 || !when.Sleep(ctx, 300*time.Millisecond) {
				return nil, errors.New("no answer from EC2")
			}
			lookedUp.Add(int64(len(ids)))
			found := map[string]string{}
			for _, id := range ids {
				if !strings.HasPrefix(id, "gone") {
					found[id] = id
				}
			}
			return found, nil
		},
		Ask: func(ctx context.Context, id string) (api.Summary, error) {
			time.Sleep(2 * time.Millisecond)
			summary := api.Summary{InstanceID: id, State: api.Serving, AtRisk: strings.Contains(id, "risk")}
			switch kind, _, _ := strings.Cut(id, "-"); kind {
			case "busy":
				summary.JobCount = 1
			case "pooled":
				summary.State = api.Waiting
			case "reused":
				summary.InstanceID = "i-another"
			case "silent":
				<-ctx.Done()
				return api.Summary{}, ctx.Err()
			}
			return summary, nil
		},
	}
}

func request(zone string, capacity int, ids ...string) policy.Request {
	req := policy.Request{CapacityToTerminate: []policy.Capacity{{Pool: policy.Pool{AvailabilityZone: zone, InstanceMarketOption: "on-demand"}, Capacity: capacity}}}
	for _, id := range ids {
		req.Instances = append(req.Instances, policy.Candidate{Pool: policy.Pool{AvailabilityZone: zone, InstanceMarketOption: "OnDemand"}, InstanceID: id})
	}
	return req
}

func choose(t *testing.T, p *policy.Policy, req policy.Request) policy.Choice {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), policy.Budget)
	defer cancel()
	start := time.Now()
	choice := p.Choose(ctx, req)
	if took := time.Since(start); took > policy.Budget {
		t.Errorf("took %s", took)
	}
	time.Sleep(time.Second) // until the group asks again
	return choice
}

func TestChoosesOnlyIdleInstancesAndPrefersThoseAtRisk(t *testing.T) {
	twoZones := request("a", 1, "idle-a", "risk-a")
	other := request("b", 1, "idle-b", "busy-b")
	twoZones.Instances = append(twoZones.Instances, other.Instances...)
	twoZones.CapacityToTerminate = append(twoZones.CapacityToTerminate, other.CapacityToTerminate...)

	for name, c := range map[string]struct {
		req  policy.Request
		want []string
	}{
		"all idle ones are offered":      {request("a", 1, "idle-1", "busy-1", "idle-2"), []string{"idle-1", "idle-2"}},
		"doubt counts as busy":           {request("a", 4, "silent-1", "reused-1", "gone-1", "idle-1"), []string{"idle-1"}},
		"those at risk go first":         {request("a", 1, "idle-1", "risk-1", "busy-risk"), []string{"risk-1"}},
		"others only make up the number": {request("a", 2, "idle-1", "idle-2", "risk-1"), []string{"idle-1", "risk-1"}},
		"each zone is served":            {twoZones, []string{"idle-b", "risk-a"}},
		"all busy":                       {request("a", 1, "busy-1"), nil},
		"no candidates":                  {request("a", 1), nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				got := choose(t, byName(new(atomic.Int64)), c.req).InstanceIDs
				if got == nil || !slices.Equal(got, c.want) {
					t.Errorf("chose %#v, want %q", got, c.want)
				}
			})
		})
	}
}

func TestAnswersInTimeWhenALookUpNeverReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &policy.Policy{Find: func(context.Context, []string) (map[string]string, error) {
			<-t.Context().Done()
			return nil, nil
		}}
		if got := choose(t, p, request("a", 1, "idle-1")).InstanceIDs; len(got) > 0 {
			t.Errorf("chose %q", got)
		}
	})
}

func TestReachesAllOf30000CandidatesOverSeveralRequests(t *testing.T) {
	ids := make([]string, 30_000)
	for i := range ids {
		ids[i] = fmt.Sprint("busy-", i)
		if i%100 == 0 {
			ids[i] = fmt.Sprint("silent-", i)
		} else if i%10 == 0 {
			ids[i] = fmt.Sprint("idle-", i)
		}
	}
	synctest.Test(t, func(t *testing.T) {
		var lookedUp atomic.Int64
		p, req := byName(&lookedUp), request("a", 500, ids...)
		var chosen []string
		for round := range 10 { // EC2 is slow enough here to give 3,200 addresses a request
			chosen = choose(t, p, req).InstanceIDs
			if len(chosen) == 0 || slices.ContainsFunc(chosen, func(id string) bool { return !strings.HasPrefix(id, "idle") }) {
				t.Fatalf("request %d chose %d instances, and they must be idle", round, len(chosen))
			}
		}
		if len(chosen) != 2700 || lookedUp.Load() != 30_000 {
			t.Errorf("chose %d of 2700 idle instances, after looking up %d of 30000", len(chosen), lookedUp.Load())
		}
	})
}

// withMembers has EC2 list these instances as the group's, two to a page. Those named spot are.
func withMembers(p *policy.Policy, ids ...string) *policy.Policy {
	p.Members = func(ctx context.Context, _, token string) (page []policy.Member, next string, err error) {
		if !when.Sleep(ctx, 300*time.Millisecond) {
			return nil, "", ctx.Err()
		}
		rest := ids[max(slices.Index(ids, token), 0):]
		if len(rest) > 2 {
			rest, next = rest[:2], rest[2]
		}
		for _, id := range rest {
			member := policy.Member{Candidate: request("b", 1, id).Instances[0], Address: id}
			if strings.Contains(id, "spot") {
				member.InstanceMarketOption = "spot"
			}
			page = append(page, member)
		}
		return page, next, nil
	}
	return p
}

func TestNamesIdleInstancesOfOtherZonesWhenThoseOfferedAreTooFew(t *testing.T) {
	for name, c := range map[string]struct {
		cause, offered string
		want           []string
	}{
		"all that are offered are busy": {"SCALE_IN", "busy-a", []string{"idle-b"}},
		"the offer is enough":           {"SCALE_IN", "idle-a", []string{"idle-a"}},
		"a refresh":                     {"INSTANCE_REFRESH", "busy-a", nil},
		"a rebalancing of zones":        {"REBALANCE", "busy-a", nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				req := request("a", 1, c.offered)
				req.Cause = c.cause
				p := withMembers(byName(new(atomic.Int64)), c.offered, "busy-b", "idle-spot", "pooled-b", "idle-b")
				if got := choose(t, p, req).InstanceIDs; !slices.Equal(got, c.want) {
					t.Errorf("chose %q, want %q", got, c.want)
				}
			})
		})
	}
}

func TestAListingThatRunsOutOfTimeGoesOnAtTheNextRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, req := withMembers(byName(new(atomic.Int64)), strings.Fields("busy-1 busy-2 busy-3 busy-4 busy-5 busy-6 busy-7 busy-8 busy-9 busy-0 idle-b")...), request("a", 1, "busy-a")
		req.Cause = "SCALE_IN"
		if first, second := choose(t, p, req).InstanceIDs, choose(t, p, req).InstanceIDs; len(first) > 0 || len(second) != 1 {
			t.Errorf("chose %q and then %q, want the last page to be reached the second time", first, second)
		}
	})
}
