// Package fake plays IMDSv2 and the AWS APIs that lastcall calls, on their real
// wire formats and with state. It follows AWS, not the daemon.
//
// A [Cloud] is one account in one region. Each [Instance] in it is an
// http.Handler that serves its own IMDS and the AWS APIs: in memory through
// [Instance.Client], also under testing/synctest, or on loopback through
// [Instance.Listen]. Every method is safe for concurrent use.
//
// The package is part of the product, so it imports neither testing nor the
// SDK's service packages.
package fake

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"
)

// Options sets up a Cloud. The zero value is ready to use.
type Options struct {
	Region  string // default us-east-1
	Account string // default 123456789012
	// CallLog is how many of the latest calls [Cloud.Calls] keeps: 1,000 by
	// default, none if negative.
	CallLog int
	// Seed decides which calls a [Fault] with a Fraction hits.
	Seed uint64
	// AutoCreate makes a bucket, queue, zone, record, target group or ECS cluster
	// appear when it is first asked for, so that any config can be rehearsed.
	AutoCreate bool
}

// A Cloud is one AWS account in one region.
type Cloud struct {
	opts Options
	// open ends at Close, and every wait in the cloud with it.
	open context.Context
	end  context.CancelFunc

	// mu guards everything in the cloud. Nothing waits while holding it.
	mu        sync.Mutex
	timers    map[*time.Timer]struct{}
	servers   []func()
	serial    int
	skew      time.Duration
	observers []func(Event)
	unsent    []Event

	chance        *rand.Rand
	faults        []*activeFault
	limits        map[string]*tokenBucket
	policy        *policy
	controlPolicy *policy
	counts        map[string]int
	calls         []Call

	instances    map[string]*Instance
	groups       map[string]*Group
	queues       map[string]*Queue
	zones        map[string]*Zone
	changes      map[string]time.Time // when each Route 53 change is in sync
	buckets      map[string]*Bucket
	targetGroups map[string]*TargetGroup
	clusters     map[string]*cluster
	metrics      []Metric
	webhooks     []Webhook
}

// New returns an empty Cloud. Close it when done.
func New(opts Options) *Cloud {
	opts.Region = cmp.Or(opts.Region, "us-east-1")
	opts.Account = cmp.Or(opts.Account, "123456789012")
	opts.CallLog = cmp.Or(opts.CallLog, 1000)
	open, end := context.WithCancel(context.Background())
	return &Cloud{
		opts:         opts,
		open:         open,
		end:          end,
		timers:       map[*time.Timer]struct{}{},
		chance:       rand.New(rand.NewPCG(opts.Seed, 0)),
		limits:       map[string]*tokenBucket{},
		counts:       map[string]int{},
		instances:    map[string]*Instance{},
		groups:       map[string]*Group{},
		queues:       map[string]*Queue{},
		zones:        map[string]*Zone{},
		changes:      map[string]time.Time{},
		buckets:      map[string]*Bucket{},
		targetGroups: map[string]*TargetGroup{},
		clusters:     map[string]*cluster{},
	}
}

// Standard adds the common case: one Spot instance in service in the group
// "workers", which has the termination hook "lastcall".
func (c *Cloud) Standard() *Instance { return c.standard(nil) }

func (c *Cloud) standard(behind []*TargetGroup) *Instance {
	return c.AddGroup(GroupOptions{Hooks: []Hook{{Name: "lastcall"}}, TargetGroups: behind}).Launch(InstanceOptions{})
}

// Region returns the cloud's region.
func (c *Cloud) Region() string { return c.opts.Region }

// Close ends hung calls, timers and listeners. The state can still be read.
func (c *Cloud) Close() {
	c.mu.Lock()
	c.end()
	for timer := range c.timers {
		c.cancel(timer)
	}
	servers := c.servers
	c.servers = nil
	c.mu.Unlock()
	for _, stop := range servers {
		stop()
	}
}

func (c *Cloud) isClosed() bool { return c.open.Err() != nil }

// SetClockSkew puts AWS's clock, as Date headers and later notices show it,
// this far ahead of the host's.
func (c *Cloud) SetClockSkew(skew time.Duration) {
	defer c.lock()()
	c.skew = skew
}

func (c *Cloud) awsNow() time.Time { return time.Now().Add(c.skew).UTC() }

// lock takes the cloud's lock. The function it returns releases it, and then
// tells the observers what happened meanwhile.
func (c *Cloud) lock() (unlock func()) {
	c.mu.Lock()
	return c.unlock
}

func (c *Cloud) unlock() {
	events, observers := c.unsent, c.observers
	c.unsent = nil
	c.mu.Unlock()
	for _, event := range events {
		for _, observe := range observers {
			observe(event)
		}
	}
}

// after runs f under the lock once d has passed, or at once if d is not positive.
func (c *Cloud) after(d time.Duration, f func()) *time.Timer {
	if d <= 0 {
		f()
		return nil
	}
	if c.isClosed() {
		return nil
	}
	var timer *time.Timer
	timer = time.AfterFunc(d, func() {
		defer c.lock()()
		if _, wanted := c.timers[timer]; wanted {
			delete(c.timers, timer)
			f()
		}
	})
	c.timers[timer] = struct{}{}
	return timer
}

// schedule is after for a timer that takes the place of the one in slot.
func (c *Cloud) schedule(slot **time.Timer, d time.Duration, f func()) {
	c.cancel(*slot)
	// If f ran at once, it may have filled the slot itself.
	if timer := c.after(d, f); timer != nil {
		*slot = timer
	}
}

func (c *Cloud) cancel(timer *time.Timer) {
	if timer != nil {
		timer.Stop()
		delete(c.timers, timer)
	}
}

func (c *Cloud) next() int {
	c.serial++
	return c.serial
}

func (c *Cloud) uuid() string { return fmt.Sprintf("00000000-0000-4000-8000-%012x", c.next()) }

func (c *Cloud) arn(service, resource string) string {
	return "arn:aws:" + service + ":" + c.opts.Region + ":" + c.opts.Account + ":" + resource
}

// orNone resolves an option whose zero means a default and whose negative means none.
func orNone(d, standard time.Duration) time.Duration { return max(cmp.Or(d, standard), 0) }
