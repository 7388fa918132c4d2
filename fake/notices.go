package fake

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

// A SpotAction is what a Spot interruption does to the instance.
type SpotAction string

// The Spot actions.
const (
	SpotTerminate SpotAction = "terminate"
	SpotStop      SpotAction = "stop"
	SpotHibernate SpotAction = "hibernate"
)

// SpotWarning is how long EC2 gives an instance that it terminates or stops.
const SpotWarning = 2 * time.Minute

type spotNotice struct {
	Action SpotAction `json:"action"`
	Time   string     `json:"time"`
}

// Interrupt raises a Spot notice and carries it out after in, usually
// [SpotWarning]. A group with Capacity Rebalancing starts to replace the instance.
func (i *Instance) Interrupt(action SpotAction, in time.Duration) {
	defer i.cloud.lock()()
	i.showSpotNotice(action, in)
	if i.replaceAtRisk() {
		i.evict(CauseRebalance)
	}
	power := map[SpotAction]Power{SpotStop: Stopped, SpotHibernate: Hibernated}[action]
	i.reclaim = i.cloud.after(in, func() { i.setPower(cmp.Or(power, Gone)) })
}

// ShowSpotNotice raises a Spot notice that EC2 never carries out. With a
// negative in, its time has passed.
func (i *Instance) ShowSpotNotice(action SpotAction, in time.Duration) {
	defer i.cloud.lock()()
	i.showSpotNotice(action, in)
}

func (i *Instance) showSpotNotice(action SpotAction, in time.Duration) {
	i.cloud.cancel(i.reclaim)
	i.spot = &spotNotice{action, i.cloud.awsNow().Add(in).Format(time.RFC3339)}
	i.emit(NoticeRaised, "spot", "got a Spot notice: %s in %s", action, in)
}

// Rebalance raises a rebalance notice. A group with Capacity Rebalancing
// launches a replacement, and ends this instance once the replacement is in
// service and this one is unprotected.
func (i *Instance) Rebalance() {
	defer i.cloud.lock()()
	if i.rebalanced.IsZero() {
		i.rebalanced = i.cloud.awsNow()
		i.emit(NoticeRaised, "rebalance", "got a rebalance notice")
		i.replaceAtRisk()
	}
}

// ClearNotices withdraws the Spot and rebalance notices.
func (i *Instance) ClearNotices() {
	defer i.cloud.lock()()
	i.cloud.cancel(i.reclaim)
	i.spot, i.rebalanced = nil, time.Time{}
}

// A Maintenance is a scheduled event. The fake only announces it.
type Maintenance struct {
	instance *Instance
	event    maintenanceEvent
}

type maintenanceEvent struct {
	Code, Description, State, NotBefore string

	ID       string `json:"EventId"`
	NotAfter string `json:",omitempty"`
}

// ScheduleMaintenance announces an event, such as system-reboot or
// instance-stop, that starts after in.
func (i *Instance) ScheduleMaintenance(code string, in time.Duration) *Maintenance {
	defer i.cloud.lock()()
	m := &Maintenance{i, maintenanceEvent{
		Code: code, Description: "scheduled " + code, State: "active", ID: fmt.Sprintf("instance-event-%017x", i.cloud.next()),
	}}
	i.maintenance = append(i.maintenance, m)
	m.schedule(in)
	return m
}

// ID returns the event's id.
func (m *Maintenance) ID() string { return m.event.ID }

// Move has the event start after in, counted from now.
func (m *Maintenance) Move(in time.Duration) {
	defer m.instance.cloud.lock()()
	m.schedule(in)
}

func (m *Maintenance) schedule(in time.Duration) {
	const layout = "2 Jan 2006 15:04:05 GMT"
	start := m.instance.cloud.awsNow().Add(in)
	m.event.NotBefore = start.Format(layout)
	if m.event.Code != "instance-stop" && m.event.Code != "instance-retirement" {
		m.event.NotAfter = start.Add(2 * time.Hour).Format(layout)
	}
	m.instance.emit(NoticeRaised, "maintenance", "has a %s scheduled in %s", m.event.Code, in)
}

// Cancel marks the event as canceled. It stays listed, as it can on EC2.
func (m *Maintenance) Cancel() { m.end("Canceled") }

// Remove takes the event off the list without a word.
func (m *Maintenance) Remove() { m.end("") }

func (m *Maintenance) end(how string) {
	defer m.instance.cloud.lock()()
	m.event.State, m.event.Description = strings.ToLower(how), "["+how+"] "+m.event.Description
	m.instance.emit(NoticeRaised, "maintenance", "had its %s %s", m.event.Code, cmp.Or(m.event.State, "removed"))
}
