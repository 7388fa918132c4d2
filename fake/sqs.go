package fake

import (
	"cmp"
	"crypto/md5"
	"encoding/binary"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	sqsJSON       = "application/x-amz-json-1.0"
	handlePrefix  = "AQEB"
	maxMessage    = 1 << 20
	maxVisibility = 12 * time.Hour
	maxPollWait   = 20 * time.Second
)

var sqsAPI = api{
	operation: targetOperation, serve: serveSQS,
	refuse: func(_ *request, e *apiError) *reply {
		// The SDK takes the error's type from the body and its code from the header.
		return jsonReply(sqsJSON, jsonError{"com.amazonaws.sqs#" + e.code, e.message}).withStatus(e.status).with("X-Amzn-Query-Error", queryCode(e.code)+";Sender")
	},
	throttled: apiError{http.StatusBadRequest, "RequestThrottled", "Request is throttled."},
	denied:    apiError{http.StatusForbidden, "AccessDenied", notAuthorized},
}

// queryCode returns the code that an error had in SQS's older protocol.
func queryCode(code string) string {
	switch code {
	case "QueueDoesNotExist":
		return "AWS.SimpleQueueService.NonExistentQueue"
	case "MessageNotInflight", "EmptyBatchRequest", "TooManyEntriesInBatchRequest", "InvalidBatchEntryId", "BatchEntryIdsNotDistinct", "BatchRequestTooLong":
		return "AWS.SimpleQueueService." + code
	}
	return code
}

// sqsInput holds the parameters of all operations. JSON names match in any case.
type sqsInput struct {
	QueueURL, QueueName, ReceiptHandle, MessageBody, MessageGroupID string

	MessageAttributes                                                  map[string]Attribute
	AttributeNames, MessageSystemAttributeNames, MessageAttributeNames []string
	MaxNumberOfMessages                                                int
	VisibilityTimeout, WaitTimeSeconds                                 *int

	Entries []sqsInput // of a batch
	ID      string     // of an entry
}

func serveSQS(r *request) (*reply, *apiError) {
	var in sqsInput
	if err := r.decodeJSON(&in); err != nil {
		return nil, err
	}
	c, name := r.cloud, cmp.Or(in.QueueURL, in.QueueName)
	if err := r.authorize(r.sqsAction(), conditionKeys{}, c.queueARN(name)); err != nil {
		return nil, err
	}
	q := c.queues[lastPart(name)]
	if q == nil && c.opts.AutoCreate {
		q = c.addQueue(QueueOptions{Name: name})
	}
	if q == nil {
		return nil, badRequest("QueueDoesNotExist", "The specified queue does not exist.")
	}
	switch r.operation {
	case "GetQueueUrl":
		return jsonReply(sqsJSON, map[string]string{"QueueUrl": q.url}), nil
	case "GetQueueAttributes":
		return jsonReply(sqsJSON, struct{ Attributes map[string]string }{askedFor(q.attributes(), in.AttributeNames)}), nil
	case "SendMessage":
		sent, err := q.serveSend(in)
		return jsonReply(sqsJSON, sent), err
	case "ReceiveMessage":
		if key := q.opts.KMSKey; key != "" {
			if denied := r.authorize("kms:Decrypt", conditionKeys{}.add("kms:ViaService", "sqs."+r.region+".amazonaws.com"), key); denied != nil {
				return nil, badRequest("KMS.AccessDeniedException", "%s", denied.message)
			}
		}
		return q.serveReceive(r, in)
	case "DeleteMessage":
		return jsonReply(sqsJSON, struct{}{}), q.serveDelete(in)
	case "ChangeMessageVisibility":
		return jsonReply(sqsJSON, struct{}{}), q.serveChangeVisibility(in)
	case "SendMessageBatch", "DeleteMessageBatch", "ChangeMessageVisibilityBatch":
		return q.serveBatch(r, in.Entries)
	default:
		return nil, r.unknownOperation()
	}
}

func invalidParameter(name string, value any, reason string) *apiError {
	return badRequest("InvalidParameterValue", "Value %v for parameter %s is invalid. Reason: %s", value, name, reason)
}

// askedFor keeps the attributes that a request asked for.
func askedFor[V any](all map[string]V, names []string) map[string]V {
	kept := maps.Clone(all)
	maps.DeleteFunc(kept, func(key string, _ V) bool {
		return !slices.ContainsFunc(names, func(name string) bool {
			prefix, wild := strings.CutSuffix(name, ".*")
			return name == "All" || name == key || wild && strings.HasPrefix(key, prefix)
		})
	})
	return kept
}

func (q *Queue) attributes() map[string]string {
	counts := q.counts()
	all := map[string]string{
		"QueueArn":                              q.ARN(),
		"VisibilityTimeout":                     strconv.Itoa(int(q.opts.Visibility.Seconds())),
		"ReceiveMessageWaitTimeSeconds":         "0",
		"ApproximateNumberOfMessages":           strconv.Itoa(counts.Visible),
		"ApproximateNumberOfMessagesNotVisible": strconv.Itoa(counts.InFlight),
	}
	if q.fifo() {
		all["FifoQueue"] = "true"
	}
	if dead := q.opts.DeadLetter; dead != nil {
		all["RedrivePolicy"] = fmt.Sprintf(`{"deadLetterTargetArn":%q,"maxReceiveCount":%d}`, dead.ARN(), max(q.opts.MaxReceives, 1))
	}
	return all
}

func digest(data []byte) string { return fmt.Sprintf("%x", md5.Sum(data)) }

// attributesDigest is SQS's MD5 of message attributes.
func attributesDigest(attributes map[string]Attribute) string {
	if len(attributes) == 0 {
		return ""
	}
	var data []byte
	field := func(value []byte) { data = append(binary.BigEndian.AppendUint32(data, uint32(len(value))), value...) }
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		a := attributes[name]
		field([]byte(name))
		field([]byte(a.DataType))
		transport, value := byte(1), []byte(a.StringValue)
		if a.BinaryValue != nil {
			transport, value = 2, a.BinaryValue
		}
		data = append(data, transport)
		field(value)
	}
	return digest(data)
}

type jsonMessage struct {
	ID string `json:"MessageId,omitempty"`

	ReceiptHandle, Body, MD5OfBody, MD5OfMessageBody, MD5OfMessageAttributes string `json:",omitempty"`

	Attributes        map[string]string    `json:",omitempty"`
	MessageAttributes map[string]Attribute `json:",omitempty"`
}

func (q *Queue) serveSend(in sqsInput) (jsonMessage, *apiError) {
	switch {
	case in.MessageBody == "":
		return jsonMessage{}, badRequest("MissingParameter", "The request must contain the parameter MessageBody.")
	case q.fifo() && in.MessageGroupID == "":
		return jsonMessage{}, badRequest("MissingParameter", "The request must contain the parameter MessageGroupId.")
	case len(in.MessageBody) > maxMessage:
		return jsonMessage{}, badRequest("InvalidParameterValue", "One or more parameters are invalid. Reason: Message must be shorter than %d bytes.", maxMessage)
	}
	id := q.send(Message{Body: in.MessageBody, Group: in.MessageGroupID, Attributes: in.MessageAttributes})
	return jsonMessage{ID: id, MD5OfMessageBody: digest([]byte(in.MessageBody)), MD5OfMessageAttributes: attributesDigest(in.MessageAttributes)}, nil
}

// seconds reads an optional parameter.
func seconds(name string, given *int, standard, limit time.Duration) (time.Duration, *apiError) {
	if given == nil {
		return standard, nil
	}
	if *given < 0 || *given > int(limit.Seconds()) {
		return 0, invalidParameter(name, *given, fmt.Sprintf("Must be between 0 and %.0f, if provided.", limit.Seconds()))
	}
	return time.Duration(*given) * time.Second, nil
}

func (q *Queue) serveReceive(r *request, in sqsInput) (*reply, *apiError) {
	wait, badWait := seconds("WaitTimeSeconds", in.WaitTimeSeconds, 0, maxPollWait)
	visibility, badVisibility := seconds("VisibilityTimeout", in.VisibilityTimeout, q.opts.Visibility, maxVisibility)
	if err := cmp.Or(badWait, badVisibility); err != nil {
		return nil, err
	}
	limit := cmp.Or(in.MaxNumberOfMessages, 1)
	if limit < 1 || limit > 10 {
		return nil, invalidParameter("MaxNumberOfMessages", limit, "Must be between 1 and 10, if provided.")
	}
	later := make(chan *reply, 1)
	// A message is hidden for at least an instant, so that one receive hands it out once.
	q.receive(&poll{limit: limit, visibility: max(visibility, time.Nanosecond), deliver: func(taken []*message) {
		var out struct {
			Messages []jsonMessage `json:",omitempty"`
		}
		for _, m := range taken {
			out.Messages = append(out.Messages, m.describe(in))
		}
		later <- r.finish(jsonReply(sqsJSON, out))
	}}, wait)
	return &reply{header: http.Header{}, later: later}, nil
}

func (m *message) describe(in sqsInput) jsonMessage {
	system := map[string]string{
		"ApproximateReceiveCount":          strconv.Itoa(m.Receives),
		"ApproximateFirstReceiveTimestamp": strconv.FormatInt(m.firstReceived.UnixMilli(), 10),
		"SentTimestamp":                    strconv.FormatInt(m.Sent.UnixMilli(), 10),
	}
	if m.Group != "" {
		system["MessageGroupId"] = m.Group
	}
	attributes := askedFor(m.Attributes, in.MessageAttributeNames)
	return jsonMessage{
		ID: m.ID, ReceiptHandle: m.Handle, Body: m.Body, MD5OfBody: m.bodyDigest,
		Attributes:        askedFor(system, slices.Concat(in.AttributeNames, in.MessageSystemAttributeNames)),
		MessageAttributes: attributes, MD5OfMessageAttributes: attributesDigest(attributes),
	}
}

// byHandle returns the message whose latest receive gave out this handle, or nil.
func (q *Queue) byHandle(handle string) (*message, *apiError) {
	rest, ours := strings.CutPrefix(handle, handlePrefix)
	id, _, whole := strings.Cut(rest, ".")
	if !ours || !whole {
		return nil, badRequest("ReceiptHandleIsInvalid", "The input receipt handle %q is not a valid receipt handle.", handle)
	}
	if m := q.messages[id]; m != nil && m.Handle == handle {
		return m, nil
	}
	return nil, nil
}

const handleHasExpired = "The receipt handle has expired."

func handleExpired(handle string) *apiError {
	return invalidParameter("ReceiptHandle", handle, handleHasExpired)
}

// serveDelete succeeds without deleting if the handle is stale, as SQS may.
func (q *Queue) serveDelete(in sqsInput) *apiError {
	m, err := q.byHandle(in.ReceiptHandle)
	switch {
	case m == nil:
		return err
	case q.fifo() && !m.InFlight:
		return handleExpired(in.ReceiptHandle)
	}
	q.remove(m)
	return nil
}

func (q *Queue) serveChangeVisibility(in sqsInput) *apiError {
	m, badHandle := q.byHandle(in.ReceiptHandle)
	visibility, badVisibility := seconds("VisibilityTimeout", in.VisibilityTimeout, 0, maxVisibility)
	switch err := cmp.Or(badHandle, badVisibility); {
	case err != nil:
		return err
	case m == nil:
		return invalidParameter("ReceiptHandle", in.ReceiptHandle, "Message does not exist or is not available for visibility timeout change.")
	case q.fifo() && !m.InFlight, time.Since(m.received) > maxVisibility:
		return handleExpired(in.ReceiptHandle)
	case !m.InFlight:
		return badRequest("MessageNotInflight", "The message referred to isn't in flight.")
	case time.Since(m.received)+visibility > maxVisibility:
		return invalidParameter("VisibilityTimeout", visibility.Seconds(), "Total VisibilityTimeout for the message is beyond the limit [43200 seconds]")
	}
	q.hide(m, visibility)
	return nil
}
