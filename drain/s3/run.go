package s3

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
)

const (
	// A flush that is not done after reportWait has the report go ahead of it, and again
	// at each reportEvery.
	reportWait, reportEvery = 2 * time.Second, 30 * time.Second
	// Within closeRange of the deadline, new lines wait as briefly as they can.
	closeRange = 10 * time.Minute
	// From lastCallBefore the deadline until lastCallAfter it, Follow flushes every second.
	// AWS calls the deadline approximate.
	lastCallBefore, lastCallAfter = 4 * time.Second, time.Minute
	// lastFlush leaves the report a second of the time between Follow's ctx and env.Kill.
	lastFlush = 2 * time.Second
)

// Run implements drain.Step.
func (s *Step) Run(ctx context.Context, env *drain.Env) error {
	sh, err := s.begin(ctx, env)
	if err != nil {
		return err
	}
	defer sh.close()
	place := fmt.Sprintf("s3://%s/%s/", s.Bucket, sh.folder)
	env.Say("shipping to %s", place)

	sh.awaitTurn(ctx)
	sh.flush(ctx)
	logs := sh.stop()
	if drain.CalledOff(ctx) {
		return context.Cause(ctx)
	}
	if refused := len(logs.Refused) + logs.Unlisted.Refused; refused > 0 {
		env.Say("%s to %s; refused %d, see report.json", logs, place, refused)
	} else {
		env.Say("%s to %s", logs, place)
	}
	return errors.Join(logs.Err(), sh.store(env.Kill, env.Host.Report(ctx), logs))
}

// awaitTurn lets the logs ship. Once the system is shutting down, EC2 may cut the power
// before the turn comes, so the report is kept up to date as well.
func (sh *shipment) awaitTurn(ctx context.Context) {
	changed := true
	for tick := time.Tick(5 * time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-sh.env.Turn:
			return
		case sh.report = <-sh.env.Reports:
			changed = true
		case <-tick:
			if sh.KeepClose(endIsNear(sh.report)); changed && shuttingDown(sh.report) {
				sh.storeSoon()
				changed = false
			}
		}
	}
}

// flush waits for what the logs hold now. It may take as long as it makes progress.
func (sh *shipment) flush(ctx context.Context) {
	if ctx.Err() != nil {
		return
	}
	sh.KeepClose(true)
	flushed, reportDue, progress := sh.Flush(), time.After(reportWait), sh.Progress()
	for tick := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-flushed:
			return
		case sh.report = <-sh.env.Reports:
		case <-reportDue:
			sh.storeSoon()
			reportDue = time.After(reportEvery)
		case <-tick:
			if now := sh.Progress(); now > progress {
				progress = now
				sh.env.Extend(drain.DefaultTimeout)
			}
		}
	}
}

// Follow implements drain.Follower. Each change of the report has the logs flushed, and
// then the report stored.
func (s *Step) Follow(ctx context.Context, env *drain.Env) error {
	sh, err := s.begin(env.Kill, env)
	if err != nil {
		return err
	}
	defer sh.close()
	var flushed <-chan struct{} // nil unless the report waits for a flush
	var reportDue <-chan time.Time
	lastCall := false
	for tick := time.Tick(time.Second); ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case sh.report = <-env.Reports:
			flushed, reportDue = sh.Flush(), time.After(reportWait/2)
		case <-flushed:
			sh.storeSoon()
			flushed, reportDue = nil, nil
		case <-reportDue:
			sh.storeSoon()
			reportDue = time.After(reportEvery)
		case <-tick:
			sh.KeepClose(endIsNear(sh.report))
			left, began := time.Until(env.Host.Deadline()), !lastCall
			if lastCall = left <= lastCallBefore && left > -lastCallAfter; !lastCall {
				continue
			}
			if next := sh.Flush(); began {
				flushed, reportDue = next, time.After(reportWait/4)
			} else if flushed != nil {
				flushed = next
			}
		}
	}

	select {
	case <-sh.Flush():
	case <-time.After(lastFlush):
	case <-env.Kill.Done():
	}
	logs := sh.stop()
	if err := logs.Err(); err != nil {
		env.Log.Warn("stopped following the logs", zap.Error(err))
	}
	select {
	case sh.report = <-env.Reports:
	default:
	}
	return sh.store(env.Kill, sh.report, logs)
}

func shuttingDown(r api.Report) bool {
	return slices.ContainsFunc(r.Notices, func(n api.Notice) bool { return n.Reason == drain.Shutdown && n.Lapsed.IsZero() })
}

func endIsNear(r api.Report) bool {
	return shuttingDown(r) || time.Until(r.Deadline).Abs() < closeRange
}
