// Package sqs is the step that lets a queue's consumer finish, and lets jobs carry
// the queue's messages.
package sqs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cloud/queue"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/finding"
	"github.com/lastcalld/lastcall/drain/service"
	"github.com/lastcalld/lastcall/internal/proc"
	"github.com/lastcalld/lastcall/internal/words"
)

// Type is the "sqs" step. It has no timeout: a consumer gets all the time there is.
var Type = drain.Type{
	Name: "sqs", Phase: drain.Cordon,
	New: func() drain.Step { return new(Step) },
}

// A Step names a queue whose messages jobs may carry, and perhaps its consumer.
type Step struct {
	QueueURL    string      `mapstructure:"queue_url"`
	Units       []string    `mapstructure:"unit"`
	PIDFile     string      `mapstructure:"pid_file"`
	Signal      proc.Signal `mapstructure:"signal"`
	QuietSignal proc.Signal `mapstructure:"quiet_signal"`
}

// Queue returns the queue's URL.
func (s *Step) Queue() string { return s.QueueURL }

// ActsOnHost implements drain.HostActor.
func (s *Step) ActsOnHost() bool { return len(s.Units) > 0 || s.PIDFile != "" }

func (s *Step) consumer() *service.Step {
	return &service.Step{Units: s.Units, PIDFile: s.PIDFile, Signal: s.Signal, QuietSignal: s.QuietSignal}
}

// Warnings lists the options that are valid but probably not meant.
func (s *Step) Warnings() []string { return s.consumer().Warnings() }

// Quiets implements drain.Quieter.
func (s *Step) Quiets(own drain.Phase) bool { return s.ActsOnHost() && s.consumer().Quiets(own) }

// Quiet implements drain.Quieter.
func (s *Step) Quiet(ctx context.Context, env *drain.Env) (exited bool, err error) {
	return s.consumer().Quiet(ctx, env)
}

// Validate implements drain.Step.
func (s *Step) Validate() error {
	var errs []error
	if s.QueueURL == "" {
		errs = append(errs, errors.New("queue_url: give the queue's URL; aws sqs get-queue-url prints it"))
	} else if _, err := queue.ParseURL(s.QueueURL); err != nil {
		errs = append(errs, fmt.Errorf("queue_url: %w", err))
	}
	switch {
	case s.ActsOnHost():
		errs = append(errs, s.consumer().Validate())
	case s.Signal != 0:
		errs = append(errs, errors.New("signal: name the consumer to send it to, with unit or pid_file"))
	case s.QuietSignal != 0:
		errs = append(errs, errors.New("quiet_signal: name the consumer to send it to, with unit or pid_file"))
	}
	return errors.Join(errs...)
}

// Permissions implements drain.Step.
func (s *Step) Permissions() []cloud.Permission {
	address, _ := queue.ParseURL(s.QueueURL)
	return []cloud.Permission{{
		Actions:   []string{"sqs:ChangeMessageVisibility", "sqs:GetQueueAttributes"},
		Resources: []string{address.ARN()},
	}}
}

// Run implements drain.Step.
func (s *Step) Run(ctx context.Context, env *drain.Env) error {
	if !s.ActsOnHost() {
		env.Say("no consumer to signal")
		return nil
	}
	return s.consumer().Run(ctx, env)
}

// Restore implements drain.Restorer.
func (s *Step) Restore(ctx context.Context, env *drain.Env) error {
	return s.consumer().Restore(ctx, env)
}

// Check implements drain.Step.
func (s *Step) Check(ctx context.Context, env *drain.Env) []finding.Finding {
	findings := []finding.Finding{checkQueue(ctx, queue.New(env.AWS, s.QueueURL))}
	if s.ActsOnHost() {
		findings = append(findings, s.consumer().Check(ctx, env)...)
	}
	return findings
}

func checkQueue(ctx context.Context, q *queue.Queue) finding.Finding {
	const redrivePolicy = types.QueueAttributeNameRedrivePolicy
	out, err := cloud.Retry(ctx, q.Client.GetQueueAttributes, &sqs.GetQueueAttributesInput{
		QueueUrl: &q.URL, AttributeNames: []types.QueueAttributeName{redrivePolicy},
	})
	if _, missing := errors.AsType[*types.QueueDoesNotExist](err); missing {
		return finding.Fail("there is no queue %s", q.URL).FixWith("aws sqs list-queues --region %s", q.Client.Options().Region)
	} else if err != nil {
		return finding.Fail("%s: %v", q.URL, err)
	}

	var redrive struct {
		Target string      `json:"deadLetterTargetArn"`
		Tries  json.Number `json:"maxReceiveCount"` // SQS keeps it quoted or not, as it was set
	}
	if json.Unmarshal([]byte(out.Attributes[string(redrivePolicy)]), &redrive) == nil && redrive.Tries == "1" {
		policy := fmt.Sprintf(`{"deadLetterTargetArn":%q,"maxReceiveCount":5}`, redrive.Target)
		attributes := fmt.Sprintf(`{"RedrivePolicy":%q}`, policy)
		return finding.Warn("%s gives a message one try, so one that a drain returns goes to the dead-letter queue", q.URL).
			FixWith("aws sqs set-queue-attributes --queue-url %s --attributes %s", words.Quote(q.URL), words.Quote(attributes))
	}
	return finding.Pass("%s exists", q.URL)
}
