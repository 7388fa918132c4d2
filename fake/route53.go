package fake

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"
)

func route53API() api {
	route53 := queryAPI(serveRoute53)
	route53.operation = func(r *request) string {
		switch listing := strings.HasSuffix(strings.TrimSuffix(r.URL.Path, "/"), "/rrset"); {
		case strings.HasPrefix(r.URL.Path, "/2013-04-01/change/"):
			return "GetChange"
		case listing && r.Method == http.MethodGet:
			return "ListResourceRecordSets"
		case listing:
			return "ChangeResourceRecordSets"
		default:
			return r.URL.Path
		}
	}
	usual := route53.refuse
	route53.refuse = func(r *request, e *apiError) *reply {
		if e.code != "InvalidChangeBatch" || !r.cloud.zones[route53ID(r)].opts.BatchErrors {
			return usual(r, e)
		}
		return xmlReply(e.code, struct {
			Message string `xml:"Messages>Message"`
		}{e.message}).withStatus(e.status)
	}
	return route53
}

// route53ID returns the id in /2013-04-01/hostedzone/ID/… or /2013-04-01/change/ID.
func route53ID(r *request) string {
	if parts := strings.Split(r.URL.Path, "/"); len(parts) > 3 {
		return parts[3]
	}
	return ""
}

type xmlValue struct{ Value string }

type xmlRecord struct {
	Record
	Values []xmlValue `xml:"ResourceRecords>ResourceRecord"`
}

type recordChange struct {
	Action string
	Set    xmlRecord `xml:"ResourceRecordSet"`
}

func (c recordChange) record() Record {
	record := c.Set.normal()
	for _, v := range c.Set.Values {
		record.Values = append(record.Values, v.Value)
	}
	return record
}

func serveRoute53(r *request) (*reply, *apiError) {
	c, id := r.cloud, route53ID(r)
	var batch struct {
		Changes []recordChange `xml:"ChangeBatch>Changes>Change"`
	}
	resource, keys := "arn:aws:route53:::hostedzone/"+id, conditionKeys{}
	switch r.operation {
	case "GetChange":
		resource = "arn:aws:route53:::change/" + id
	case "ChangeResourceRecordSets":
		if err := xml.Unmarshal(r.body, &batch); err != nil || len(batch.Changes) == 0 {
			return nil, badRequest("InvalidInput", "Invalid XML: the change batch is empty or cannot be read")
		}
		for _, change := range batch.Changes {
			keys.add("route53:ChangeResourceRecordSetsActions", change.Action).
				add("route53:ChangeResourceRecordSetsRecordTypes", change.Set.Type).
				add("route53:ChangeResourceRecordSetsNormalizedRecordNames", strings.TrimSuffix(normalName(change.Set.Name), "."))
		}
	case "ListResourceRecordSets":
	default:
		return nil, r.unknownOperation()
	}
	if err := r.authorize(r.operation, keys, resource); err != nil {
		return nil, err
	}
	if r.operation == "GetChange" {
		return changeInfo(r, id)
	}
	z := c.zones[id]
	if z == nil && c.opts.AutoCreate {
		z = c.addZone(ZoneOptions{ID: id})
		z.seeded = map[string]bool{}
	}
	switch {
	case z == nil:
		return nil, notFound("NoSuchHostedZone", "No hosted zone found with ID: %s", id)
	case len(batch.Changes) > 0:
		return z.change(r, batch.Changes)
	default:
		return z.list(r)
	}
}

func changeInfo(r *request, id string) (*reply, *apiError) {
	inSync, ok := r.cloud.changes[id]
	if !ok {
		return nil, notFound("NoSuchChange", "Could not find resource with ID: %s", id)
	}
	status := "INSYNC"
	if r.operation != "GetChange" || time.Now().Before(inSync) {
		status = "PENDING"
	}
	return xmlReply(r.operation+"Response", struct {
		ID     string `xml:"ChangeInfo>Id"`
		Status string `xml:"ChangeInfo>Status"`
	}{"/change/" + id, status}), nil
}

func (z *Zone) list(r *request) (*reply, *apiError) {
	query, start := r.URL.Query(), 0
	if name := query.Get("name"); name != "" {
		from := Record{Name: normalName(name), Type: query.Get("type"), SetIdentifier: query.Get("identifier")}
		z.seed(from, r.caller)
		start, _ = z.find(from)
	} else if query.Has("type") {
		return nil, badRequest("InvalidInput", "The input is not valid: a type needs a name.")
	}
	var out struct {
		Records                                              []xmlRecord `xml:"ResourceRecordSets>ResourceRecordSet"`
		IsTruncated                                          bool
		MaxItems                                             int
		NextRecordName, NextRecordType, NextRecordIdentifier string `xml:",omitempty"`
	}
	out.MaxItems = max(pageSize(query.Get("maxitems"), 300, 300), 1)
	for _, record := range z.records[start:] {
		if len(out.Records) == out.MaxItems {
			out.IsTruncated, out.NextRecordName, out.NextRecordType, out.NextRecordIdentifier = true, record.Name, record.Type, record.SetIdentifier
			break
		}
		listed := xmlRecord{Record: record.Record}
		for _, value := range record.Values {
			listed.Values = append(listed.Values, xmlValue{value})
		}
		out.Records = append(out.Records, listed)
	}
	return xmlReply("ListResourceRecordSetsResponse", out), nil
}

// seed gives a zone that AutoCreate made the record that its caller looks for.
func (z *Zone) seed(wanted Record, caller *Instance) {
	if z.seeded == nil || z.seeded[wanted.Name] || wanted.Type == soa {
		return
	}
	z.seeded[wanted.Name] = true
	wanted.Type, wanted.TTL, wanted.MultiValue = cmp.Or(wanted.Type, "A"), 1, wanted.SetIdentifier != ""
	wanted.Values = strings.Fields(caller.state.PrivateIP + " " + caller.state.PublicIP)
	z.put(wanted)
}

// change applies a batch, all or nothing.
func (z *Zone) change(r *request, changes []recordChange) (*reply, *apiError) {
	if time.Since(z.changed) < z.opts.Busy {
		return nil, badRequest("PriorRequestNotComplete", "The request was rejected because Route 53 was still processing a prior request.")
	}
	staged, values := map[string]*Record{}, 0 // nil is deleted
	for _, change := range changes {
		record := change.record()
		current, touched := staged[record.sortKey()]
		if n, exists := z.find(record); exists && !touched {
			current = &z.records[n].Record
		}
		if values += len(record.Values); change.Action == "UPSERT" {
			values += len(record.Values)
		}
		if problem := checkChange(change.Action, record, current, values); problem != "" {
			return nil, badRequest("InvalidChangeBatch", "%s", problem)
		}
		if staged[record.sortKey()] = &record; change.Action == "DELETE" {
			staged[record.sortKey()] = nil
		}
	}
	if problem := z.checkPolicies(staged); problem != "" {
		return nil, badRequest("InvalidChangeBatch", "%s", problem)
	}
	c := z.cloud
	for _, change := range changes {
		record := change.record()
		if change.Action == "DELETE" {
			n, _ := z.find(record)
			z.records = slices.Delete(z.records, n, n+1)
		} else {
			z.put(record)
		}
		c.emit(RecordChanged, record.Name, "zone %s: %s %s %s %s", z.opts.ID, change.Action, record.Name, record.Type, record.Values)
	}
	id := fmt.Sprintf("C%013d", c.next())
	z.changed, c.changes[id] = time.Now(), time.Now().Add(z.opts.Propagation)
	return changeInfo(r, id)
}

// checkPolicies refuses a batch that would leave a name and type with two routing policies.
func (z *Zone) checkPolicies(staged map[string]*Record) string {
	type group struct{ name, recordType string }
	policies := map[group]string{}
	for _, record := range staged {
		if record == nil {
			continue
		}
		g := group{record.Name, record.Type}
		first, _ := z.find(Record{Name: g.name, Type: g.recordType})
		for _, kept := range z.records[first:] {
			if (group{kept.Name, kept.Type}) != g || policies[g] != "" {
				break
			}
			if _, touched := staged[kept.key]; !touched {
				policies[g] = kept.policy()
			}
		}
		if policies[g] = cmp.Or(policies[g], record.policy()); policies[g] != record.policy() {
			return fmt.Sprintf("RRSet with DNS name %s, type %s cannot be created because a %s rrset exists with the same name and type.", g.name, g.recordType, policies[g])
		}
	}
	return ""
}

func (r Record) policy() string {
	switch {
	case r.Weight != nil:
		return "weighted"
	case r.Region != "":
		return "latency"
	case r.Failover != "":
		return "failover"
	case r.MultiValue:
		return "multivalue answer"
	}
	return "simple"
}

// checkChange returns what Route 53 says against a change, if anything.
func checkChange(action string, record Record, current *Record, valuesSoFar int) string {
	set := fmt.Sprintf("resource record set [name='%s', type='%s'", record.Name, record.Type)
	if record.SetIdentifier != "" {
		set += fmt.Sprintf(", set-identifier='%s'", record.SetIdentifier)
	}
	set += "]"
	record.Values = slices.Sorted(slices.Values(record.Values))
	switch {
	case len(record.Values) == 0 && record.Alias == nil:
		return "Invalid request: Expected exactly one of [AliasTarget, all of [TTL, and ResourceRecords]], but found none"
	case len(slices.Compact(slices.Clone(record.Values))) < len(record.Values):
		return "Duplicate Resource Record in " + set
	case len(record.Values) > 400 || valuesSoFar > 1000:
		return "Number of records limit exceeded."
	case action != "DELETE" && len(record.Values) > 1 && (record.Type == "CNAME" || record.MultiValue):
		return "The " + set + " does not contain exactly one resource record"
	case action == "CREATE" && current != nil:
		return "Tried to create " + set + " but it already exists"
	case action != "DELETE":
		return ""
	case current == nil:
		return "Tried to delete " + set + " but it was not found"
	}
	held := *current
	held.Values = slices.Sorted(slices.Values(held.Values))
	if !reflect.DeepEqual(held, record) {
		return "Tried to delete " + set + " but the values provided do not match the current values"
	}
	return ""
}
