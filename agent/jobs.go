package agent

import (
	"cmp"
	"slices"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/when"
)

const (
	// reconnectWindow is how long a restarted daemon holds a job for its holder.
	reconnectWindow = time.Minute
	// unknownHolderWindow is how long after a start the holders of jobs that were not saved
	// may take to turn up. They try ten times a second.
	unknownHolderWindow = 2 * time.Second
	// sweepGap is the least time between two searches for expired jobs.
	sweepGap = 100 * time.Millisecond
)

// A job lasts while it has a holder, a ttl that has not run out, or a holder who
// may still reconnect.
type job struct {
	Job
	holders      []Client
	awaitHolder  time.Time
	toldToPause  bool
	alsoFinished int
	problem      string    // what a consumer says is wrong with it
	killAt       time.Time // what its stop event said; zero before one
}

// ends returns when a job with no holder is over.
func (j *job) ends() time.Time { return when.Latest(j.Expires, j.awaitHolder) }

type jobTable struct {
	byID      map[string]*job
	byHolder  map[Client]*job
	consumers map[string]*job
	held      int // jobs that have a holder, or wait for one
	returning int // messages on their way back to their queue
	nextSweep time.Time
	// admittingSince is since when clients have been let in.
	admittingSince time.Time
	// inherits is set if an earlier process may have granted jobs that still run.
	inherits bool
	// stopsPlanned is the time that jobs were last held to, and nextStop when the next is due.
	stopsPlanned drain.Slot
	nextStop     time.Time
}

func newJobTable(inherits bool) jobTable {
	return jobTable{inherits: inherits, byID: map[string]*job{}, byHolder: map[Client]*job{}, consumers: map[string]*job{}}
}

// working counts the jobs that are not consumers.
func (t *jobTable) working() int { return len(t.byID) - len(t.consumers) }

func (t *jobTable) add(j *job) {
	t.byID[j.ID] = j
	if j.Consumer {
		t.consumers[j.ID] = j
	}
}

func (t *jobTable) setHeld(j *job, held bool) {
	if j.Held != held {
		if j.Held = held; held {
			t.held++
		} else {
			t.held--
		}
	}
}

func (t *jobTable) remove(j *job) {
	t.setHeld(j, false)
	delete(t.byID, j.ID)
	delete(t.consumers, j.ID)
	for _, holder := range j.holders {
		delete(t.byHolder, holder)
	}
}

// grant starts or renews the job.
func (m *Machine) grant(a admission) {
	j, renewed := m.jobs.byID[a.ID]
	switch {
	case !renewed:
		j = &job{Job: Job{ID: a.ID, UID: a.UID, Started: m.now(), Consumer: a.Consumer}}
		m.jobs.add(j)
	case !j.ownedBy(a.UID):
		m.refuse(a, notYours(j))
		return
	case j.Probe != "":
		m.refuse(a, api.Errorf(api.CodeConflict, "the id %q is a busy probe's", a.ID))
		return
	case j.Consumer != a.Consumer:
		m.refuse(a, api.Errorf(api.CodeConflict, "a job and a consumer cannot share the id %q", a.ID))
		return
	}
	if a.Hold {
		j.holders, j.awaitHolder, j.toldToPause = append(j.holders, a.Client), time.Time{}, false
		m.jobs.byHolder[a.Client] = j
		m.jobs.setHeld(j, true)
	} else {
		a.Origin.Process = cmp.Or(a.Origin.Process, j.Origin.Process) // a renewal need not repeat it
		j.Expires, j.Origin = m.now().Add(time.Duration(a.TTL)), a.Origin
		m.watchOrigin(j)
		m.jobs.nextSweep = when.Earliest(m.jobs.nextSweep, j.Expires)
	}
	j.Grace, j.problem = max(j.Grace, a.Grace), a.Problem
	if a.SQS != nil {
		if j.Message != nil && *j.Message != *a.SQS {
			m.do(ReleaseMessage{Job: j.ID, Message: *j.Message})
		}
		j.Message = a.SQS
		m.do(KeepMessage{*a.SQS})
	}
	m.saveJob(j)

	protected := m.protection.confirmed()
	m.do(Answer{Client: a.Client, Grant: api.Grant{Type: api.EventGranted, ID: j.ID, Protected: protected, Renewed: renewed, Expires: j.Expires}})
	if !renewed && !j.Consumer {
		m.announceJob(j)
	}
	if a.Hold {
		m.catchUp(a.Client, j)
	}
}

func (j *job) ownedBy(uid uint32) bool { return uid == 0 || uid == j.UID }

func notYours(j *job) *api.Error {
	return api.Errorf(api.CodeForbidden, "the job %q belongs to the user with uid %d", j.ID, j.UID)
}

func (m *Machine) resumeJob(saved Job) {
	probed := slices.ContainsFunc(m.cfg.Busy, func(p config.Probe) bool { return p.Name == saved.Probe })
	if _, taken := m.jobs.byID[saved.ID]; taken || (saved.Probe != "" && !probed) {
		return
	}
	j := &job{Job: saved}
	j.Held = false
	m.jobs.add(j)
	if saved.Held {
		m.jobs.setHeld(j, true)
		j.awaitHolder = m.now().Add(reconnectWindow)
	}
	m.jobs.nextSweep = m.now()
	m.watchOrigin(j)
	if j.Message != nil {
		m.do(KeepMessage{*j.Message})
	}
}

func (e JobEnded) apply(m *Machine) { m.do(Answer{Client: e.Client, Refusal: m.finishJob(e)}) }

func (m *Machine) finishJob(e JobEnded) *api.Error {
	outcome := cmp.Or(e.Outcome, api.JobFinished)
	switch j := m.jobs.byID[e.ID]; {
	case !slices.Contains([]api.Outcome{api.JobFinished, api.JobFailed, api.JobHandedBack, api.JobCutOff}, outcome):
		return api.Errorf(api.CodeInvalid, `"outcome" is "finished", "failed", "handed_back" or "cut_off"`)
	case min(e.MessagesReturned, e.AlsoFinished) < 0 || max(e.MessagesReturned, e.AlsoFinished) > api.MaxJobs:
		return api.Errorf(api.CodeInvalid, `"messages_returned" and "also_finished" are from 0 to %d`, api.MaxJobs)
	case j == nil:
		// If it was lost with the state, its protection is still ours to clear.
		if !m.protection.lostAt.IsZero() && m.cannotProtect() == nil {
			m.state.Claim = cmp.Or(m.state.Claim, ClaimOwned)
		}
	case !j.ownedBy(e.UID):
		return notYours(j)
	case len(j.holders) > 1:
		// One of them is done. The job is the others' until they leave.
	default:
		j.alsoFinished = e.AlsoFinished
		m.endJob(j, outcome)
	}
	for range e.MessagesReturned {
		m.countReturned(e.ID)
	}
	return nil
}

func (e ClientLeft) apply(m *Machine) {
	client := e.Client
	j := m.jobs.byHolder[client]
	if j == nil {
		m.withdraw(client)
		return
	}
	delete(m.jobs.byHolder, client)
	j.holders = slices.DeleteFunc(j.holders, func(holder Client) bool { return holder == client })
	switch {
	case len(j.holders) > 0:
	case j.Expires.After(m.now()):
		m.jobs.setHeld(j, false)
		m.jobs.nextSweep = when.Earliest(m.jobs.nextSweep, j.Expires)
		m.saveJob(j)
	default:
		m.endJob(j, api.JobLetGo)
	}
}

func (m *Machine) expireJobs() {
	if !m.reached(m.jobs.nextSweep) {
		return
	}
	var next time.Time
	for _, j := range m.jobs.byID {
		switch {
		case len(j.holders) > 0, j.Probe != "":
		case j.ends().After(m.now()):
			next = when.Earliest(next, j.ends())
		case j.Held:
			m.endJob(j, api.JobLetGo)
		default:
			m.endJob(j, api.JobExpired)
		}
	}
	if m.jobs.nextSweep = next; !next.IsZero() {
		m.jobs.nextSweep = when.Latest(next, m.now().Add(sweepGap))
		m.reached(m.jobs.nextSweep) // if none has expired, there is no other round to ask in
	}
}

// endJob removes a job. Its message goes back to the queue at once, unless it finished or failed in peace.
func (m *Machine) endJob(j *job, outcome api.Outcome) {
	if !j.killAt.IsZero() && outcome != api.JobHandedBack {
		outcome = api.JobCutOff
	}
	m.jobs.remove(j)
	m.save.Jobs = append(m.save.Jobs, JobChange{ID: j.ID})
	for _, holder := range j.holders {
		m.do(HangUp{holder})
	}
	if j.Consumer {
		return
	}
	if j.Message != nil {
		giveBack := outcome != api.JobFinished && outcome != api.JobFailed
		if giveBack {
			m.jobs.returning++
		}
		m.do(ReleaseMessage{Job: j.ID, Message: *j.Message, Return: giveBack})
	}
	m.protection.idleSince = m.now()
	if d := m.state.Drain; d != nil && (d.Ended.IsZero() || !j.killAt.IsZero()) {
		d.Jobs.Count(j.ID, outcome, m.now())
		d.Jobs.Finished += j.alsoFinished
	}
	m.publish(api.Event{Type: api.EventJobEnded, Job: j.ID, Outcome: outcome, AlsoFinished: j.alsoFinished, Message: "job ended"})
}

func (e MessageReturned) apply(m *Machine) {
	if m.jobs.returning--; e.Err != nil {
		m.do(Warn{"the message of job " + e.Job + " could not be returned, and reappears within a minute: " + e.Err.Error()})
	} else {
		m.countReturned(e.Job)
	}
}

func (m *Machine) countReturned(job string) {
	if d := m.state.Drain; d != nil {
		d.Jobs.MessagesReturned++
	}
	m.publish(api.Event{Type: api.EventMessage, Job: job, Message: "message returned to its queue"})
}

func (m *Machine) announceJob(j *job) {
	m.publish(api.Event{Type: api.EventJobStarted, Job: j.ID, Protected: new(m.protection.confirmed()), Message: "job started"})
}

func (m *Machine) saveJob(j *job) {
	m.jobs.stopsPlanned = drain.Slot{} // it may have to stop before the others
	saved := j.Job
	m.save.Jobs = append(m.save.Jobs, JobChange{j.ID, &saved})
}
