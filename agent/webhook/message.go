package webhook

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/words"
)

// A message is the body of one POST. Its JSON is a public format.
type message struct {
	Text        string        `json:"text"`
	Event       api.EventType `json:"event"`
	Time        time.Time     `json:"time"`
	InstanceID  string        `json:"instance_id,omitempty"`
	Group       string        `json:"group,omitempty"`
	Reason      drain.Reason  `json:"reason,omitempty"`
	Deadline    time.Time     `json:"deadline,omitzero"`
	JobsCutOff  int           `json:"jobs_cut_off,omitempty"`
	FailedSteps []string      `json:"failed_steps,omitempty"`
	Problem     *api.Problem  `json:"problem,omitempty"`
}

func compose(event api.Event, now api.Summary) message {
	m := message{
		Event: event.Type, Time: event.Time, InstanceID: now.InstanceID, Group: now.Group,
		Reason: event.Reason, Deadline: event.Deadline, Problem: event.Problem,
	}
	var news string
	switch event.Type {
	case api.EventNotice:
		news = fmt.Sprintf("%s notice, with %s running", event.Reason, words.Count(now.JobCount, "job"))
		if !event.Deadline.IsZero() {
			news += fmt.Sprintf("; deadline in %s", max(event.Deadline.Sub(event.Time), 0).Round(time.Second))
		}
	case api.EventDrained:
		news = m.addReport(event.Report)
	case api.EventProblem:
		news = fmt.Sprintf("%s problem: %s", event.Problem.Code, event.Problem.Message)
	case api.EventProblemCleared:
		news = fmt.Sprintf("the %s problem is over", event.Problem.Code)
	}
	who := cmp.Or(now.InstanceID, "an instance that IMDS has not named")
	if now.Group != "" {
		who += " in " + now.Group
	}
	// Slack takes <...> for a link or a mention.
	m.Text = strings.NewReplacer("<", "‹", ">", "›").Replace(who + ": " + news)
	return m
}

func (m *message) addReport(report *api.Report) (news string) {
	m.Reason, m.Deadline, m.JobsCutOff = report.Reason, report.Deadline, len(report.Jobs.CutOff)
	m.FailedSteps = report.StepsWith(api.StepFailed, api.StepCutOff)
	ending := "ended"
	if report.CalledOff {
		ending = "was called off"
	}
	news = fmt.Sprintf("the %s drain %s after %s; jobs: %s", report.Reason, ending,
		report.Ended.Sub(report.Started).Round(time.Second), report.Jobs)
	if len(m.FailedSteps) > 0 {
		news += "; steps that failed or ran out of time: " + strings.Join(m.FailedSteps, ", ")
	}
	return news
}
