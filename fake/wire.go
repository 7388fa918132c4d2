package fake

import (
	"bytes"
	"cmp"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

type reply struct {
	status int
	header http.Header
	body   []byte
	later  <-chan *reply // the real reply, for a long poll
}

func newReply(contentType string, body []byte) *reply {
	return &reply{status: http.StatusOK, header: http.Header{"Content-Type": {contentType}}, body: body}
}

func (r *reply) with(header, value string) *reply {
	r.header.Set(header, value)
	return r
}

func (r *reply) withStatus(status int) *reply {
	r.status = status
	return r
}

func text(body string) *reply { return newReply("text/plain", []byte(body)) }

func jsonReply(contentType string, value any) *reply {
	body, err := json.Marshal(value)
	if err != nil {
		panic(err) // only the fake's own types come here
	}
	return newReply(contentType, body)
}

func xmlReply(root string, value any) *reply {
	var body bytes.Buffer
	if err := xml.NewEncoder(&body).EncodeElement(value, xml.StartElement{Name: xml.Name{Local: root}}); err != nil {
		panic(err) // only the fake's own types come here
	}
	return newReply("text/xml", body.Bytes())
}

// An apiError is a refusal, in no wire format yet.
type apiError struct {
	status        int
	code, message string
}

func badRequest(code, format string, args ...any) *apiError {
	return &apiError{http.StatusBadRequest, code, fmt.Sprintf(format, args...)}
}

func notFound(code, format string, args ...any) *apiError {
	return &apiError{http.StatusNotFound, code, fmt.Sprintf(format, args...)}
}

func (r *request) unknownOperation() *apiError {
	return badRequest("InvalidAction", "The fake does not serve %s %s.", r.service, r.operation)
}

const notAuthorized = "User is not authorized to perform this operation."

// plainAPI is a service whose errors are bare statuses.
func plainAPI(operation func(*request) string, serve func(*request) (*reply, *apiError)) api {
	return api{
		operation: operation, serve: serve,
		refuse:    func(_ *request, e *apiError) *reply { return text(e.message).withStatus(e.status) },
		throttled: apiError{status: http.StatusTooManyRequests},
		denied:    apiError{status: http.StatusForbidden},
	}
}

func urlPath(r *request) string { return r.URL.Path }

type xmlError struct{ Code, Message string }

// queryAPI is a service that takes forms and answers in XML.
func queryAPI(serve func(*request) (*reply, *apiError)) api {
	return api{
		operation: func(r *request) string {
			r.form, _ = url.ParseQuery(string(r.body)) // what cannot be read is missing
			return r.form.Get("Action")
		},
		serve: serve,
		refuse: func(_ *request, e *apiError) *reply {
			return xmlReply("ErrorResponse", struct{ Error xmlError }{xmlError{e.code, e.message}}).withStatus(e.status)
		},
		throttled: apiError{http.StatusBadRequest, "Throttling", "Rate exceeded"},
		denied:    apiError{http.StatusForbidden, "AccessDenied", notAuthorized},
	}
}

// result wraps a value as the query protocol does.
func (r *request) result(value any) (*reply, *apiError) {
	out := xmlReply(r.operation+"Result", value)
	out.body = fmt.Appendf(nil, "<%sResponse>%s</%[1]sResponse>", r.operation, out.body)
	return out, nil
}

// list reads a form's numbered values: "Ids.member.#" is Ids.member.1 and on.
func (r *request) list(pattern string) (values []string) {
	for n := 1; ; n++ {
		value, ok := r.form[strings.Replace(pattern, "#", strconv.Itoa(n), 1)]
		if !ok {
			return values
		}
		values = append(values, value[0])
	}
}

// page cuts one page out of items, and returns the token for the next.
func page[T any](items []T, token string, size int) (_ []T, next string) {
	start := min(max(number(token), 0), len(items))
	end := min(start+max(size, 1), len(items))
	if end < len(items) {
		next = strconv.Itoa(end)
	}
	return items[start:end], next
}

// number reads an optional integer; anything else is zero.
func number(s string) int {
	n, _ := strconv.Atoi(s)
	return n
}

func pageSize(asked string, standard, limit int) int {
	return min(cmp.Or(number(asked), standard), limit)
}

type jsonError struct {
	Type    string `json:"__type"`
	Message string `json:"message"`
}

func targetOperation(r *request) string {
	_, operation, _ := strings.Cut(r.Header.Get("X-Amz-Target"), ".")
	return operation
}

func (r *request) decodeJSON(into any) *apiError {
	if err := json.Unmarshal(r.body, into); err != nil {
		return badRequest("SerializationException", "%v", err)
	}
	return nil
}

// lastPart returns the name or id at the end of a URL or ARN.
func lastPart(s string) string { return s[strings.LastIndexByte(s, '/')+1:] }
