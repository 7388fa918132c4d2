package loop

import (
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/lastcalld/lastcall/agent/api"
)

// logEvent writes an event's line of the log.
func logEvent(log *zap.Logger, event api.Event) {
	entry := log.Check(logLevel(event), event.Message)
	if entry == nil {
		return
	}
	var fields []zap.Field
	add := func(key, value string) {
		if value != "" {
			fields = append(fields, zap.String(key, value))
		}
	}
	add("job", event.Job)
	add("reason", string(event.Reason))
	if !event.Deadline.IsZero() {
		add("deadline", event.Deadline.UTC().Format(time.RFC3339))
	}
	if event.Type == api.EventJobEnded {
		add("outcome", string(event.Outcome))
	}
	if event.Type == api.EventJobStarted {
		fields = append(fields, zap.Boolp("protected", event.Protected))
	}
	if step := event.Step; step != nil {
		add("step", step.Name)
		if !step.Ended.IsZero() {
			add("took", step.Ended.Sub(step.Started).Round(time.Millisecond).String())
		}
		if step.Status.Final() {
			add("detail", step.Detail)
		}
		add("error", step.Error)
	}
	if problem := event.Problem; problem != nil {
		add("code", problem.Code)
		if event.Type == api.EventProblem {
			add("error", problem.Message)
		}
	}
	if report := event.Report; report != nil {
		add("took", report.Ended.Sub(report.Started).Round(time.Millisecond).String())
		fields = append(fields, zap.Int("jobs_finished", report.Jobs.Finished), zap.Int("jobs_cut_off", len(report.Jobs.CutOff)))
	}
	entry.Write(fields...)
}

func logLevel(event api.Event) zapcore.Level {
	switch {
	case event.Type == api.EventProblem, event.Outcome == api.JobCutOff, event.Outcome == api.JobExpired,
		event.Step != nil && (event.Step.Status == api.StepFailed || event.Step.Status == api.StepCutOff):
		return zap.WarnLevel
	case event.Type == api.EventJobStarted && *event.Protected, event.Outcome == api.JobFinished, event.Outcome == api.HookHeartbeat:
		return zap.DebugLevel // a busy worker has thousands
	default:
		return zap.InfoLevel
	}
}
