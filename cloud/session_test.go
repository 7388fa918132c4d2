package cloud_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
)

func TestTheEndpointModeVariableReachesTheIMDSClient(t *testing.T) {
	host := faketest.Loopback(t, faketest.NewCloud(t, fake.Options{}).Standard())
	options := faketest.Load(t, host, "AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE=IPv6").IMDSOptions()
	if options.EndpointMode != imds.EndpointModeStateIPv6 || options.Endpoint != host.Endpoint {
		t.Errorf("got the mode %v and the endpoint %q", options.EndpointMode, options.Endpoint)
	}
}

func TestOnlyAVariableOverridesTheInstancesRegion(t *testing.T) {
	host := faketest.Loopback(t, faketest.NewCloud(t, fake.Options{}).Standard())
	profile := filepath.Join(t.TempDir(), "config")
	_ = os.WriteFile(profile, []byte("[default]\nregion = eu-west-1\n"), 0o600)
	for variable, want := range map[string]string{"AWS_REGION=": "us-east-1", "AWS_REGION=us-west-1": "us-west-1", "AWS_DEFAULT_REGION=us-west-2": "us-west-2"} {
		session := faketest.Load(t, host, "AWS_CONFIG_FILE="+profile, "AWS_REGION=", variable)
		if got := session.AWS("us-east-1").Region; got != want {
			t.Errorf("with %s: got %s, want %s", variable, got, want)
		}
	}
}

func TestCredentialsThatAWSCallsExpiredAreFetchedAgain(t *testing.T) {
	host := faketest.Loopback(t, faketest.NewCloud(t, fake.Options{}).Standard())
	const role = "iam/security-credentials"
	aws := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if host.Count(role) > 1 {
			host.ServeHTTP(w, r)
			return
		}
		w.WriteHeader(http.StatusForbidden)
		_, _ = io.WriteString(w, "<ErrorResponse><Error><Code>ExpiredToken</Code></Error></ErrorResponse>")
	}))
	defer aws.Close()
	client := autoscaling.NewFromConfig(faketest.Load(t, host, "AWS_ENDPOINT_URL="+aws.URL).AWS(""))
	for _, want := range []string{"ExpiredToken", "", ""} {
		if _, err := client.DescribeAutoScalingInstances(t.Context(), nil); cloud.Code(err) != want || host.Count(role) > 2 {
			t.Fatalf("got %v after %d fetches, want %q", err, host.Count(role), want)
		}
	}
}

func TestAnIMDSReplyThatIsHugeOrNoHTTPIsAnError(t *testing.T) {
	for _, test := range []struct{ start, repeated, want string }{
		{"HTTP/1.1 200 OK\r\n\r\n", "x", "too large"},
		{"HTTP/1.1 200 OK\r\n", "A: b\r\n", "headers exceeded"},
		{"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n", "", "unexpected EOF"},
		{strings.Repeat("x", 50_000) + "\r\n", "", "malformed HTTP"},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			conn, _, err := http.NewResponseController(w).Hijack()
			if err == nil {
				_, _ = io.WriteString(conn, test.start+strings.Repeat(test.repeated, 1<<20))
				conn.Close()
			}
		}))
		_, err := cloud.Local(server.URL, nil).Metadata().Get(t.Context(), "spot/instance-action")
		if err == nil || !strings.Contains(err.Error(), test.want) || len(err.Error()) > 300 {
			t.Errorf("got %.400v, want %q in a short line", err, test.want)
		}
		server.Close()
	}
}

func TestNonsenseIsNotTakenForAPublicAddress(t *testing.T) {
	host := faketest.Standard(t)
	host.Override("public-ipv4", http.StatusOK, "<html>Sign in</html>")
	if instance, err := host.Session.Metadata().Identify(t.Context()); err != nil || instance.PublicIP != "" {
		t.Errorf("got %+v, %v", instance, err)
	}
}

// On a busy host, net/http may look for more of a request's body after the answer has begun. An
// error then closes the connection under that answer, and with it go the messages of a receive.
func TestARequestsBodyEndsCleanlyAfterItsAnswer(t *testing.T) {
	host := faketest.NewCloud(t, fake.Options{}).Standard()
	var body io.Reader
	session := cloud.Local(fake.MemoryEndpoint, smithyhttp.ClientDoFunc(func(req *http.Request) (*http.Response, error) {
		body = req.Body
		return host.Client().Do(req)
	}))
	if _, err := autoscaling.NewFromConfig(session.AWS("us-east-1")).DescribeAutoScalingInstances(t.Context(), nil); err != nil {
		t.Fatal(err)
	}
	if _, err := io.Copy(io.Discard, body); err != nil {
		t.Errorf("reading on gave %v", err)
	}
}
