package sqs_test

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cloud/queue"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/draintest"
	"github.com/lastcalld/lastcall/drain/finding"
	"github.com/lastcalld/lastcall/drain/sqs"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
	"github.com/lastcalld/lastcall/internal/proc"
	"github.com/lastcalld/lastcall/test/proctest"
)

const queueURL = "https://sqs.us-east-1.amazonaws.com/123456789012/jobs"

func TestOnlyTheConsumersMainProcessIsAskedToFinish(t *testing.T) {
	t.Parallel()
	consumer := proctest.New(t, `trap 'say asked' TERM; (work; say encoded) & until wait; do :; done`)
	step := &sqs.Step{QueueURL: queueURL, PIDFile: consumer.PIDFile(consumer.Start().Leader)}
	host := faketest.Standard(t)
	env, _ := draintest.NewEnv(t, host.Identity(), host.AWS)

	run := proctest.RunStep(t, step, env)
	consumer.Await("asked")
	consumer.Finish()

	if err := run.Wait(); err != nil || !slices.Equal(consumer.Said(), []string{"working", "asked", "encoded"}) {
		t.Errorf("Run returned %v when the consumer had said %q", err, consumer.Said())
	}
}

func TestAConsumerThatIdlesAfterItsQuietSignalDoesNotHoldCordon(t *testing.T) {
	t.Parallel()
	consumer := proctest.New(t, `trap 'say quiet' TSTP; trap 'say stopped; exit' TERM; work`)
	step := &sqs.Step{QueueURL: queueURL, PIDFile: consumer.PIDFile(consumer.Start().Leader), QuietSignal: proc.Signal(syscall.SIGTSTP)}
	env, _ := draintest.NewEnv(t, cloud.Instance{}, aws.Config{})

	if exited, err := step.Quiet(t.Context(), env); exited || err != nil || !step.Quiets(drain.Stop) {
		t.Fatalf("Quiet returned %t, %v", exited, err)
	}
	consumer.Await("quiet")

	if err := step.Run(t.Context(), env); err != nil || !slices.Equal(consumer.Said(), []string{"working", "quiet", "stopped"}) {
		t.Errorf("Run returned %v when the consumer had said %q", err, consumer.Said())
	}
}

func TestWithoutAConsumerTheStepTouchesNothing(t *testing.T) {
	host := faketest.Standard(t)
	env, _ := draintest.NewEnv(t, host.Identity(), host.AWS)
	step := &sqs.Step{QueueURL: queueURL}
	if err := step.Run(t.Context(), env); err != nil || env.Saved != nil || step.ActsOnHost() || step.Quiets(drain.Cordon) || host.Count("aws") != 0 {
		t.Errorf("Run returned %v, and saved %s", err, env.Saved)
	}
}

func TestCheckFindsAMissingQueueAndOneThatForgivesNoReturn(t *testing.T) {
	host := faketest.Standard(t)
	env, _ := draintest.NewEnv(t, host.Identity(), host.AWS)
	dead := host.Cloud.AddQueue(fake.QueueOptions{Name: "dead"})
	for url, want := range map[string]finding.Level{
		host.Cloud.AddQueue(fake.QueueOptions{Name: "five", DeadLetter: dead, MaxReceives: 5}).URL(): finding.OK,
		host.Cloud.AddQueue(fake.QueueOptions{Name: "one", DeadLetter: dead, MaxReceives: 1}).URL():  finding.Warning,
		dead.URL(): finding.OK,
		queueURL:   finding.Failure,
	} {
		got := (&sqs.Step{QueueURL: url}).Check(t.Context(), env)
		if len(got) != 1 || got[0].Level != want || (got[0].Fix == "") != (want == finding.OK) {
			t.Errorf("%s: found %+v, want %s", url, got, want)
		}
	}
}

func TestAQueuesRegionComesFromItsURL(t *testing.T) {
	host := faketest.Standard(t)
	for server, want := range map[string]struct{ region, arn string }{
		"https://sqs.eu-west-1.amazonaws.com":                 {"eu-west-1", "arn:aws:sqs:eu-west-1"},
		"https://ap-southeast-2.queue.amazonaws.com":          {"ap-southeast-2", "arn:aws:sqs:ap-southeast-2"},
		"https://queue.amazonaws.com":                         {"us-east-1", "arn:aws:sqs:us-east-1"},
		"https://vpce-1a-2b.sqs.us-west-2.vpce.amazonaws.com": {"us-west-2", "arn:aws:sqs:us-west-2"},
		"https://sqs.cn-north-1.amazonaws.com.cn":             {"cn-north-1", "arn:aws-cn:sqs:cn-north-1"},
		"https://sqs-fips.us-gov-west-1.amazonaws.com":        {"us-gov-west-1", "arn:aws-us-gov:sqs:us-gov-west-1"},
		"http://127.0.0.1:5000":                               {host.AWS.Region, "arn:aws:sqs:*"},
	} {
		step := &sqs.Step{QueueURL: server + "/123456789012/jobs.fifo"}
		region, arn := queue.New(host.AWS, step.Queue()).Client.Options().Region, step.Permissions()[0].Resources[0]
		if err := step.Validate(); err != nil || region != want.region || arn != want.arn+":123456789012:jobs.fifo" {
			t.Errorf("%s gave %s, %s, %v", server, region, arn, err)
		}
	}
}

func TestBadOptionsNameTheirKey(t *testing.T) {
	for want, step := range map[string]sqs.Step{
		"queue_url: give":     {},
		`queue_url: "jobs"`:   {QueueURL: "jobs"},
		`queue_url: "arn:aws`: {QueueURL: "arn:aws:sqs:us-east-1:123456789012:jobs"},
		"signal: name the":    {QueueURL: queueURL, Signal: proc.Term},
		"quiet_signal: name":  {QueueURL: queueURL, QuietSignal: proc.Term},
		"pid_file: give unit": {QueueURL: queueURL, Units: []string{"worker"}, PIDFile: "/run/worker.pid"},
	} {
		if err := step.Validate(); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%+v gave %v, want %q", step, err, want)
		}
	}
}
