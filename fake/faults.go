package fake

import (
	"slices"
	"time"
)

// A FaultKind is a way for a call to go wrong.
type FaultKind string

// The faults that keep a call from taking effect.
const (
	Throttle    FaultKind = "throttle" // as the service does it: mostly HTTP 400
	Deny        FaultKind = "deny"
	ServerError FaultKind = "server_error" // HTTP 503
	Reset       FaultKind = "reset"        // the connection breaks
	Hang        FaultKind = "hang"         // no answer; a reset once the fault is cleared
	NoAction    FaultKind = "no_action"    // Auto Scaling finds no open hook, as can happen just after one opens
)

// The faults despite which a call takes effect.
const (
	Delay       FaultKind = "delay"        // it arrives late, even if the caller has given up
	DelayAnswer FaultKind = "delay_answer" // it arrives at once, and its answer late
	LoseAnswer  FaultKind = "lose_answer"  // then Reset
	HangAnswer  FaultKind = "hang_answer"  // then Hang
)

// A Fault makes calls go wrong.
type Fault struct {
	// On names the calls. It is a service (imds, autoscaling, sqs, route53, s3,
	// elasticloadbalancing, ecs, ecs-agent, ec2, cloudwatch, webhook), "aws" for
	// all AWS APIs, an operation (SetInstanceProtection), or an IMDS path under
	// meta-data (spot/instance-action), "token" or "identity". Empty is every call.
	On       string
	Kind     FaultKind
	Skip     int           // let this many calls pass first
	Times    int           // hit this many calls; zero is until cleared
	Fraction float64       // hit this share of the calls; zero is all
	Delay    time.Duration // for Delay and DelayAnswer
}

type activeFault struct {
	Fault
	hits    int
	cleared chan struct{}
}

// Inject switches a fault on, and returns the function that switches it off.
// Where several faults match a call, the oldest hits it.
func (c *Cloud) Inject(fault Fault) (clearFault func()) {
	defer c.lock()()
	active := &activeFault{Fault: fault, cleared: make(chan struct{})}
	c.faults = append(c.faults, active)
	return func() {
		defer c.lock()()
		if n := slices.Index(c.faults, active); n >= 0 {
			c.faults = slices.Delete(c.faults, n, n+1)
			close(active.cleared)
		}
	}
}

// ClearFaults switches every fault off.
func (c *Cloud) ClearFaults() {
	defer c.lock()()
	for _, active := range c.faults {
		close(active.cleared)
	}
	c.faults = nil
}

// faultFor returns the fault that hits r, or one of no kind.
func (c *Cloud) faultFor(r *request) activeFault {
	for _, f := range c.faults {
		switch {
		case f.On != "" && !slices.Contains(r.names(), f.On):
		case f.Times > 0 && f.hits >= f.Times:
		case f.Skip > 0:
			f.Skip--
		case f.Fraction > 0 && c.chance.Float64() >= f.Fraction:
		default:
			f.hits++
			return *f
		}
	}
	return activeFault{}
}

// SetRateLimit throttles a service, for all instances together, with a bucket of
// burst calls that refills at perSecond. A burst of zero lifts the limit, and no
// service has one at first. Route 53's own is 50 and 10.
func (c *Cloud) SetRateLimit(service string, burst int, perSecond float64) {
	defer c.lock()()
	delete(c.limits, service)
	if burst > 0 {
		c.limits[service] = &tokenBucket{size: float64(burst), tokens: float64(burst), rate: perSecond, filled: time.Now()}
	}
}

type tokenBucket struct {
	size, tokens, rate float64
	filled             time.Time
}

func (b *tokenBucket) take() bool {
	if b == nil {
		return true
	}
	now := time.Now()
	b.tokens, b.filled = min(b.size, b.tokens+now.Sub(b.filled).Seconds()*b.rate), now
	if b.tokens < 1 {
		return false
	}
	b.tokens--
	return true
}
