package fake

import (
	"fmt"
	"slices"
	"time"
)

// An EventKind says what changed.
type EventKind string

// The kinds of event, with what Subject holds where it is set.
const (
	Launched          EventKind = "launched"
	ProtectionChanged EventKind = "protection"
	Picked            EventKind = "picked"    // the group chose the instance to go; the Cause
	LifecycleChanged  EventKind = "lifecycle" // the new state
	PowerChanged      EventKind = "power"     // the new Power
	NoticeRaised      EventKind = "notice"    // spot, rebalance or maintenance
	HookOpened        EventKind = "hook_opened"
	HookHeartbeat     EventKind = "hook_heartbeat"
	HookCompleted     EventKind = "hook_completed"
	HookExpired       EventKind = "hook_expired" // for all four, the hook's name
	DesiredChanged    EventKind = "desired"      // the group's name
	MessageChanged    EventKind = "message"      // the message's id
	RecordChanged     EventKind = "record"       // the record's name
	ObjectChanged     EventKind = "object"       // the key
	TargetChanged     EventKind = "target"       // the target's id
	ClusterChanged    EventKind = "cluster"      // the task's or container instance's ARN
	WebhookReceived   EventKind = "webhook"      // the path
)

// An Event is one change in the cloud.
type Event struct {
	Time    time.Time
	Kind    EventKind
	Subject string
	Text    string // a line for people
	// Instance is set if the change is to an instance, with State as it was then.
	Instance *Instance
	State    InstanceState
}

// Observe has f called for every later change: on the goroutine that made it,
// and before the call that made it is answered. f may use the cloud, and may be
// called concurrently.
func (c *Cloud) Observe(f func(Event)) {
	defer c.lock()()
	c.observers = append(slices.Clip(c.observers), f)
}

func (c *Cloud) emit(kind EventKind, subject, format string, args ...any) {
	if len(c.observers) > 0 {
		c.unsent = append(c.unsent, Event{Time: time.Now(), Kind: kind, Subject: subject, Text: fmt.Sprintf(format, args...)})
	}
}

func (i *Instance) emit(kind EventKind, subject, format string, args ...any) {
	if c := i.cloud; len(c.observers) > 0 {
		c.emit(kind, subject, i.id+" "+format, args...)
		event := &c.unsent[len(c.unsent)-1]
		event.Instance, event.State = i, i.state
	}
}

// A Call is one request to an AWS API.
type Call struct {
	Time      time.Time
	Instance  string // the caller's id
	Service   string
	Operation string
	Error     string // the error code, if it was refused
}

// Calls returns the latest calls, oldest first. IMDS requests are only counted.
func (c *Cloud) Calls() []Call {
	defer c.lock()()
	return slices.Clone(c.calls)
}

// Count returns how many requests arrived, failed ones included, under one of
// the names that [Fault.On] takes.
func (c *Cloud) Count(name string) int {
	defer c.lock()()
	return c.counts[name]
}

// Count is [Cloud.Count] for this instance's requests alone.
func (i *Instance) Count(name string) int {
	defer i.cloud.lock()()
	return i.counts[name]
}

func (r *request) count() {
	for _, name := range r.names() {
		r.cloud.counts[name]++
		r.caller.counts[name]++
	}
}

func (r *request) log(code string) {
	c := r.cloud
	if c.opts.CallLog < 0 || !r.signed {
		return
	}
	if len(c.calls) == c.opts.CallLog {
		c.calls = c.calls[1:]
	}
	c.calls = append(c.calls, Call{time.Now(), r.caller.id, r.service, r.operation, code})
}

// A Webhook is a request that the sink received.
type Webhook struct {
	Time        time.Time
	Path        string
	ContentType string
	Body        string
}

// WebhookPath is where an instance's endpoint takes webhooks, as does any path
// under it.
const WebhookPath = "/webhook"

// Webhooks returns what the sink received, oldest first.
func (c *Cloud) Webhooks() []Webhook {
	defer c.lock()()
	return slices.Clone(c.webhooks)
}

func serveWebhook(r *request) (*reply, *apiError) {
	c := r.cloud
	c.webhooks = append(c.webhooks, Webhook{time.Now(), r.URL.Path, r.Header.Get("Content-Type"), string(r.body)})
	c.emit(WebhookReceived, r.URL.Path, "webhook: %.200q", r.body)
	return text("ok"), nil
}
