package fleet

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/agent/watcher"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cmd/termination-policy/policy"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/internal/when"
	"github.com/lastcalld/lastcall/test/sim"
)

// A Way is how a fleet guards its jobs.
type Way string

// The first two have neither an agent nor a hook.
const (
	Nothing    Way = "nothing"
	Toggling   Way = "toggling" // a script sets protection before each job and clears it after
	Protection Way = "protection"
	Tagged     Way = "tags"      // Protection, with the group's name in IMDS's tags
	Inherited  Way = "inherited" // Protection, in a group that launches instances protected
	HookAlone  Way = "hook"
	Policy     Way = "policy" // the custom termination policy
)

// Ways lists them.
var Ways = []Way{Nothing, Toggling, Protection, Tagged, Inherited, HookAlone, Policy}

// HasAgent reports whether this is one of lastcall's ways.
func (w Way) HasAgent() bool { return w != Nothing && w != Toggling }

func (w *worker) startAgent() *sim.Node {
	node := sim.NewNode(w.instance)
	node.Seed, node.Config.IMDS.Interval = w.chance.Uint64(), w.Interval
	node.NewReader = func() watcher.Reader { return metadata{w} }
	switch w.way {
	case Inherited:
		node.Config.Protection.Mode = config.ModeAlways // or an instance that gets no job would stay protected
	case HookAlone, Policy:
		node.Config.Protection.Mode = config.ModeNever
	default:
	}
	node.Start()
	w.node.Store(node)
	return node
}

// summary reports false if no agent runs.
func (w *worker) summary() (api.Summary, bool) {
	if node := w.node.Load(); node != nil {
		if daemon := node.Daemon(); daemon != nil {
			return daemon.Summary(), true
		}
	}
	return api.Summary{}, false
}

func runJob(ctx context.Context, node *sim.Node, length time.Duration, granted func()) outcome {
	job := node.Run(&sim.Job{ID: "job", Length: length, Granted: func(api.Grant) { granted() }})
	defer context.AfterFunc(ctx, job.Kill)()
	switch result := job.Wait(); {
	case result.Fate == sim.Finished:
		return finished
	case result.Fate != sim.Refused:
		return cutOff
	case api.Refused(result.Refusal, api.CodeUnprotected):
		return unprotected
	default:
		return turnedAway
	}
}

// metadata is IMDS without the HTTP, which would be most of a run's cost.
type metadata struct{ *worker }

func (m metadata) Identify(context.Context) (cloud.Instance, error) {
	instance := m.instance.Identity()
	if m.way != Tagged {
		instance.Group = ""
	}
	return instance, nil
}

func (m metadata) Get(_ context.Context, path string) (cloud.Item, error) {
	switch {
	case path == "autoscaling/target-lifecycle-state":
		return cloud.Item{Found: true, Body: string(m.instance.State().Target)}, nil
	case path == "tags/instance/aws:autoscaling:groupName" && m.way == Tagged:
		return cloud.Item{Found: true, Body: m.instance.State().Group}, nil
	case path == "events/recommendations/rebalance" && m.hinted.Load():
		return cloud.Item{Found: true, Body: `{"noticeTime": "2000-01-01T02:00:00Z"}`}, nil
	}
	return cloud.Item{}, nil
}

// terminationPolicy is the Lambda function without the network: an instance's id
// serves as its address.
func (f *fleet) terminationPolicy() func([]fake.InstanceState, int) []string {
	function := &policy.Policy{
		Find: func(_ context.Context, ids []string) (map[string]string, error) {
			addresses := map[string]string{}
			for _, id := range ids {
				addresses[id] = id
			}
			return addresses, nil
		},
		Ask: func(_ context.Context, id string) (api.Summary, error) {
			if summary, ok := f.worker(id).summary(); ok {
				return summary, nil
			}
			return api.Summary{}, errors.New("no agent runs")
		},
		Members: func(context.Context, string, string) (members []policy.Member, next string, err error) {
			for _, instance := range f.group.Instances() {
				members = append(members, policy.Member{Candidate: policy.Candidate{InstanceID: instance.ID()}, Address: instance.ID()})
			}
			return members, "", nil
		},
	}
	return func(candidates []fake.InstanceState, excess int) []string {
		request := policy.Request{Cause: "SCALE_IN", CapacityToTerminate: []policy.Capacity{{Capacity: excess}}}
		for _, candidate := range candidates {
			request.Instances = append(request.Instances, policy.Candidate{InstanceID: candidate.ID})
		}
		ctx, cancel := context.WithTimeout(f.ctx, policy.Budget)
		defer cancel()
		return function.Choose(ctx, request).InstanceIDs
	}
}

// toggle plays "aws autoscaling set-instance-protection", with the CLI's three
// attempts. It leaves the SDK out, as a large fleet makes millions of these calls.
func (w *worker) toggle(ctx context.Context, on bool) (refusal outcome, ok bool) {
	form := url.Values{
		"Action": {"SetInstanceProtection"}, "AutoScalingGroupName": {w.instance.State().Group},
		"InstanceIds.member.1": {w.instance.ID()}, "ProtectedFromScaleIn": {strconv.FormatBool(on)},
	}.Encode()
	for attempt := range 3 {
		if attempt > 0 {
			when.Sleep(ctx, w.upTo(time.Second<<(attempt-1)))
		}
		switch status, body := w.post(ctx, form); {
		case status == http.StatusOK:
			return 0, true
		case !strings.Contains(body, "Throttling"):
			return turnedAway, false
		}
	}
	return unprotected, false
}

// post calls Auto Scaling. The status is zero if the instance went first.
func (w *worker) post(ctx context.Context, form string) (status int, body string) {
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, fake.MemoryEndpoint, strings.NewReader(form))
	request.Header.Set("Authorization", "Credential=script/20000101/us-east-1/autoscaling/aws4_request")
	response, err := w.instance.Client().Transport.RoundTrip(request)
	if err != nil {
		return 0, ""
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}
