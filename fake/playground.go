package fake

import (
	"fmt"
	"maps"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// A Playground is what `lastcall fake` serves: instances in the standard group, a bucket,
// a queue and a zone, and a control API under /fake/. docs/fake.md describes it.
type Playground struct {
	Bucket *Bucket
	Queue  *Queue
	Zone   *Zone

	cloud *Cloud
	dir   string // for the daemons' sockets and state

	mu        sync.Mutex
	host      string // the loopback address that it listens on
	endpoints map[*Instance]string
}

// PlaygroundRecord is the record that holds a playground's first instances.
const PlaygroundRecord = "workers.example.com"

// NewPlayground adds a playground to a cloud, with this many instances to begin with.
func NewPlayground(c *Cloud, instances int, dir string) *Playground {
	var behind []*TargetGroup
	if c.opts.AutoCreate { // no request names the group's own target group, so none could create it
		behind = append(behind, c.AddTargetGroup(TargetGroupOptions{Delay: time.Second}))
	}
	first := c.standard(behind)
	record := Record{Name: PlaygroundRecord, TTL: 5, Values: []string{first.State().PrivateIP}}
	for range instances - 1 {
		record.Values = append(record.Values, first.Group().Launch(InstanceOptions{}).State().PrivateIP)
	}
	p := &Playground{
		Bucket: c.AddBucket(BucketOptions{}), Queue: c.AddQueue(QueueOptions{}), Zone: c.AddZone(ZoneOptions{}),
		cloud: c, dir: dir, endpoints: map[*Instance]string{},
	}
	p.Zone.Put(record)
	return p
}

// Instances returns every instance that there has been, in the order of launch. Users count them from 1.
func (p *Playground) Instances() []*Instance {
	defer p.cloud.lock()()
	return slices.SortedFunc(maps.Values(p.cloud.instances), func(a, b *Instance) int { return strings.Compare(a.id, b.id) })
}

// Listen serves the first instance on a loopback address, and returns the endpoint.
// Each other one gets a free port when its variables are first asked for.
func (p *Playground) Listen(address string) (string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.host, _, _ = net.SplitHostPort(address) // listen refuses a bad one
	return p.listen(p.Instances()[0], address)
}

func (p *Playground) listen(i *Instance, address string) (_ string, err error) {
	control := p.controlAPI(i)
	p.endpoints[i], err = p.cloud.listen(address, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A signed request under /fake/ is for a bucket of that name.
		if strings.HasPrefix(r.URL.Path, "/fake/") && r.Header.Get("Authorization") == "" {
			control.ServeHTTP(w, r)
		} else {
			i.ServeHTTP(w, r)
		}
	}))
	return p.endpoints[i], err
}

// Variables returns the environment that puts a process on an instance.
func (p *Playground) Variables(i *Instance) ([]string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.endpoints[i] == "" {
		if _, err := p.listen(i, net.JoinHostPort(p.host, "0")); err != nil {
			return nil, err
		}
	}
	n := slices.Index(p.Instances(), i) + 1
	return append(p.cloud.Environment(p.endpoints[i]),
		"LASTCALL_SOCKET="+filepath.Join(p.dir, fmt.Sprint("lastcall-", n, ".sock")), "LASTCALL_STATE_DIR="+filepath.Join(p.dir, fmt.Sprint("state-", n)),
		"FAKE_INSTANCE_ID="+i.id, "FAKE_BUCKET="+p.Bucket.Name(), "FAKE_QUEUE_URL="+p.Queue.URL(), "FAKE_ZONE_ID="+p.Zone.ID(),
		"FAKE_RECORD="+PlaygroundRecord, "FAKE_WEBHOOK_URL="+p.endpoints[i]+WebhookPath,
	), nil
}
