package agent

import (
	"slices"
	"time"

	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/when"
)

// A ScheduledEvent is maintenance that EC2 has announced and not called off.
type ScheduledEvent struct {
	Key   string // changes when the event is moved, which makes it another event here
	Start time.Time
	End   time.Time // zero if EC2 gives none
}

func (e MaintenanceRead) apply(m *Machine) { m.scheduled = append([]ScheduledEvent{}, e.Events...) }

// advanceMaintenance keeps a notice standing exactly while an event is near.
func (m *Machine) advanceMaintenance() {
	if m.scheduled == nil {
		return
	}
	saved := &m.state.Maintenance
	var near []string
	var deadline time.Time
	for _, event := range m.scheduled {
		if !m.reached(event.Start.Add(-m.cfg.Maintenance.Lead)) || m.reached(event.End) || slices.Contains(saved.Handled, event.Key) {
			continue
		}
		near = append(near, event.Key)
		// Inside its window the event can come at any time. That is no reason to cut
		// jobs off: the shutdown will bring a deadline.
		if event.Start.After(m.now()) {
			deadline = when.Earliest(deadline, event.Start)
		}
	}
	if slices.Equal(near, saved.Draining) {
		return
	}
	if slices.ContainsFunc(saved.Draining, func(key string) bool { return !slices.Contains(near, key) }) {
		m.lapse(drain.Maintenance)
	}
	saved.Draining = near
	if len(near) > 0 {
		m.notify(drain.Maintenance, deadline)
	}
}

// retireMaintenance ends the drain for the events that are near, for good. IMDS can
// go on showing one after the reboot that it announced.
func (m *Machine) retireMaintenance() {
	saved := &m.state.Maintenance
	saved.Handled, saved.Draining = append(saved.Handled, saved.Draining...), nil
	m.lapse(drain.Maintenance)
}
