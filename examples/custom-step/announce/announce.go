// Package announce is a drain step that tells your own scheduler, through an SQS
// queue, that this instance is leaving. If the instance returns to service, the
// step says that too.
package announce

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/finding"
)

// Type is what cli.Main takes. The step runs in cordon, so that no more work is sent here.
var Type = drain.Type{
	Name: "announce", Phase: drain.Cordon, Timeout: 30 * time.Second,
	New: func() drain.Step { return new(Step) },
}

// Step holds the options. The tags are their keys in the config.
type Step struct {
	QueueURL   string            `mapstructure:"queue_url"`
	SigningKey drain.Secret      `mapstructure:"signing_key"`
	Labels     map[string]string `mapstructure:"labels"` // copied into each message
}

// A Message is what the scheduler gets. Its attribute "signature" is the body's
// HMAC-SHA256, in hex. It may come twice, and out of order: the latest Time counts.
type Message struct {
	State    string            `json:"state"` // "leaving" or "back"
	Instance string            `json:"instance"`
	Reason   drain.Reason      `json:"reason"`
	Time     time.Time         `json:"time"`
	Labels   map[string]string `json:"labels,omitempty"`
}

// record is what Run saves for Restore, as the config may change in between.
type record struct {
	QueueURL string `json:"queue_url"`
}

var queueURL = regexp.MustCompile(`^https?://[^/]+/(\d{12})/([\w-]{1,80})$`)

// Validate is called when the config is read.
func (s *Step) Validate() error {
	var errs []error
	if !queueURL.MatchString(s.QueueURL) {
		errs = append(errs, errors.New("queue_url: must be the URL of a standard SQS queue in this region"))
	}
	if len(s.SigningKey) < 16 {
		errs = append(errs, errors.New("signing_key: must have at least 16 characters"))
	}
	return errors.Join(errs...)
}

// Permissions is what lastcall iam-policy grants.
func (s *Step) Permissions() []cloud.Permission {
	return []cloud.Permission{{
		Actions:   []string{"sqs:SendMessage", "sqs:GetQueueAttributes"},
		Resources: []string{queueURL.ReplaceAllString(s.QueueURL, "arn:aws:sqs:*:$1:$2")},
	}}
}

// Check is what lastcall doctor runs.
func (s *Step) Check(ctx context.Context, env *drain.Env) []finding.Finding {
	if _, err := cloud.Retry(ctx, sqs.NewFromConfig(env.AWS).GetQueueAttributes, &sqs.GetQueueAttributesInput{QueueUrl: &s.QueueURL}); err != nil {
		return []finding.Finding{finding.Unreadable("the queue", err)}
	}
	return []finding.Finding{finding.Pass("the queue exists")}
}

// ActsOnHost lets lastcall rehearse run the step: it calls only env.AWS, which is then a fake.
func (*Step) ActsOnHost() bool { return false }

// Run saves before it acts, so that even after a crash the restore is not forgotten.
func (s *Step) Run(ctx context.Context, env *drain.Env) error {
	if err := drain.Save(env, record{s.QueueURL}); err != nil {
		return err
	}
	if err := s.send(ctx, env, s.QueueURL, "leaving"); err != nil {
		return err
	}
	env.Say("told the scheduler")
	return nil
}

// Restore is called when the instance returns to service, until it works.
func (s *Step) Restore(ctx context.Context, env *drain.Env) error {
	saved, err := drain.Load[record](env)
	if err != nil {
		return err
	}
	return s.send(ctx, env, saved.QueueURL, "back")
}

func (s *Step) send(ctx context.Context, env *drain.Env, queue, state string) error {
	body, err := json.Marshal(Message{state, env.Instance.ID, env.Reason, time.Now().UTC(), s.Labels})
	if err != nil {
		return err
	}
	signature := hmac.New(sha256.New, []byte(s.SigningKey))
	signature.Write(body)
	_, err = cloud.Retry(ctx, sqs.NewFromConfig(env.AWS).SendMessage, &sqs.SendMessageInput{
		QueueUrl: &queue, MessageBody: aws.String(string(body)),
		MessageAttributes: map[string]types.MessageAttributeValue{
			"signature": {DataType: aws.String("String"), StringValue: aws.String(hex.EncodeToString(signature.Sum(nil)))},
		},
	})
	if err != nil {
		return fmt.Errorf("announce %q: %w", state, err)
	}
	return nil
}
