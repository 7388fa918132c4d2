package fake

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// controlAPI serves /fake/ on an instance's endpoint. A request is about that instance,
// unless its parameter "instance" has another's number or id.
func (p *Playground) controlAPI(own *Instance) http.Handler {
	about := func(serve func(http.ResponseWriter, *http.Request, *Instance)) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			all, name := p.Instances(), cmp.Or(r.URL.Query().Get("instance"), own.id)
			for n, i := range all {
				if name == i.id || number(name) == n+1 {
					serve(w, r, i)
					return
				}
			}
			http.Error(w, fmt.Sprintf("there is no instance %q; the last one is number %d", name, len(all)), http.StatusNotFound)
		}
	}
	control := http.NewServeMux()
	control.HandleFunc("GET /fake/state", about(p.serveState))
	control.HandleFunc("GET /fake/env", about(p.serveVariables))
	control.HandleFunc("POST /fake/notices/{kind}", about(p.serveNotice))
	control.HandleFunc("GET /fake/objects/{bucket}/{key...}", p.serveObject)
	control.HandleFunc("POST /fake/messages", p.serveMessage)
	return control
}

func (p *Playground) serveVariables(w http.ResponseWriter, _ *http.Request, i *Instance) {
	if variables, err := p.Variables(i); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	} else {
		writeJSON(w, variables)
	}
}

// A Notice is something that the control API can do to the instance.
type Notice struct {
	Kind, Help string
	In         time.Duration // the default for "in", if it takes one
	raise      func(i *Instance, in time.Duration)
}

// Notices lists what the control API can do to the instance.
func Notices() []Notice {
	now := func(f func(*Instance)) func(*Instance, time.Duration) {
		return func(i *Instance, _ time.Duration) { f(i) }
	}
	return []Notice{
		{"spot", "a Spot notice to terminate", SpotWarning, func(i *Instance, in time.Duration) { i.Interrupt(SpotTerminate, in) }},
		{"stop", "a Spot notice to stop", SpotWarning, func(i *Instance, in time.Duration) { i.Interrupt(SpotStop, in) }},
		{"hibernate", "a Spot notice to hibernate, at once", 0, now(func(i *Instance) { i.Interrupt(SpotHibernate, 0) })},
		{"rebalance", "a rebalance notice", 0, now((*Instance).Rebalance)},
		{"lifecycle", "the group terminates the instance, protected or not", 0, now((*Instance).ForceTerminate)},
		{"scale-in", "the group terminates the instance once it is unprotected", 0, now((*Instance).ScaleIn)},
		{"maintenance", "a scheduled reboot", 5 * time.Minute, func(i *Instance, in time.Duration) { i.ScheduleMaintenance("system-reboot", in) }},
		{"start", "stop and start the instance, which ends its Spot and rebalance notices", 0, now(func(i *Instance) {
			i.SetPower(Stopped)
			i.SetPower(Running)
		})},
	}
}

// NoticeKinds returns the kind of each of [Notices].
func NoticeKinds() (kinds []string) {
	for _, notice := range Notices() {
		kinds = append(kinds, notice.Kind)
	}
	return kinds
}

func (p *Playground) serveNotice(w http.ResponseWriter, r *http.Request, i *Instance) {
	n := slices.Index(NoticeKinds(), r.PathValue("kind"))
	if n < 0 {
		http.Error(w, "no such notice; use one of "+strings.Join(NoticeKinds(), ", "), http.StatusBadRequest)
		return
	}
	notice, given := Notices()[n], r.FormValue("in")
	switch in, err := time.ParseDuration(cmp.Or(given, notice.In.String())); {
	case err != nil || in < 0:
		http.Error(w, fmt.Sprintf("in: %q is not a duration such as 30s", given), http.StatusBadRequest)
	case given != "" && notice.In == 0:
		http.Error(w, notice.Kind+" happens at once, and takes no time", http.StatusBadRequest)
	case i.State().Power == Gone:
		http.Error(w, "the instance is terminated; lastcall fake state lists the others, and lastcall fake env moves to one", http.StatusConflict)
	default:
		notice.raise(i, in)
		writeJSON(w, i.State())
	}
}

func (p *Playground) serveMessage(w http.ResponseWriter, r *http.Request) {
	name := cmp.Or(r.URL.Query().Get("queue"), p.Queue.name)
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxMessage))
	switch q := p.cloud.Queue(name); {
	case q == nil:
		http.Error(w, fmt.Sprintf("there is no queue %q; the ready one is %s", name, p.Queue.name), http.StatusNotFound)
	case err != nil || len(body) == 0:
		http.Error(w, "a message has from 1 byte to 1 MiB", http.StatusBadRequest)
	default:
		writeJSON(w, map[string]string{"id": q.Send(string(body))})
	}
}

func (p *Playground) serveObject(w http.ResponseWriter, r *http.Request) {
	if b := p.cloud.Bucket(r.PathValue("bucket")); b != nil {
		if object, ok := b.Object(r.PathValue("key")); ok {
			w.Header().Set("Content-Type", "application/octet-stream")
			_, _ = w.Write(object.Body)
			return
		}
	}
	http.Error(w, "no such object; /fake/state lists them", http.StatusNotFound)
}

// A PlaygroundState is the reply to GET /fake/state.
type PlaygroundState struct {
	Instance  InstanceState          `json:"instance"`
	Instances []InstanceState        `json:"instances"` // all, in the order of launch
	Hooks     []Action               `json:"hooks"`
	Queues    map[string]QueueCounts `json:"queues"`
	Records   []Record               `json:"records"`
	Objects   map[string]int         `json:"objects"` // sizes, by bucket/key
	Webhooks  []string               `json:"webhooks"`
	Calls     map[string]int         `json:"calls"`
}

func (p *Playground) serveState(w http.ResponseWriter, _ *http.Request, i *Instance) {
	c := p.cloud
	state := PlaygroundState{
		Hooks: append([]Action{}, i.Actions()...), Queues: map[string]QueueCounts{},
		Records: []Record{}, Objects: map[string]int{}, Webhooks: []string{},
	}
	for _, each := range p.Instances() {
		state.Instances = append(state.Instances, each.State())
	}
	unlock := c.lock()
	state.Instance, state.Calls = i.state, maps.Clone(c.counts)
	for name, q := range c.queues {
		state.Queues[name] = q.counts()
	}
	for _, id := range slices.Sorted(maps.Keys(c.zones)) {
		for _, record := range c.zones[id].records {
			if record.Type != soa {
				state.Records = append(state.Records, record.Record)
			}
		}
	}
	for name, b := range c.buckets {
		for key, object := range b.objects {
			state.Objects[name+"/"+key] = len(object.Body)
		}
	}
	for _, webhook := range c.webhooks {
		state.Webhooks = append(state.Webhooks, webhook.Body)
	}
	unlock()
	writeJSON(w, state)
}

func writeJSON(w http.ResponseWriter, value any) {
	w.Header().Set("Content-Type", "application/json")
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(value) // a caller that left is not the fake's concern
}

// Control sends a request to the control API of the playground at endpoint, and
// returns the reply. It contacts only loopback, so never the real IMDS.
func Control(ctx context.Context, endpoint, method, path string, body io.Reader) ([]byte, error) {
	base, err := url.Parse(endpoint)
	if err != nil || base.Scheme != "http" || !isLoopback(base.Host) {
		return nil, fmt.Errorf("%s is %q, which is not a fake; start lastcall fake, and set the variables that it prints", EndpointVariable, endpoint)
	}
	req, err := http.NewRequestWithContext(ctx, method, "http://"+base.Host+"/fake/"+path, body)
	if err != nil {
		return nil, err
	}
	client := http.Client{Timeout: 10 * time.Second, CheckRedirect: stayPut}
	resp, err := client.Do(req)
	if err != nil {
		return nil, fmt.Errorf("is lastcall fake running? %w", err)
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the fake answered %s: %s", resp.Status, strings.TrimSpace(string(answer)))
	}
	return answer, err
}

func stayPut(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
