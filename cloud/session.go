// Package cloud is the one door to IMDS and AWS: how clients are set up, how
// their errors are read, and how calls are retried.
package cloud

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"
)

// A Session says where IMDS and AWS are, and whose credentials to use.
//
// Its clients never retry by themselves: the SDK's retryer gives up within
// seconds and can run out of tokens for good. Callers use [Retry], which also
// puts a deadline on every attempt.
type Session struct {
	config       aws.Config
	region       string
	imdsEndpoint string
	imdsHTTP     aws.HTTPClient
}

// idleConnections lets a busy consumer reuse its connections to one service.
const idleConnections = 64

// Load makes a session from the SDK's usual variables and files. It contacts
// nothing.
func Load(ctx context.Context) (*Session, error) { return load(ctx) }

// LoadForDaemon is Load without the files in ~/.aws, unless a variable asks for them.
// Another tool's keys in root's home must not take the place of the instance's role.
func LoadForDaemon(ctx context.Context) (*Session, error) {
	profile := cmp.Or(os.Getenv("AWS_PROFILE"), os.Getenv("AWS_DEFAULT_PROFILE"))
	return load(ctx, func(o *config.LoadOptions) error {
		if profile == "" && os.Getenv("AWS_CONFIG_FILE") == "" {
			o.SharedConfigFiles = []string{}
		}
		if profile == "" && os.Getenv("AWS_SHARED_CREDENTIALS_FILE") == "" {
			o.SharedCredentialsFiles = []string{}
		}
		return nil
	})
}

// RegionInEnvironment returns the region that the SDK's variables name, if any.
func RegionInEnvironment() string {
	return cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))
}

func load(ctx context.Context, options ...func(*config.LoadOptions) error) (*Session, error) {
	s := &Session{region: RegionInEnvironment(), imdsHTTP: directClient}
	var err error
	s.config, err = config.LoadDefaultConfig(ctx, append(options,
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) { t.MaxIdleConnsPerHost = idleConnections })),
		config.WithRetryer(noRetries),
		config.WithLogger(logging.Nop{}),
		config.WithEC2RoleCredentialOptions(func(o *ec2rolecreds.Options) { o.Client = roleSource{s} }),
	)...)
	if err != nil {
		return nil, fmt.Errorf("load AWS settings: %w", err)
	}
	s.config.APIOptions = append(s.config.APIOptions, func(stack *middleware.Stack) error {
		return stack.Initialize.Add(middleware.InitializeMiddlewareFunc("ForgetStaleCredentials", s.forgetStale), middleware.After)
	})
	return s, nil
}

// ForgetCredentials has the next call fetch new ones.
func (s *Session) ForgetCredentials() {
	if cache, ok := s.config.Credentials.(*aws.CredentialsCache); ok {
		cache.Invalidate()
	}
}

// forgetStale drops credentials that AWS no longer takes. The SDK goes by our clock
// alone, and would use them for up to an hour more.
func (s *Session) forgetStale(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (middleware.InitializeOutput, middleware.Metadata, error) {
	out, metadata, err := next.HandleInitialize(ctx, in)
	if staleCredentials(err) {
		s.ForgetCredentials()
	}
	return out, metadata, err
}

// Local makes a session that sends IMDS and AWS requests alike to endpoint,
// with dummy credentials, whatever the environment says. A nil client means
// plain TCP without a proxy.
func Local(endpoint string, client aws.HTTPClient) *Session {
	s := &Session{imdsEndpoint: endpoint, imdsHTTP: client}
	if client == nil {
		client, s.imdsHTTP = &http.Client{Transport: &http.Transport{IdleConnTimeout: time.Minute, MaxIdleConnsPerHost: idleConnections}}, directClient
	}
	s.config = aws.Config{
		BaseEndpoint: &endpoint,
		Credentials:  credentials.NewStaticCredentialsProvider("local", "local-secret", ""),
		HTTPClient:   client,
		Logger:       logging.Nop{},
		Retryer:      noRetries,
	}
	return s
}

// Region is the region set in the environment, if any.
func (s *Session) Region() string { return s.region }

// AWS returns the config for service clients. A region set in the environment wins
// over instanceRegion. A profile's does not: it is there for some other tool, and
// would have the daemon look for its group in the wrong place.
func (s *Session) AWS(instanceRegion string) aws.Config {
	cfg := s.config.Copy()
	cfg.Region = cmp.Or(s.region, instanceRegion, cfg.Region)
	return cfg
}

func noRetries() aws.Retryer { return aws.NopRetryer{} }

func (s *Session) imdsClient() *imds.Client {
	return imds.NewFromConfig(s.config, func(o *imds.Options) {
		if s.imdsEndpoint != "" {
			o.Endpoint, o.ClientEnableState = s.imdsEndpoint, imds.ClientEnabled
		}
		o.HTTPClient = observedClient{s.imdsHTTP}
		o.DisableDefaultMaxBackoff = true
		// With the fallback on, one timed-out token request turns IMDSv2 off.
		o.EnableFallback = aws.FalseTernary
	})
}

// roleSource fetches the instance role's keys like any other IMDS item, and so
// never through a proxy. Keys are fetched about hourly, when an earlier token
// would have expired anyway.
type roleSource struct{ session *Session }

func (r roleSource) GetMetadata(ctx context.Context, in *imds.GetMetadataInput, opts ...func(*imds.Options)) (*imds.GetMetadataOutput, error) {
	ctx, cancel := context.WithTimeout(ctx, slowMetadataTimeout)
	defer cancel()
	return r.session.imdsClient().GetMetadata(ctx, in, opts...)
}
