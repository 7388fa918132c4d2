package fake

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// maxBody caps a request, as the fake keeps what it is sent in memory.
const maxBody = 256 << 20

// signatureLife is how far from AWS's time a request may have been signed.
const signatureLife = 15 * time.Minute

// A request is one call on its way through the fake.
type request struct {
	*http.Request
	cloud  *Cloud
	caller *Instance
	body   []byte
	form   url.Values // of the query protocols

	api       api
	signed    bool
	region    string
	service   string
	operation string
	fault     FaultKind
}

// An api is one service's side of the wire.
type api struct {
	operation func(*request) string
	serve     func(*request) (*reply, *apiError) // runs under the lock
	refuse    func(*request, *apiError) *reply
	// How the service says "slow down" and "IAM says no".
	throttled, denied apiError
}

// signedAPIs are the AWS services, by the names that signatures give them.
var signedAPIs = map[string]api{
	"autoscaling":          queryAPI(serveAutoScaling),
	"ec2":                  ec2API(),
	"ecs":                  ecsAPI,
	"elasticloadbalancing": queryAPI(serveELB),
	"monitoring":           cloudWatchAPI,
	"route53":              route53API(),
	"s3":                   s3API,
	"sqs":                  sqsAPI,
}

// route finds a request's service: by its signature, or else by its path.
func (r *request) route() {
	// Credential=key/date/region/service/aws4_request
	if scope := strings.SplitN(r.Header.Get("Authorization"), "/", 5); len(scope) == 5 {
		r.signed, r.region, r.service = true, scope[2], scope[3]
	}
	var known bool
	r.api, known = signedAPIs[r.service]
	switch path := r.URL.Path; {
	case r.service == "monitoring":
		r.service = "cloudwatch"
	case known:
	case strings.HasPrefix(path, "/v1/"):
		r.service, r.api = "ecs-agent", plainAPI(urlPath, serveECSAgent)
	case strings.HasPrefix(path, "/latest/"):
		r.service, r.api = "imds", plainAPI(imdsPath, serveIMDS)
	case strings.HasPrefix(path, WebhookPath):
		r.service, r.api = "webhook", plainAPI(urlPath, serveWebhook)
	default:
		r.api = plainAPI(urlPath, func(*request) (*reply, *apiError) { return nil, &apiError{status: http.StatusNotFound} })
	}
	r.operation = r.api.operation(r)
}

// names returns the names under which the request is counted and can be faulted.
func (r *request) names() []string {
	if r.service == "sqs" && r.sqsAction() != r.operation {
		return []string{r.service, r.operation, r.sqsAction(), "aws"}
	}
	if r.signed {
		return []string{r.service, r.operation, "aws"}
	}
	return []string{r.service, r.operation}
}

// serve answers a request. An error stands for a connection that broke.
func (i *Instance) serve(req *http.Request) (*reply, error) {
	c, ctx := i.cloud, req.Context()
	r := &request{Request: req, cloud: c, caller: i}
	if req.Body != nil {
		var err error
		r.body, err = io.ReadAll(http.MaxBytesReader(nil, i.uplink.Load().carry(ctx, req.Body), maxBody))
		_ = req.Body.Close()
		if err != nil {
			return nil, err
		}
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if c.isClosed() {
		return nil, errReset
	}
	r.route()

	c.lock()
	r.count()
	fault := c.faultFor(r)
	answered := make(chan *reply, 1)
	switch r.fault = fault.Kind; fault.Kind {
	case Reset, Hang:
		r.log("")
	case Delay:
		// Like a packet held up on its way, the call arrives even if its sender gave up.
		c.after(fault.Delay, func() { answered <- r.answer() })
	default:
		answered <- r.answer()
	}
	c.unlock()

	switch fault.Kind {
	case Reset, LoseAnswer:
		return nil, errReset
	case Hang, HangAnswer:
		if _, err := await(ctx, c, fault.cleared); err != nil {
			return nil, err
		}
		return nil, errReset
	case DelayAnswer:
		if _, err := await(ctx, c, time.After(fault.Delay)); err != nil {
			return nil, err
		}
	}
	out, err := await(ctx, c, answered)
	if err == nil && out.later != nil {
		return await(ctx, c, out.later)
	}
	return out, err
}

func await[T any](ctx context.Context, c *Cloud, ready <-chan T) (value T, err error) {
	select {
	case value = <-ready:
		return value, nil
	case <-ctx.Done():
		return value, ctx.Err()
	case <-c.open.Done():
		return value, errReset
	}
}

// answer carries the request out, or refuses it.
func (r *request) answer() *reply {
	var out *reply
	var refusal *apiError
	switch {
	case r.fault == Throttle || !r.cloud.limits[r.service].take():
		refusal = &r.api.throttled
	case r.signed && r.signatureAge().Abs() > signatureLife:
		refusal = r.skewError()
	case r.fault == Deny:
		refusal = &r.api.denied
	case r.fault == NoAction:
		refusal = noAction(r.caller.id)
	case r.fault == ServerError:
		refusal = &apiError{status: http.StatusServiceUnavailable, code: "ServiceUnavailable", message: "Service is unavailable. Try again later."}
	default:
		out, refusal = r.api.serve(r)
	}
	if refusal != nil {
		r.log(refusal.code)
		return r.finish(r.api.refuse(r, refusal))
	}
	r.log("")
	return r.finish(out)
}

// signatureAge is by AWS's clock, and zero if the request does not say.
func (r *request) signatureAge() time.Duration {
	signed, err := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
	if err != nil {
		return 0
	}
	return r.cloud.awsNow().Sub(signed)
}

func (r *request) skewError() *apiError {
	message := "Signature expired"
	if r.signatureAge() < 0 {
		message = "Signature not yet current"
	}
	switch r.service {
	case "s3":
		return &apiError{http.StatusForbidden, "RequestTimeTooSkewed", "The request's time is too far from the current time."}
	case "ec2":
		return badRequest("RequestExpired", "Request has expired.")
	case "ecs":
		return &apiError{http.StatusBadRequest, "InvalidSignatureException", message}
	default:
		return &apiError{http.StatusForbidden, "SignatureDoesNotMatch", message}
	}
}

// finish adds the headers that every reply has.
func (r *request) finish(out *reply) *reply {
	out.with("Date", r.cloud.awsNow().Format(http.TimeFormat))
	if out.status != http.StatusNoContent {
		out.with("Content-Length", strconv.Itoa(len(out.body)))
	}
	if r.service == "imds" {
		out.with("Connection", "close").with("Server", "EC2ws")
	}
	if r.Method == http.MethodHead {
		out.body = nil
	}
	return out
}
