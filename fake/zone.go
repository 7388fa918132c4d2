package fake

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// ZoneOptions sets up a Route 53 hosted zone, whose SOA record is that of example.com.
type ZoneOptions struct {
	ID          string        // default Z0123456789
	Propagation time.Duration // how long a change is PENDING
	// Busy is how long after a change the next gets PriorRequestNotComplete.
	Busy time.Duration
	// BatchErrors picks the other of InvalidChangeBatch's two wire shapes, whose
	// text the SDK puts in Messages and not in Message.
	BatchErrors bool
}

// A Record is a resource record set.
type Record struct {
	Name          string   `json:"name"`
	Type          string   `json:"type"` // default A
	SetIdentifier string   `json:"set_identifier,omitempty" xml:",omitempty"`
	Weight        *int64   `json:"weight,omitempty"`
	Region        string   `json:"region,omitempty" xml:",omitempty"`
	Failover      string   `json:"failover,omitempty" xml:",omitempty"`
	MultiValue    bool     `json:"multi_value,omitempty" xml:"MultiValueAnswer,omitempty"`
	TTL           int64    `json:"ttl"`
	Values        []string `json:"values" xml:"-"`
	Alias         *Alias   `json:"alias,omitempty" xml:"AliasTarget"`
	HealthCheck   string   `json:"health_check,omitempty" xml:"HealthCheckId,omitempty"`
}

// An Alias is what an alias record points at.
type Alias struct {
	ZoneID               string `xml:"HostedZoneId"`
	DNSName              string
	EvaluateTargetHealth bool
}

// A Zone is a hosted zone.
type Zone struct {
	cloud   *Cloud
	opts    ZoneOptions
	records []*sortedRecord
	changed time.Time
	seeded  map[string]bool // the names that AutoCreate has added, if it made the zone
}

type sortedRecord struct {
	key string
	Record
}

const soa = "SOA"

// AddZone creates a hosted zone that has only Route 53's default SOA record. The API lists
// that, and Put can replace it, but Records and Values leave it out.
func (c *Cloud) AddZone(opts ZoneOptions) *Zone {
	defer c.lock()()
	return c.addZone(opts)
}

func (c *Cloud) addZone(opts ZoneOptions) *Zone {
	opts.ID = cmp.Or(lastPart(opts.ID), "Z0123456789")
	z := &Zone{cloud: c, opts: opts}
	z.put(Record{
		Name: "example.com", Type: soa, TTL: 900,
		Values: []string{"ns-1.awsdns-00.com. awsdns-hostmaster.amazon.com. 1 7200 900 1209600 86400"},
	}.normal())
	c.zones[opts.ID] = z
	return z
}

// ID returns the zone's id.
func (z *Zone) ID() string { return z.opts.ID }

// Put adds records, or replaces those of the same name, type and set identifier.
func (z *Zone) Put(records ...Record) {
	defer z.cloud.lock()()
	for _, record := range records {
		z.put(record.normal())
	}
}

// Records returns all records in Route 53's order, with names as it spells them.
func (z *Zone) Records() (all []Record) {
	defer z.cloud.lock()()
	for _, r := range z.records {
		if r.Type != soa {
			all = append(all, r.normal())
		}
	}
	return all
}

// Values returns the sorted values of all records of a name.
func (z *Zone) Values(name string) (values []string) {
	defer z.cloud.lock()()
	name = normalName(name)
	n, _ := z.find(Record{Name: name})
	for ; n < len(z.records) && z.records[n].Name == name; n++ {
		if z.records[n].Type != soa {
			values = append(values, z.records[n].Values...)
		}
	}
	slices.Sort(values)
	return values
}

func (r Record) normal() Record {
	r.Name, r.Type, r.Values = normalName(r.Name), cmp.Or(r.Type, "A"), slices.Clone(r.Values)
	return r
}

// normalName spells a name as Route 53 does: lower case, a final dot, and octal
// escapes for all but letters, digits, hyphens and underscores.
func normalName(name string) string {
	var out strings.Builder
	name = strings.TrimSuffix(name, ".")
	for n := 0; n < len(name); n++ {
		b := name[n]
		if b == '\\' && n+3 < len(name) {
			if code, err := strconv.ParseUint(name[n+1:n+4], 8, 8); err == nil {
				b, n = byte(code), n+3
			}
		}
		switch {
		case b >= 'A' && b <= 'Z':
			out.WriteByte(b - 'A' + 'a')
		case b >= 'a' && b <= 'z', b >= '0' && b <= '9', b == '-', b == '_', b == '.':
			out.WriteByte(b)
		default:
			fmt.Fprintf(&out, `\%03o`, b)
		}
	}
	return out.String() + "."
}

// sortKey orders records by reversed labels, then type, then set identifier.
func (r Record) sortKey() string {
	labels := strings.Split(r.Name, ".")
	slices.Reverse(labels)
	return strings.Join(labels, ".") + ".\x00" + r.Type + "\x00" + r.SetIdentifier
}

func (z *Zone) find(r Record) (int, bool) {
	return slices.BinarySearchFunc(z.records, r.sortKey(), func(r *sortedRecord, key string) int { return strings.Compare(r.key, key) })
}

func (z *Zone) put(r Record) {
	n, exists := z.find(r)
	if !exists {
		z.records = slices.Insert(z.records, n, nil)
	}
	z.records[n] = &sortedRecord{r.sortKey(), r}
}
