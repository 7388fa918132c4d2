package rehearsal

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cmd/cli/timeline"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
)

// tellEvent narrates what the daemon decided. Protection and the hook are left to
// the fake, whose word counts.
func (s *stage) tellEvent(event api.Event) {
	who, text := byDaemon, ""
	switch event.Type {
	case api.EventNotice:
		text = fmt.Sprintf("sees the %s notice", event.Reason)
		if !event.Deadline.IsZero() {
			text += ": " + timeline.Short(event.Deadline.Sub(event.Time)) + " to the deadline"
		}
	case api.EventState:
		text = map[api.State]string{api.Paused: "pauses: takes no new jobs, and lets running ones finish"}[event.State]
	case api.EventPhase:
		if title, ok := s.scenes[event.Phase]; ok {
			s.headingAt(event.Time, title)
		}
		text = map[drain.Phase]string{
			drain.Cordon: "cordon phase: turns work away, and lets jobs finish",
			drain.Stop:   "stop phase: stops whatever still runs",
			drain.Flush:  "flush phase: ships any logs that are left",
		}[event.Phase]
	case api.EventStep:
		who, text = describeStep(event.Step)
	case api.EventJobStarted:
		if text = "grants job " + event.Job; event.Protected != nil && *event.Protected {
			text += ", as protection is confirmed"
		}
		if name, probed := strings.CutPrefix(event.Job, "probe:"); probed {
			text = "the busy probe " + name + " counts as the job " + event.Job
		}
	case api.EventJobEnded:
		outcomes := map[api.Outcome]string{api.JobCutOff: "was cut off", api.JobFailed: "has failed", api.JobHandedBack: "has handed its work back"}
		text = "job " + event.Job + " " + cmp.Or(outcomes[event.Outcome], "has ended")
	case api.EventJobRefused:
		text = fmt.Sprintf("refuses job %s: %s", event.Job, event.Message)
	case api.EventMessage:
		text = "returns the message of " + event.Job + " to its queue"
	case api.EventDrained:
		text = "the drain is over"
	case api.EventProblem:
		who, text = byTrouble, event.Problem.Message
	}
	if text != "" {
		s.sayAt(event.Time, who, text)
	}
}

func describeStep(step *api.StepReport) (voice, string) {
	switch step.Status {
	case api.StepDone:
		if step.Detail == notRun {
			return byDaemon, "step " + step.Name + " is not run, as it acts on this host"
		}
		return byDaemon, "step " + step.Name + " is done"
	case api.StepFailed:
		return byTrouble, fmt.Sprintf("step %s failed: %s", step.Name, step.Error)
	case api.StepCutOff:
		return byTrouble, fmt.Sprintf("step %s ran out of time: %s", step.Name, step.Error)
	default:
		return byDaemon, ""
	}
}

// tellChange narrates what changed in the fake.
func (s *stage) tellChange(change fake.Event) {
	if change.Instance != nil && change.Instance != s.instance {
		if change.Kind == fake.Launched {
			s.sayAt(change.Time, byAWS, "Auto Scaling launches a replacement")
		}
		return
	}
	who, text := byAWS, strings.Replace(change.Text, s.instance.ID()+" ", "the instance ", 1)
	switch change.Kind {
	case fake.ProtectionChanged, fake.NoticeRaised, fake.HookExpired, fake.PowerChanged, fake.TargetChanged, fake.ClusterChanged:
	case fake.Picked:
		text = "Auto Scaling starts to terminate the instance"
	case fake.HookOpened:
		text = "the hook is open, and holds the termination"
	case fake.HookCompleted:
		text = "the hook is completed, so the instance may go"
	case fake.WebhookReceived:
		who.name, text = "webhook", s.webhookText(change)
	default:
		return
	}
	s.sayAt(change.Time, who, text)
}

func (s *stage) webhookText(change fake.Event) string {
	var body struct{ Text string }
	for _, call := range s.cloud.Webhooks() {
		if call.Path == change.Subject && !call.Time.After(change.Time) {
			_ = json.Unmarshal([]byte(call.Body), &body)
		}
	}
	return body.Text
}

// stepLog returns a log for the daemon that tells only what command steps print.
// The rest of a log is also in the events.
func (s *stage) stepLog() *zap.Logger { return zap.New(outputCore{zapcore.InfoLevel, s.narrator}) }

type outputCore struct {
	zapcore.LevelEnabler
	narrator *narrator
}

func (c outputCore) With([]zapcore.Field) zapcore.Core { return c }
func (outputCore) Sync() error                         { return nil }

func (c outputCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	return checked.AddCore(entry, c)
}

func (c outputCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	for _, field := range fields {
		if field.Key == "line" {
			c.narrator.sayAt(entry.Time, voice{"command", byJob.ink}, field.String)
		}
	}
	return nil
}
