package agent

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/when"
)

// stopPatience is how long a task that was told to end may take before it counts as stuck.
const stopPatience = 10 * time.Second

var taskBackoff = when.Backoff{First: time.Second, Limit: time.Minute}

// The supervisor keeps the tasks that run in line with those that should. A step has one
// task at a time, whatever its method.
type supervisor struct {
	running map[string]*task // by step
	// retries paces the tasks that failed and are repeated until they work: all but a drain's
	// Quiet and Run, whose tries the drain gives.
	retries map[drain.Task]*call
	// entered has the instance that each step's Enter last succeeded for. It is not saved,
	// since the next process may have another config.
	entered map[string]cloud.Instance
}

func newSupervisor() supervisor {
	return supervisor{map[string]*task{}, map[drain.Task]*call{}, map[string]cloud.Instance{}}
}

// A task is a call of a step's method that has not returned.
type task struct {
	drain.Assignment
	instance cloud.Instance // as it was given
	stopped  time.Time      // when it was told to end. Its result no longer counts then
	trouble  error
}

func (t *task) drains() bool { return t.Method == drain.Quiet || t.Method == drain.Run }

// stuck reports whether a task was told to end a while ago, and has not.
func (m *Machine) stuck(t *task) bool {
	return t != nil && !t.stopped.IsZero() && m.reached(t.stopped.Add(stopPatience))
}

func (m *Machine) supervise() {
	wanted := map[string]drain.Assignment{}
	for _, next := range m.assignments() {
		wanted[next.Step] = next
		switch t := m.tasks.running[next.Step]; {
		case t == nil && (m.tasks.retries[next.Task] == nil || m.due(m.tasks.retries[next.Task], taskBackoff)):
			m.startTask(next)
		case t != nil && t.Task == next.Task && t.stopped.IsZero() && t.Slot != next.Slot:
			t.Slot = next.Slot
			m.do(MoveTask{t.Task, t.Slot})
		}
	}
	var trouble error
	for _, name := range slices.Sorted(maps.Keys(m.tasks.running)) {
		t := m.tasks.running[name]
		outdated := t.Method == drain.Enter && t.instance != m.state.Instance
		if t.stopped.IsZero() && (wanted[name].Task != t.Task || outdated || m.reached(t.Slot.End)) {
			m.stopTask(t)
		}
		if m.stuck(t) {
			t.trouble = fmt.Errorf("its %s was told to end, and has not returned", t.Method)
		}
		if t.trouble != nil {
			trouble = cmp.Or(trouble, fmt.Errorf("step %q: %w", name, t.trouble))
		}
	}
	m.problem(problemStep, trouble)
}

// assignments lists the tasks that should be running.
func (m *Machine) assignments() []drain.Assignment {
	d := m.state.Drain
	if d == nil {
		return m.serviceTasks()
	}
	return slices.DeleteFunc(d.Assignments(&m.clock), func(a drain.Assignment) bool {
		return a.Method == drain.Follow && (m.place() == api.PlacePooled || m.drainInDoubt())
	})
}

func (m *Machine) startTask(next drain.Assignment) {
	start := StartTask{Assignment: next, Instance: m.state.Instance, Entry: m.state.Entries[next.Step].Record}
	if next.Method == drain.Enter {
		start.Saved = start.Entry
	} else if i := m.findChange(next.Task); i >= 0 {
		start.Saved = m.state.Changes[i].Record
		m.state.Changes[i].Quieted = m.state.Changes[i].Quieted && next.Method != drain.Run
	}
	m.tasks.running[next.Step] = &task{Assignment: next, instance: m.state.Instance}
	m.do(start)
}

func (m *Machine) stopTask(t *task) {
	// If a drain that is still under way no longer wants a Run, that Run is out of time.
	d := m.state.Drain
	outOfTime := m.reached(t.Slot.End) || (t.drains() && d != nil && d.ID == t.DrainID)
	if outOfTime && !t.drains() {
		m.conclude(t, false, errors.New("it did not return in time"))
	}
	t.stopped = m.now()
	m.do(StopTask{t.Task, outOfTime})
}

func (e TaskReturned) apply(m *Machine) {
	t := m.tasks.running[e.Step]
	if delete(m.tasks.running, e.Step); t.stopped.IsZero() {
		m.conclude(t, e.Exited, e.Err)
	}
}

func (e TaskPanicked) apply(m *Machine) {
	if t := m.tasks.running[e.Step]; t != nil && t.Task == e.Task && t.stopped.IsZero() {
		m.conclude(t, true, e.Err)
		m.stopTask(t)
	}
}

// A step's record is kept even if the drain has gone on without the step, or is over.
func (e TaskSaved) apply(m *Machine) {
	t, spec := m.tasks.running[e.Step], m.plan.Spec(e.Step)
	switch i := m.findChange(e.Task); {
	case e.Method == drain.Enter:
		if m.state.Entries == nil {
			m.state.Entries = map[string]Entry{}
		}
		m.state.Entries[e.Step] = Entry{Type: spec.Type.Name, Record: e.Record}
	case i >= 0 && e.Record != nil:
		m.state.Changes[i].Record = e.Record
	case i >= 0:
		m.state.Changes = slices.Delete(m.state.Changes, i, i+1)
	case e.Record != nil && t != nil:
		m.state.Changes = append(m.state.Changes, Change{e.DrainID, t.Reason, e.Step, spec.Type.Name, e.Record, e.Method == drain.Quiet})
	}
}

func (m *Machine) findChange(task drain.Task) int {
	return slices.IndexFunc(m.state.Changes, func(c Change) bool { return c.DrainID == task.DrainID && c.Step == task.Step })
}

// conclude takes in a task's result.
func (m *Machine) conclude(t *task, exited bool, err error) {
	switch {
	case t.drains():
		if i := m.findChange(t.Task); i >= 0 && exited {
			m.state.Changes[i].Quieted = false
		}
		if m.state.Drain != nil {
			m.state.Drain.Finish(t.Task, exited, err, m.now())
		}
		return
	case t.Method == drain.Follow && err != nil:
		m.do(Warn{fmt.Sprintf("step %q failed after its run, and will be tried again: %v", t.Step, err)})
	case t.Method != drain.Follow && err == nil:
		delete(m.tasks.retries, t.Task)
		m.recordServiceTask(t)
		return
	}
	m.tasks.retries[t.Task] = cmp.Or(m.tasks.retries[t.Task], new(call))
	m.answered(m.tasks.retries[t.Task], err, false)
}

func (e TaskDescribed) apply(m *Machine) {
	if m.state.Drain != nil {
		m.state.Drain.Describe(e.Task, e.Detail)
	}
}

func (e TaskExtended) apply(m *Machine) {
	if m.state.Drain != nil {
		m.state.Drain.Extend(e.Task, e.Until)
	}
}

func (e TaskTroubled) apply(m *Machine) {
	if t := m.tasks.running[e.Step]; t != nil && t.Task == e.Task {
		t.trouble = e.Err
	}
}
