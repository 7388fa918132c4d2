package fake

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/aws/smithy-go/encoding/cbor"
)

// A Metric is one value sent to CloudWatch.
type Metric struct {
	Time                  time.Time // of its arrival
	Namespace, Name, Unit string
	Dimensions            map[string]string
	Value                 float64
}

// Metrics returns what CloudWatch was sent, oldest first.
func (c *Cloud) Metrics() []Metric {
	defer c.lock()()
	return slices.Clone(c.metrics)
}

var cloudWatchAPI = api{
	operation: func(r *request) string { return lastPart(r.URL.Path) },
	serve:     serveCloudWatch,
	refuse: func(_ *request, e *apiError) *reply {
		out := cborReply(cbor.Map{"__type": cbor.String("com.amazonaws.cloudwatch#" + e.code), "message": cbor.String(e.message)})
		return out.withStatus(e.status).with("X-Amzn-Query-Error", e.code+";Sender")
	},
	throttled: apiError{http.StatusBadRequest, "Throttling", "Rate exceeded"},
	denied:    apiError{http.StatusForbidden, "AccessDenied", notAuthorized},
}

func cborReply(body cbor.Map) *reply {
	return newReply("application/cbor", cbor.Encode(body)).with("Smithy-Protocol", "rpc-v2-cbor")
}

// member returns a member of a CBOR map, or the zero value.
func member[T cbor.Value](of cbor.Value, name string) T {
	members, _ := of.(cbor.Map)
	value, _ := members[name].(T)
	return value
}

func stringMember(of cbor.Value, name string) string { return string(member[cbor.String](of, name)) }

func (r *request) decodeCBOR() (cbor.Value, error) {
	if r.Header.Get("Content-Encoding") != "gzip" {
		return cbor.Decode(r.body)
	}
	unzipped, err := gzip.NewReader(bytes.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(io.LimitReader(unzipped, maxBody))
	if err != nil {
		return nil, err
	}
	return cbor.Decode(body)
}

func serveCloudWatch(r *request) (*reply, *apiError) {
	if r.operation != "PutMetricData" {
		return nil, r.unknownOperation()
	}
	in, err := r.decodeCBOR()
	if err != nil {
		return nil, badRequest("SerializationException", "%v", err)
	}
	namespace := stringMember(in, "Namespace")
	if err := r.authorize(r.operation, conditionKeys{}.add("cloudwatch:namespace", namespace), "*"); err != nil {
		return nil, err
	}
	if namespace == "" || strings.HasPrefix(namespace, "AWS/") {
		return nil, badRequest("InvalidParameterValue", "The value %s for parameter Namespace is invalid.", namespace)
	}
	var metrics []Metric
	for _, datum := range member[cbor.List](in, "MetricData") {
		m := Metric{time.Now(), namespace, stringMember(datum, "MetricName"), stringMember(datum, "Unit"), map[string]string{}, 0}
		if m.Value, err = cbor.AsFloat64(member[cbor.Value](datum, "Value")); err != nil {
			return nil, badRequest("InvalidParameterCombination", "The fake takes only data with a Value.")
		}
		for _, dimension := range member[cbor.List](datum, "Dimensions") {
			if stringMember(dimension, "Value") == "" {
				return nil, badRequest("MissingParameter", "The parameter Dimensions.member.Value is required.")
			}
			m.Dimensions[stringMember(dimension, "Name")] = stringMember(dimension, "Value")
		}
		metrics = append(metrics, m)
	}
	r.cloud.metrics = append(r.cloud.metrics, metrics...)
	return cborReply(cbor.Map{}), nil
}
