package fake

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
)

func ec2API() api {
	ec2 := queryAPI(serveEC2)
	ec2.refuse = func(_ *request, e *apiError) *reply {
		return xmlReply("Response", struct {
			Error xmlError `xml:"Errors>Error"`
		}{xmlError{e.code, e.message}}).withStatus(e.status)
	}
	ec2.throttled = apiError{http.StatusServiceUnavailable, "RequestLimitExceeded", "Request limit exceeded."}
	ec2.denied = apiError{http.StatusForbidden, "UnauthorizedOperation", notAuthorized}
	return ec2
}

func serveEC2(r *request) (*reply, *apiError) {
	switch r.operation {
	case "TerminateInstances":
		return terminateInstances(r)
	case "DescribeTags":
		return describeTags(r)
	default:
		return nil, r.unknownOperation()
	}
}

func (r *request) dryRun() *apiError {
	if r.form.Get("DryRun") == "true" {
		return &apiError{http.StatusPreconditionFailed, "DryRunOperation", "Request would have succeeded, but DryRun flag is set."}
	}
	return nil
}

func terminateInstances(r *request) (*reply, *apiError) {
	ids := r.list("InstanceId.#")
	for _, id := range ids {
		i := r.cloud.instances[id]
		if i == nil {
			return nil, badRequest("InvalidInstanceID.NotFound", "The instance ID '%s' does not exist", id)
		}
		if err := r.authorize(r.operation, conditionKeys{}.addTags("ec2", i.tags()).add("ec2:InstanceID", id), i.arn()); err != nil {
			return nil, err
		}
	}
	if err := r.dryRun(); err != nil {
		return nil, err
	}
	type xmlChange struct {
		ID    string `xml:"instanceId"`
		State string `xml:"currentState>name"`
	}
	var out struct {
		Changes []xmlChange `xml:"instancesSet>item"`
	}
	for _, id := range ids {
		r.cloud.instances[id].setPower(Gone)
		out.Changes = append(out.Changes, xmlChange{id, "shutting-down"})
	}
	return xmlReply("TerminateInstancesResponse", out), nil
}

func describeTags(r *request) (*reply, *apiError) {
	if err := r.authorize(r.operation, conditionKeys{}, "*"); err != nil {
		return nil, err
	}
	if err := r.dryRun(); err != nil {
		return nil, err
	}
	filters := map[string][]string{}
	for n, name := range r.list("Filter.#.Name") {
		filters[name] = r.list(fmt.Sprintf("Filter.%d.Value.#", n+1))
	}
	ids := filters["resource-id"]
	if ids == nil {
		ids = slices.Sorted(maps.Keys(r.cloud.instances))
	}
	type xmlResourceTag struct {
		ID    string `xml:"resourceId"`
		Type  string `xml:"resourceType"`
		Key   string `xml:"key"`
		Value string `xml:"value"`
	}
	var out struct {
		Tags []xmlResourceTag `xml:"tagSet>item"`
	}
	for _, id := range ids {
		if i := r.cloud.instances[id]; i != nil {
			tags := i.tags()
			for _, key := range slices.Sorted(maps.Keys(tags)) {
				if filters["key"] == nil || slices.ContainsFunc(filters["key"], func(pattern string) bool { return like(pattern, key) }) {
					out.Tags = append(out.Tags, xmlResourceTag{id, "instance", key, tags[key]})
				}
			}
		}
	}
	return xmlReply("DescribeTagsResponse", out), nil
}
