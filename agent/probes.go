package agent

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/drain"
)

const (
	// unansweredBusy is how long a busy probe that gets no answer counts as busy.
	unansweredBusy = 10 * time.Minute
	// unansweredSystemd is how long entry into service waits for a systemd that does not answer.
	unansweredSystemd = time.Minute
	// systemdInterval is how often systemd is asked, while something waits for it.
	systemdInterval = 250 * time.Millisecond
)

// A Probe names a question that the machine can have asked.
type Probe struct {
	Kind ProbeKind
	Name string
}

func (p Probe) String() string {
	if p.Name == "" {
		return "a question to systemd"
	}
	return fmt.Sprintf("the %s probe %q", p.Kind, p.Name)
}

// A ProbeKind says what a probe is about.
type ProbeKind string

// The kinds. The last two are asked of systemd, where the config has no ready probe.
const (
	BusyProbe    ProbeKind = "busy"
	ReadyProbe   ProbeKind = "ready"
	StartedProbe ProbeKind = "started" // the units of the service steps have finished starting
	BootedProbe  ProbeKind = "booted"
)

// Looks are numbered in the order in which they begin. To ask for a fresh answer, the machine
// notes the number of the next look, and accepts no earlier one. Zero asks for none.
type lookNumber int

type probe struct {
	Probe
	interval time.Duration
	// asks is set if the program has a say in the answer, as it has not in a look at processes.
	asks bool
	call
	begun, answered lookNumber // the last look that has begun, and the last that has answered
	answer          bool
	failingSince    time.Time
}

type probes struct {
	all   []*probe
	looks lookNumber
	// The first look that may end cordon, and the first that may make the instance ready.
	idleFrom, readyFrom lookNumber
}

func newProbes(cfg config.Config) (p probes) {
	for _, busy := range cfg.Busy {
		asks := cmp.Or(busy.Process, busy.ChildrenOf, busy.Unit) == ""
		p.all = append(p.all, &probe{Probe: Probe{BusyProbe, busy.Name}, interval: busy.Interval, asks: asks})
	}
	for _, ready := range cfg.Ready {
		p.all = append(p.all, &probe{Probe: Probe{ReadyProbe, ready.Name}, interval: ready.Interval})
	}
	if slices.ContainsFunc(cfg.Steps, func(spec drain.Spec) bool { return stopsWorkload(&spec) }) {
		p.all = append(p.all, &probe{Probe: Probe{Kind: StartedProbe}, interval: systemdInterval})
	}
	p.all = append(p.all, &probe{Probe: Probe{Kind: BootedProbe}, interval: systemdInterval})
	return p
}

// requireFreshLooks notes the next look in from when a condition begins to hold, and
// clears from when that ends.
func (p *probes) requireFreshLooks(holds bool, from *lookNumber) {
	if !holds {
		*from = 0
	} else if *from == 0 {
		*from = p.looks + 1
	}
}

// yetToAnswer names the probes of a kind that have not given this answer in the look
// numbered from, or a later one.
func (p *probes) yetToAnswer(kind ProbeKind, answer bool, from lookNumber) (names []string) {
	for _, one := range p.all {
		if one.Kind == kind && (one.answered < max(from, 1) || one.answer != answer) {
			names = append(names, one.Name)
		}
	}
	return names
}

// advanceProbes begins the looks that are due. Those of one probe never overlap.
func (m *Machine) advanceProbes() {
	var failure error
	for _, p := range m.probes.all {
		if p.Kind == BusyProbe {
			m.endProbedWork(p)
		}
		wanted, from := m.wantsAnswer(p)
		if !wanted {
			p.failingSince = time.Time{}
			continue
		}
		if !p.failingSince.IsZero() {
			failure = cmp.Or(failure, fmt.Errorf("%s gets no answer: %w", p.Probe, p.err))
		}
		if !p.busy && (p.begun < max(from, 1) || m.reached(p.sent.Add(p.interval))) {
			m.probes.looks++
			p.busy, p.sent, p.begun = true, m.now(), m.probes.looks
			m.do(Look{p.Probe})
		}
	}
	m.fault(problemProbe, failure)
}

// wantsAnswer reports whether anything depends on a probe now, and how fresh a look must be.
func (m *Machine) wantsAnswer(p *probe) (wanted bool, from lookNumber) {
	switch p.Kind {
	case BusyProbe:
		// The saved state, which may have the probe's job already, is taken up once the instance is known.
		mayStart := m.identified() && !m.jobsStopped() && m.place() != api.PlacePooled
		return mayStart || m.jobs.byID[p.jobID()] != nil, m.probes.idleFrom
	case BootedProbe:
		return !p.answer && m.launchAwaitsBoot(), 0
	default:
		return p.Kind == m.readinessKind() && m.probes.readyFrom != 0, m.probes.readyFrom
	}
}

func (e Looked) apply(m *Machine) {
	p := m.probes.all[slices.IndexFunc(m.probes.all, func(p *probe) bool { return p.Probe == e.Probe })]
	p.busy, p.err, p.answered, p.answer = false, e.Err, p.begun, e.Answer
	if e.Err == nil {
		p.failingSince = time.Time{}
	} else {
		// The cautious answer stands in, for a while.
		p.failingSince = cmp.Or(p.failingSince, m.now())
		switch unanswered := m.now().Sub(p.failingSince); p.Kind {
		case BusyProbe:
			p.answer = unanswered < unansweredBusy
		case StartedProbe, BootedProbe:
			p.answer = unanswered >= unansweredSystemd
		}
	}
	if p.Kind == BusyProbe {
		m.countAsJob(p)
	}
}

func (p *probe) jobID() string { return "probe:" + p.Name }

// countAsJob has a busy probe be a job while it is true. The work has begun already, so it
// waits for no protection.
func (m *Machine) countAsJob(p *probe) {
	if m.jobs.byID[p.jobID()] == nil && p.answer && !m.jobsStopped() {
		j := &job{Job: Job{ID: p.jobID(), Started: m.now(), Probe: p.Name}}
		m.jobs.add(j)
		m.saveJob(j)
		m.announceJob(j)
	}
}

// endProbedWork ends the job of a busy probe that is false. A worker that is winding down may
// stop answering in mid-job, and then only its step can tell how the work ends.
func (m *Machine) endProbedWork(p *probe) {
	j, d := m.jobs.byID[p.jobID()], m.state.Drain
	if j == nil || j.Probe == "" || p.answered == 0 || p.answer {
		return
	}
	switch inDoubt := p.asks && d != nil; {
	case inDoubt && d.Quieting():
	case inDoubt && d.QuietRanOut():
		m.endJob(j, api.JobCutOff)
	default:
		m.endJob(j, api.JobFinished)
	}
}

// awaitingIdleProbes reports whether cordon still needs a fresh look at the busy probes.
// Work can begin until the last of its steps and jobs is done, so a look counts only from then.
func (m *Machine) awaitingIdleProbes(othersDone bool) bool {
	m.probes.requireFreshLooks(othersDone, &m.probes.idleFrom)
	return len(m.probes.yetToAnswer(BusyProbe, false, m.probes.idleFrom)) > 0
}
