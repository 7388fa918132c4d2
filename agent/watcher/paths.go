package watcher

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/hooks"
)

const (
	targetPath      = "autoscaling/target-lifecycle-state"
	hintPath        = "events/recommendations/rebalance"
	maintenancePath = "events/maintenance/scheduled"
)

func (p *path) pollTarget(ctx context.Context) {
	if target, news, _ := read(ctx, p, parseTarget); news {
		p.Report(agent.TargetRead{Target: target})
	}
}

func parseTarget(item cloud.Item) (hooks.Target, error) {
	if target := hooks.Target(item.Body); target.Known() {
		return target, nil
	}
	return "", unreadable(targetPath, item)
}

func (p *path) pollHint(ctx context.Context) {
	if p.onDemand.Load() {
		p.note(p.name, nil)
		return
	}
	if hinted, news, err := read(ctx, p, parseHint); err == nil && news {
		p.Report(agent.HintRead{Shown: hinted})
	}
}

func parseHint(item cloud.Item) (bool, error) {
	var body struct {
		NoticeTime string `json:"noticeTime"`
	}
	if json.Unmarshal([]byte(item.Body), &body) != nil || body.NoticeTime == "" {
		return false, unreadable(hintPath, item)
	}
	return true, nil
}

func (p *path) pollMaintenance(ctx context.Context) {
	events, news, err := read(ctx, p, parseMaintenance)
	if err != nil || !news {
		return
	}
	// An event that began before this boot has had its way.
	var live []agent.ScheduledEvent
	for _, event := range events {
		if event.Start.After(p.awakeSince()) {
			live = append(live, event)
		}
	}
	p.Report(agent.MaintenanceRead{Events: live})
}

// parseMaintenance returns the events that are active.
func parseMaintenance(item cloud.Item) (active []agent.ScheduledEvent, err error) {
	const layout = "2 Jan 2006 15:04:05 GMT"
	var listed []struct {
		EventID                          string `json:"EventId"`
		Code, State, NotBefore, NotAfter string
	}
	if json.Unmarshal([]byte(item.Body), &listed) != nil {
		return nil, unreadable(maintenancePath, item)
	}
	for _, event := range listed {
		if !strings.EqualFold(event.State, "active") {
			continue
		}
		start, err := time.Parse(layout, event.NotBefore)
		if err != nil {
			return nil, unreadable(maintenancePath, item)
		}
		found := agent.ScheduledEvent{Key: event.EventID + " " + event.Code + " " + event.NotBefore, Start: byOurClock(start, item)}
		if end, err := time.Parse(layout, event.NotAfter); err == nil && end.After(start) {
			found.End = byOurClock(end, item)
		}
		active = append(active, found)
	}
	return active, nil
}
