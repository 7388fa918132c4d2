package cloud_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
	"github.com/lastcalld/lastcall/internal/when"
)

// refusal returns the SDK's error for an answer of Auto Scaling.
func refusal(t *testing.T, status int, code, message string) error {
	session := cloud.Local(fake.MemoryEndpoint, smithyhttp.ClientDoFunc(func(*http.Request) (*http.Response, error) {
		body := "<ErrorResponse><Error><Code>" + code + "</Code><Message>" + message + "</Message></Error></ErrorResponse>"
		return &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body))}, nil
	}))
	_, err := autoscaling.NewFromConfig(session.AWS("us-east-1")).DescribeAutoScalingInstances(t.Context(), nil)
	return err
}

func TestErrorsAreSorted(t *testing.T) {
	type kind struct{ denied, throttled, rejected, permanent bool }
	var (
		final     = kind{rejected: true, permanent: true}
		passing   = kind{rejected: true}
		throttled = kind{throttled: true, rejected: true}
		denied    = kind{denied: true, rejected: true, permanent: true}
		unknown   = kind{}
	)
	for _, test := range []struct {
		err  error
		want kind
	}{
		{refusal(t, 400, "Throttling", "Rate exceeded"), throttled},
		{refusal(t, 429, "", ""), throttled},
		{refusal(t, 403, "AccessDenied", ""), denied},
		{refusal(t, 403, "UnauthorizedOperation", ""), denied},
		{refusal(t, 400, "ValidationError", ""), final},
		{refusal(t, 403, "SignatureDoesNotMatch", "The request signature we calculated does not match"), final},
		{refusal(t, 403, "SignatureDoesNotMatch", "Signature expired"), passing},
		{refusal(t, 403, "ExpiredToken", ""), passing},
		{refusal(t, 400, "ScalingActivityInProgress", ""), passing},
		{refusal(t, 407, "", "<html>"), final},
		{refusal(t, 500, "ResourceContention", ""), unknown},
		{refusal(t, 502, "", "<html>"), unknown},
		{context.DeadlineExceeded, unknown},
		{nil, unknown},
	} {
		for _, err := range []error{test.err, cloud.Explain(test.err)} {
			if got := (kind{cloud.Denied(err), cloud.Throttled(err), cloud.Rejected(err), cloud.Permanent(err)}); got != test.want {
				t.Errorf("%v: got %+v, want %+v", err, got, test.want)
			}
		}
	}
}

func TestAnExplanationIsOneShortLineWithoutTheSessionToken(t *testing.T) {
	for want, err := range map[string]error{
		"SignatureDoesNotMatch: It does not match.":     refusal(t, 403, "SignatureDoesNotMatch", "It does not match.\n\nPOST\nx-amz-security-token:secret"),
		"ValidationError: " + strings.Repeat("x", 1000): refusal(t, 400, "ValidationError", strings.Repeat("x", 100_000)),
	} {
		if got := cloud.Explain(cloud.Explain(err)); got.Error() != "DescribeAutoScalingInstances: "+want || !errors.Is(got, err) {
			t.Errorf("got %.200q, want %.200q", got, want)
		}
	}
}

func TestRetry(t *testing.T) {
	for name, test := range map[string]struct {
		fault        fake.Fault
		fewest, most int
		want         string
	}{
		"rides out a long throttle":    {fake.Fault{Kind: fake.Throttle, Times: 12}, 13, 13, ""},
		"rides out broken connections": {fake.Fault{Kind: fake.Reset, Times: 3}, 4, 4, ""},
		"gives up on a hung attempt":   {fake.Fault{Kind: fake.Hang, Times: 2}, 3, 3, ""},
		"does not repeat a refusal":    {fake.Fault{Kind: fake.Deny}, 1, 1, "access denied"},
		"backs off, and names a cause": {fake.Fault{Kind: fake.ServerError}, 15, 31, "ServiceUnavailable"},
		"names silence":                {fake.Fault{Kind: fake.Hang}, 7, 12, "no answer in time"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				host, began := faketest.Standard(t), time.Now()
				host.Cloud.Inject(test.fault)
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				_, err := cloud.Retry(ctx, autoscaling.NewFromConfig(host.AWS).DescribeAutoScalingInstances, nil)
				if (err == nil) != (test.want == "") || (err != nil && !strings.Contains(err.Error(), test.want)) {
					t.Errorf("got %v, want %q", err, test.want)
				}
				if calls := host.Count("aws"); calls < test.fewest || calls > test.most || time.Since(began) > time.Minute {
					t.Errorf("%d calls in %s", calls, time.Since(began))
				}
			})
		})
	}
}

func TestRetryGetsPastAWrongClock(t *testing.T) {
	for _, skew := range []time.Duration{-time.Hour, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			host := faketest.Standard(t)
			c, ctx := host.Cloud, t.Context()
			c.SetClockSkew(skew)
			_, scalingErr := cloud.Retry(ctx, autoscaling.NewFromConfig(host.AWS).DescribeAutoScalingInstances, nil)
			_, sqsErr := cloud.Retry(ctx, sqs.NewFromConfig(host.AWS).ReceiveMessage, &sqs.ReceiveMessageInput{QueueUrl: new(c.AddQueue(fake.QueueOptions{}).URL())})
			_, dnsErr := cloud.Retry(ctx, route53.NewFromConfig(host.AWS).ListResourceRecordSets, &route53.ListResourceRecordSetsInput{HostedZoneId: new(c.AddZone(fake.ZoneOptions{}).ID())})
			_, s3Err := cloud.Retry(ctx, s3.NewFromConfig(host.AWS).PutObject, &s3.PutObjectInput{Bucket: new(c.AddBucket(fake.BucketOptions{}).Name()), Key: new("k")})
			_, ecsErr := cloud.Retry(ctx, ecs.NewFromConfig(host.AWS).DescribeContainerInstances, &ecs.DescribeContainerInstancesInput{
				Cluster: new("apps"), ContainerInstances: []string{host.JoinCluster("apps").ARN()},
			})
			if err := errors.Join(scalingErr, sqsErr, dnsErr, s3Err, ecsErr); err != nil || host.Count("aws") != 10 {
				t.Errorf("off by %s: got %v after %d calls, want each of five to work the second time", skew, err, host.Count("aws"))
			}
		})
	}
}

func TestBackoffStaysInTheUpperHalfAndUnderItsLimit(t *testing.T) {
	backoff := when.Backoff{First: time.Second, Limit: time.Minute}
	for failures, nominal := range map[int]time.Duration{0: time.Second, 1: time.Second, 3: 4 * time.Second, 7: time.Minute, 1 << 30: time.Minute} {
		if low, high := backoff.Wait(failures, 0), backoff.Wait(failures, 1); low != nominal/2 || high != nominal {
			t.Errorf("after %d failures: %s to %s, want up to %s", failures, low, high, nominal)
		}
	}
}
