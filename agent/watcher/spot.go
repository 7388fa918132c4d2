package watcher

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/when"
)

const (
	spotPath = "spot/instance-action"
	// clockTolerance is how far our clock may differ from the Date header, which is
	// cut to the second, before AWS's times are corrected for it.
	clockTolerance = 2 * time.Second
)

type spotPoll struct {
	*path
	lastClear time.Time // when the last poll that found no notice began
}

// A spotNotice is the body of the Spot path. The zero value is no notice.
type spotNotice struct {
	action string
	time   time.Time // by our clock; zero if it is unreadable
}

func (p *spotPoll) poll(ctx context.Context) {
	p.checkWake(ctx, p.reader)
	if p.onDemand.Load() {
		p.note(p.name, nil)
		return
	}
	asked := time.Now()
	notice, news, err := read(ctx, p.path, parseSpot)
	if err == nil && notice.action == "" {
		p.lastClear = asked
	}
	if err != nil || !news {
		return
	}
	deadline, stale := notice.deadline(time.Now(), p.lastClear, p.awakeSince())
	switch {
	case notice.action == "" || stale:
		p.Report(agent.SpotRead{})
	case notice.action == "hibernate":
		p.Report(agent.SpotRead{Reason: drain.Hibernate})
	default:
		p.Report(agent.SpotRead{Reason: drain.Spot, Deadline: deadline})
	}
}

func parseSpot(item cloud.Item) (spotNotice, error) {
	var body struct {
		Action string          `json:"action"`
		Time   json.RawMessage `json:"time"`
	}
	err := json.Unmarshal([]byte(item.Body), &body)
	if err != nil || (body.Action != "terminate" && body.Action != "stop" && body.Action != "hibernate") {
		return spotNotice{}, unreadable(spotPath, item)
	}
	notice := spotNotice{action: body.Action}
	if at := new(time.Time); at.UnmarshalJSON(body.Time) == nil && !at.IsZero() {
		notice.time = byOurClock(*at, item)
	}
	return notice, nil
}

// deadline returns when the instance goes, unless the notice is left over from
// something that has happened already, or was called off.
func (n spotNotice) deadline(now, lastClear, awake time.Time) (deadline time.Time, stale bool) {
	switch {
	case n.time.IsZero() && lastClear.IsZero():
		deadline = now.Add(drain.SpotWarning)
	case n.time.IsZero():
		deadline = lastClear.Add(drain.SpotWarning)
	case n.time.Before(awake) || now.Sub(n.time) >= agent.SpotReprieve:
		return time.Time{}, true
	default:
		deadline = when.Earliest(n.time, now.Add(drain.SpotWarning))
	}
	return drain.Workable(deadline, now), false
}

// byOurClock converts a time that IMDS gave in this item. It is counted from now, so
// that no step of the wall clock can move it, or put it before the boot: the daemon
// starts early, often before the clock has been set.
func byOurClock(t time.Time, item cloud.Item) time.Time {
	now := time.Now()
	if ahead := now.Sub(item.Date); !item.Date.IsZero() && ahead.Abs() > clockTolerance {
		t = t.Add(ahead - time.Second).Truncate(time.Second)
	}
	return now.Add(t.Sub(now))
}

func unreadable(path string, item cloud.Item) error {
	return fmt.Errorf("read %s from IMDS: cannot make sense of %.60q", path, item.Body)
}
