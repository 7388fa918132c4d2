package fake

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// SetPolicy has every later call checked against an IAM policy document. With
// nil, as at first, all is allowed. A document that uses more of IAM than the
// fake knows is refused, not half enforced.
func (c *Cloud) SetPolicy(document []byte) error { return c.setPolicy(&c.policy, document) }

// SetServiceControlPolicy is SetPolicy for the organization's policy, which a call
// has to pass as well as the role's.
func (c *Cloud) SetServiceControlPolicy(document []byte) error {
	return c.setPolicy(&c.controlPolicy, document)
}

func (c *Cloud) setPolicy(which **policy, document []byte) error {
	var parsed *policy
	if document != nil {
		parsed = new(policy)
		if err := parsed.read(document); err != nil {
			return fmt.Errorf("read the IAM policy: %w", err)
		}
	}
	defer c.lock()()
	*which = parsed
	return nil
}

type policy struct {
	Version   string
	Statement []statement
}

type statement struct {
	Sid, Effect      string
	Action, Resource oneOrMore
	Condition        map[string]map[string]oneOrMore // by operator and key
}

type oneOrMore []string

func (o *oneOrMore) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte("[")) {
		return json.Unmarshal(data, (*[]string)(o))
	}
	*o = make(oneOrMore, 1)
	return json.Unmarshal(data, &(*o)[0])
}

func (p *policy) read(document []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(document))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(p); err != nil {
		return err
	}
	for _, s := range p.Statement {
		if s.Effect != "Allow" && s.Effect != "Deny" {
			return fmt.Errorf("the effect %q is neither Allow nor Deny", s.Effect)
		}
		for name := range s.Condition {
			if _, known := parseOperator(name); !known {
				return fmt.Errorf("the fake does not know the operator %s", name)
			}
		}
	}
	return nil
}

// conditionKeys are a request's values for conditions, by lower-case key.
type conditionKeys map[string][]string

func (k conditionKeys) add(key string, values ...string) conditionKeys {
	key = strings.ToLower(key)
	k[key] = append(k[key], values...)
	return k
}

func (k conditionKeys) addTags(service string, tags map[string]string) conditionKeys {
	for key, value := range tags {
		k.add("aws:ResourceTag/"+key, value).add(service+":ResourceTag/"+key, value)
	}
	return k
}

// expand replaces the policy variables in a pattern.
func (k conditionKeys) expand(pattern string) string {
	for key, values := range k {
		if strings.Contains(pattern, "${") && len(values) == 1 {
			pattern = regexp.MustCompile(`(?i)\$\{`+regexp.QuoteMeta(key)+`\}`).ReplaceAllLiteralString(pattern, values[0])
		}
	}
	return pattern
}

// authorize checks an action on each resource. One without a prefix is of the request's service.
func (r *request) authorize(action string, keys conditionKeys, resources ...string) *apiError {
	c := r.cloud
	if c.policy == nil && c.controlPolicy == nil {
		return nil
	}
	if !strings.Contains(action, ":") {
		action = r.service + ":" + action
	}
	keys.add("aws:RequestedRegion", r.region).add("ec2:SourceInstanceARN", r.caller.arn())
	for _, resource := range resources {
		keys["aws:arn"] = []string{resource}
		why := cmp.Or(c.controlPolicy.whyDenied("a", "service control", action, resource, keys), c.policy.whyDenied("an", "identity-based", action, resource, keys))
		if why != "" {
			denied := r.api.denied
			denied.message = fmt.Sprintf("User: arn:aws:sts::%s:assumed-role/%s/%s is not authorized to perform: %s on resource: %s %s",
				c.opts.Account, roleName, r.caller.id, action, resource, why)
			return &denied
		}
	}
	return nil
}

// whyDenied returns why a policy of this kind denies a call, as AWS words it, or "".
func (p *policy) whyDenied(article, kind, action, resource string, keys conditionKeys) string {
	if p == nil {
		return ""
	}
	why := fmt.Sprintf("because no %s policy allows the %s action", kind, action)
	for _, s := range p.Statement {
		if s.applies(action, resource, keys) {
			if s.Effect == "Deny" {
				return fmt.Sprintf("with an explicit deny in %s %s policy", article, kind)
			}
			why = ""
		}
	}
	return why
}

func (s statement) applies(action, resource string, keys conditionKeys) bool {
	for name, tests := range s.Condition {
		op, _ := parseOperator(name)
		for key, wanted := range tests {
			if !op.holds(keys[strings.ToLower(key)], wanted, keys) {
				return false
			}
		}
	}
	return slices.ContainsFunc(s.Action, func(p string) bool { return like(strings.ToLower(p), strings.ToLower(action)) }) &&
		slices.ContainsFunc(s.Resource, func(p string) bool { return like(keys.expand(p), resource) })
}

type operator struct {
	forAll, ifExists bool
	match            func(pattern, value string) bool
}

func parseOperator(name string) (op operator, known bool) {
	name, op.forAll = strings.CutPrefix(strings.TrimPrefix(name, "ForAnyValue:"), "ForAllValues:")
	name, op.ifExists = strings.CutSuffix(name, "IfExists")
	switch name {
	case "StringEquals":
		op.match = func(pattern, value string) bool { return pattern == value }
	case "StringEqualsIgnoreCase":
		op.match = strings.EqualFold
	case "StringLike", "ArnLike", "ArnEquals":
		op.match = like
	}
	return op, op.match != nil
}

func (op operator) holds(values, wanted []string, keys conditionKeys) bool {
	matches := 0
	for _, value := range values {
		if slices.ContainsFunc(wanted, func(p string) bool { return op.match(keys.expand(p), value) }) {
			matches++
		}
	}
	if op.forAll {
		return matches == len(values)
	}
	return matches > 0 || op.ifExists && len(values) == 0
}

// like matches IAM's wildcards, * and ?, which cross slashes.
func like(pattern, value string) bool {
	expr := strings.NewReplacer(`\*`, `.*`, `\?`, `.`).Replace(regexp.QuoteMeta(pattern))
	matched, _ := regexp.MatchString(`(?s)^`+expr+`$`, value)
	return matched
}
