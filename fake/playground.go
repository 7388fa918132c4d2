package fake

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
)

// A Playground is what `lastcall fake` serves: the standard instance, a bucket,
// a queue and a zone, and a control API under /fake/. docs/fake.md describes it.
type Playground struct {
	*Instance
	Bucket *Bucket
	Queue  *Queue
	Zone   *Zone
}

// PlaygroundRecord is the record that holds a playground's instance.
const PlaygroundRecord = "workers.example.com"

// NewPlayground adds a playground to a cloud.
func NewPlayground(c *Cloud) *Playground {
	var behind []*TargetGroup
	if c.opts.AutoCreate { // no request names the group's own target group, so none could create it
		behind = append(behind, c.AddTargetGroup(TargetGroupOptions{Delay: time.Second}))
	}
	p := &Playground{c.standard(behind), c.AddBucket(BucketOptions{}), c.AddQueue(QueueOptions{}), c.AddZone(ZoneOptions{})}
	p.Zone.Put(Record{Name: PlaygroundRecord, TTL: 5, Values: []string{p.State().PrivateIP}})
	return p
}

// Listen is [Instance.Listen] with the control API.
func (p *Playground) Listen(address string) (string, error) {
	control := http.NewServeMux()
	control.HandleFunc("GET /fake/state", p.serveState)
	control.HandleFunc("GET /fake/objects/{bucket}/{key...}", p.serveObject)
	control.HandleFunc("POST /fake/notices/{kind}", p.serveNotice)
	control.HandleFunc("POST /fake/messages", p.serveMessage)
	return p.cloud.listen(address, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A signed request under /fake/ is for a bucket of that name.
		if strings.HasPrefix(r.URL.Path, "/fake/") && r.Header.Get("Authorization") == "" {
			control.ServeHTTP(w, r)
		} else {
			p.ServeHTTP(w, r)
		}
	}))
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

func (p *Playground) serveNotice(w http.ResponseWriter, r *http.Request) {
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
	case p.State().Power == Gone:
		http.Error(w, "the instance is terminated; start lastcall fake again for a new one", http.StatusConflict)
	default:
		notice.raise(p.Instance, in)
		writeJSON(w, p.State())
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
	Instance InstanceState          `json:"instance"`
	Hooks    []Action               `json:"hooks"`
	Queues   map[string]QueueCounts `json:"queues"`
	Records  []Record               `json:"records"`
	Objects  map[string]int         `json:"objects"` // sizes, by bucket/key
	Webhooks []string               `json:"webhooks"`
	Calls    map[string]int         `json:"calls"`
}

func (p *Playground) serveState(w http.ResponseWriter, _ *http.Request) {
	c := p.cloud
	state := PlaygroundState{
		Hooks: append([]Action{}, p.Actions()...), Queues: map[string]QueueCounts{},
		Records: []Record{}, Objects: map[string]int{}, Webhooks: []string{},
	}
	unlock := c.lock()
	state.Instance, state.Calls = p.state, maps.Clone(c.counts)
	for name, q := range c.queues {
		state.Queues[name] = q.counts()
	}
	for _, id := range slices.Sorted(maps.Keys(c.zones)) {
		for _, record := range c.zones[id].records {
			state.Records = append(state.Records, record.Record)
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
