package manual

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain/s3"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/rig"
)

func TestTheSamplesOfEventsAndReportsHaveOnlyRealFields(t *testing.T) {
	t.Parallel()
	decode := func(sample string, into ...any) {
		decoder := json.NewDecoder(strings.NewReader(sample))
		decoder.DisallowUnknownFields()
		for _, value := range into {
			must(t, decoder.Decode(value))
		}
	}
	decode(Find(t, "docs/api.md", `"granted"`), new(api.Grant), new(api.Event), new(api.Event))
	decode("{"+Find(t, "docs/logs.md", `"not_shipped"`)+"}", new(s3.Report))
}

// fields returns the names in a JSON value, with those of inner objects as "outer.inner".
func fields(value any) (names []string) {
	object, _ := value.(map[string]any)
	for _, name := range slices.Sorted(maps.Keys(object)) {
		names = append(names, name)
		for _, inner := range fields(object[name]) {
			names = append(names, name+"."+inner)
		}
	}
	return names
}

func TestTheSamplesOfAWebhookAndACheckpointHaveTheFieldsOfRealOnes(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	bucket := r.Cloud.AddBucket(fake.BucketOptions{Name: "bucket"})
	r.Configure("webhooks: [{url: $FAKE" + fake.WebhookPath + "}]")
	r.StartDaemon()
	r.Run("run", "--id", "job", "--checkpoint", "s3://bucket", "--", "sh", "-c", `echo 1 >"$LASTCALL_CHECKPOINT_DIR/n"; exit 75`)
	r.Interrupt(fake.SpotTerminate, fake.SpotWarning)
	r.Eventually("a webhook is called", func() bool { return len(r.Cloud.Webhooks()) > 0 })
	for sample, real := range map[string][]byte{
		Find(t, "docs/operations.md", `"event": "notice"`): []byte(r.Cloud.Webhooks()[0].Body),
		Find(t, "docs/checkpoints.md", `"holder"`):         bucket.Objects("job/head.json")[0].Body,
	} {
		var shown, sent any
		must(t, json.Unmarshal([]byte(sample), &shown))
		must(t, json.Unmarshal(real, &sent))
		if !slices.Equal(fields(shown), fields(sent)) {
			t.Errorf("the page shows\n%s\nand a real one is\n%s", sample, real)
		}
	}
}

// systemd takes all the rest of a line as the value, a comment too.
func TestTheSDKUnderstandsTheVariablesForIPv6(t *testing.T) {
	for line := range strings.Lines(Find(t, "docs/limits.md", "IPv6")) {
		if name, value, found := strings.Cut(strings.TrimSpace(line), "="); found {
			t.Setenv(name, value)
		}
	}
	settings, err := config.NewEnvConfig()
	must(t, err)
	if settings.EC2IMDSEndpointMode != imds.EndpointModeStateIPv6 || settings.UseDualStackEndpoint != aws.DualStackEndpointStateEnabled {
		t.Errorf("the IMDS mode is %v, and dual-stack is %v", settings.EC2IMDSEndpointMode, settings.UseDualStackEndpoint)
	}
}

func TestTheTerminationPolicysRoleIsTheSameByHandAsInTerraform(t *testing.T) {
	t.Parallel()
	var policy struct {
		Statement []struct{ Effect, Action, Resource string }
	}
	must(t, json.Unmarshal([]byte(Find(t, "docs/scaling.md", `"Statement"`)), &policy))
	var statements []string
	for _, s := range policy.Statement {
		statements = append(statements, `{ Effect = "`+s.Effect+`", Action = "`+s.Action+`", Resource = "`+s.Resource+`" }`)
	}
	const module = "packaging/terraform/termination_policy.tf"
	if want := "Statement = [" + strings.Join(statements, ", ") + "]"; !strings.Contains(sources(t, module)[module], want) {
		t.Errorf("%s lacks %s", module, want)
	}
}
