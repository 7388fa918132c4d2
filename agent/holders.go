package agent

import (
	"fmt"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/when"
)

// tellAll sends an event to the holder of every job.
func (m *Machine) tellAll(event api.Event) {
	for holder := range m.jobs.byHolder {
		m.tell(holder, event)
	}
}

func (m *Machine) tell(holder Client, event api.Event) {
	event.Time = m.now()
	m.do(Tell{holder, event})
}

// announceNotice tells jobs and followers alike.
func (m *Machine) announceNotice(reason drain.Reason, deadline time.Time) {
	event := m.noticeEvent(reason, deadline)
	m.publish(event)
	m.tellAll(event)
}

func (m *Machine) noticeEvent(reason drain.Reason, deadline time.Time) api.Event {
	message := fmt.Sprintf("%s notice", reason)
	if !deadline.IsZero() {
		message += fmt.Sprintf(", %s left", deadline.Sub(m.now()).Round(time.Second))
	}
	return api.Event{Type: api.EventNotice, Reason: reason, Deadline: deadline, Message: message}
}

// holdersMayReturn reports whether the holder of a job that was not saved may yet reconnect.
// A state file cannot prove that it has every job.
func (m *Machine) holdersMayReturn() bool {
	since := m.jobs.admittingSince
	return m.jobs.inherits && (since.IsZero() || !m.reached(since.Add(unknownHolderWindow)))
}

// stopJobs tells each job to stop when its time has come, and gives up those that are past it.
func (m *Machine) stopJobs(d *drain.Drain) {
	slot := d.JobSlot()
	if slot != m.jobs.stopsPlanned || m.reached(m.jobs.nextStop) {
		m.jobs.stopsPlanned, m.jobs.nextStop = slot, time.Time{}
		for _, j := range m.jobs.byID {
			switch stop := j.stopTime(slot); {
			case m.ahead(stop):
				m.jobs.nextStop = when.Earliest(m.jobs.nextStop, stop)
			case !stop.IsZero() && (j.killAt.Before(d.Started) || slot.Kill.Before(j.killAt)):
				m.stopJob(j, slot.Kill)
			}
		}
	}
	if d.Past(drain.Stop) {
		for _, j := range m.jobs.byID {
			if !j.savesAfterKill() || !d.Ended.IsZero() || d.Deadline.IsZero() {
				m.endJob(j, api.JobCutOff)
			}
		}
	}
}

// stopTime returns when the job is told to stop, or zero if it need not be.
func (j *job) stopTime(slot drain.Slot) time.Time {
	if !j.savesAfterKill() || slot.Kill.IsZero() {
		return slot.WrapUp
	}
	return when.Earliest(slot.WrapUp, slot.Kill.Add(-time.Duration(j.Grace)))
}

// savesAfterKill reports whether the job has asked for time to save its work. Its holder may
// then take all the time there is, such as for a checkpoint's upload.
func (j *job) savesAfterKill() bool { return j.Grace > 0 && j.Held }

func (m *Machine) stopJob(j *job, kill time.Time) {
	if j.killAt = kill; !j.Consumer {
		m.state.Drain.Jobs.Stopped(j.ID)
	}
	for _, holder := range j.holders {
		m.tell(holder, m.stopEvent(j))
	}
}

func (m *Machine) stopEvent(j *job) api.Event {
	d, until := m.state.Drain, j.killAt
	if j.savesAfterKill() {
		until = when.Latest(until, d.Cutoff(drain.Flush))
	}
	return api.Event{Type: api.EventStop, Reason: d.Reason, Deadline: j.killAt, Until: until, Message: "time has run out"}
}

// catchUp sends a new holder what its job would have heard by now. A hint from
// before the job is no news, and would only have it signalled as it starts.
func (m *Machine) catchUp(holder Client, j *job) {
	if hint := m.state.Hint; hint != nil && hint.Seen.After(j.Started) {
		m.tell(holder, m.noticeEvent(drain.Rebalance, time.Time{}))
	}
	d := m.state.Drain
	if d == nil {
		return
	}
	for _, notice := range d.Notices {
		if notice.Lapsed.IsZero() {
			m.tell(holder, m.noticeEvent(notice.Reason, d.Deadline))
		}
	}
	if !j.killAt.IsZero() {
		m.tell(holder, m.stopEvent(j))
	}
}

// tellConsumers stops consumers from receiving what could not become a job.
func (m *Machine) tellConsumers() {
	if len(m.jobs.consumers) == 0 || !m.wouldRefuse() {
		return
	}
	for _, consumer := range m.jobs.consumers {
		if consumer.toldToPause {
			continue
		}
		consumer.toldToPause = true
		for _, holder := range consumer.holders {
			m.tell(holder, api.Event{Type: api.EventStopReceiving, State: m.State()})
		}
	}
}

// consumerProblem returns what a consumer says is wrong with it. Of several, it is always the same one.
func (m *Machine) consumerProblem() error {
	said := ""
	for _, consumer := range m.jobs.consumers {
		said = max(said, consumer.problem)
	}
	if said == "" {
		return nil
	}
	return fmt.Errorf("%.1000s", said)
}
