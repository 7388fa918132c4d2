package fake

import (
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	tokenHeader    = "X-Aws-Ec2-Metadata-Token"
	tokenTTLHeader = "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"
	maxTokenTTL    = 21600
	roleName       = "lastcall-fake"
)

type override struct {
	status int
	body   string
}

// Override has IMDS give this answer for a path, named as in [Fault.On], until
// the returned function is called.
func (i *Instance) Override(path string, status int, body string) (undo func()) {
	defer i.cloud.lock()()
	i.overrides[path] = override{status, body}
	return func() {
		defer i.cloud.lock()()
		delete(i.overrides, path)
	}
}

// InvalidateTokens makes IMDS refuse every token given out so far.
func (i *Instance) InvalidateTokens() {
	defer i.cloud.lock()()
	i.tokenEpoch++
}

func imdsPath(r *request) string {
	switch r.URL.Path {
	case "/latest/api/token":
		return "token"
	case "/latest/dynamic/instance-identity/document":
		return "identity"
	default:
		return strings.TrimSuffix(strings.TrimPrefix(r.URL.Path, "/latest/meta-data/"), "/")
	}
}

func serveIMDS(r *request) (*reply, *apiError) {
	i, path := r.caller, r.operation
	// A token holds all there is to know about it, so none has to be kept.
	prefix := i.id + "." + strconv.Itoa(i.tokenEpoch) + "."
	expiry, ours := strings.CutPrefix(r.Header.Get(tokenHeader), prefix)
	expiryMilli, _ := strconv.ParseInt(expiry, 10, 64)
	left := time.Until(time.UnixMilli(expiryMilli))
	if path != "token" && (!ours || left <= 0) {
		return nil, &apiError{status: http.StatusUnauthorized}
	}
	if forced, ok := i.overrides[path]; ok {
		return text(forced.body).withStatus(forced.status), nil
	}
	if path == "token" {
		return issueToken(r, prefix)
	}
	out := i.metadata(path)
	if out == nil {
		return nil, notFound("", "404 - Not Found")
	}
	return out.with(tokenTTLHeader, strconv.Itoa(int(left.Seconds()))), nil
}

func issueToken(r *request, prefix string) (*reply, *apiError) {
	ttl := number(r.Header.Get(tokenTTLHeader))
	switch {
	case r.Method != http.MethodPut:
		return nil, &apiError{status: http.StatusMethodNotAllowed}
	case r.Header.Get("X-Forwarded-For") != "":
		return nil, &apiError{status: http.StatusForbidden}
	case ttl < 1 || ttl > maxTokenTTL:
		return nil, &apiError{status: http.StatusBadRequest}
	}
	expiry := time.Now().Add(time.Duration(ttl) * time.Second)
	return text(prefix+strconv.FormatInt(expiry.UnixMilli(), 10)).with(tokenTTLHeader, strconv.Itoa(ttl)), nil
}

const instanceType = "m7i.large"

// metadata returns the item at a path, or nil if there is none.
func (i *Instance) metadata(path string) *reply {
	c, s := i.cloud, &i.state
	switch path {
	case "spot/instance-action":
		if i.spot != nil {
			return jsonReply("text/plain", i.spot)
		}
	case "spot/termination-time":
		if i.spot != nil && i.spot.Action == SpotTerminate {
			return text(i.spot.Time)
		}
	case "events/recommendations/rebalance":
		if !i.rebalanced.IsZero() {
			return jsonReply("text/plain", map[string]string{"noticeTime": i.rebalanced.Format(time.RFC3339)})
		}
	case "events/maintenance/scheduled", "events/maintenance/history":
		events := []maintenanceEvent{}
		for _, m := range i.maintenance {
			if m.event.State != "" && (lastPart(path) == "scheduled" || m.event.State != "active") {
				events = append(events, m.event)
			}
		}
		return jsonReply("text/plain", events)
	case "autoscaling/target-lifecycle-state":
		if time.Since(i.launched) >= i.opts.TargetDelay {
			return textIfAny(string(s.Target))
		}
	case "identity":
		return jsonReply("text/plain", map[string]string{
			"accountId": c.opts.Account, "architecture": "x86_64", "availabilityZone": s.Zone, "imageId": "ami-0fa4e000000000000",
			"instanceId": i.id, "instanceType": instanceType, "pendingTime": s.Started.Format(time.RFC3339),
			"privateIp": s.PrivateIP, "region": c.opts.Region, "version": "2017-09-30",
		})
	case "iam/security-credentials/" + roleName:
		return jsonReply("text/plain", map[string]string{
			"Code": "Success", "Type": "AWS-HMAC", "AccessKeyId": "FAKEACCESSKEY", "SecretAccessKey": "fake-secret", "Token": "fake-session",
			"LastUpdated": c.awsNow().Format(time.RFC3339), "Expiration": c.awsNow().Add(6 * time.Hour).Format(time.RFC3339),
		})
	default:
		return textIfAny(i.plainMetadata(path))
	}
	return nil
}

func (i *Instance) plainMetadata(path string) string {
	if key, ok := strings.CutPrefix(path, "tags/instance"); ok && i.opts.TagsInIMDS {
		if key == "" {
			return strings.Join(slices.Sorted(maps.Keys(i.tags())), "\n")
		}
		return i.tags()[key[1:]]
	}
	return map[string]string{
		"iam/security-credentials":    roleName,
		"instance-id":                 i.id,
		"instance-life-cycle":         i.purchase(),
		"instance-type":               instanceType,
		"local-ipv4":                  i.state.PrivateIP,
		"placement/availability-zone": i.state.Zone,
		"placement/region":            i.cloud.opts.Region,
		"public-ipv4":                 i.state.PublicIP,
	}[path]
}

func (i *Instance) purchase() string {
	if i.opts.OnDemand {
		return "on-demand"
	}
	return "spot"
}

func textIfAny(body string) *reply {
	if body == "" {
		return nil
	}
	return text(body)
}
