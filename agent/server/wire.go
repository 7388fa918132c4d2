package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/loop"
)

const streamType = "application/x-ndjson"

func readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	tooLarge := r.ContentLength > api.MaxRequestBody
	if !tooLarge {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, api.MaxRequestBody))
		if _, tooLarge = errors.AsType[*http.MaxBytesError](err); !tooLarge {
			return body, err
		}
	}
	w.Header().Set("Connection", "close") // or the reply would wait for the rest
	return nil, api.Errorf(api.CodeTooLarge, "a request's body is %d KiB at most", api.MaxRequestBody>>10)
}

// parse reads a request's body, strictly. An empty one is the zero value.
func parse[Request any](body []byte) (request Request, err error) {
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&request)
	wrongType, mistyped := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case mistyped && slices.Contains([]string{"ttl", "within", "grace"}, wrongType.Field):
		return request, api.Errorf(api.CodeInvalid, `%q is a duration in quotes, such as "90s" or "6h"`, wrongType.Field)
	case mistyped && wrongType.Field != "":
		return request, api.Errorf(api.CodeInvalid, "%q cannot be a JSON %s", wrongType.Field, wrongType.Value)
	case mistyped:
		return request, api.Errorf(api.CodeInvalid, "the body must be a JSON object")
	case err != nil && !errors.Is(err, io.EOF):
		return request, api.Errorf(api.CodeInvalid, "cannot read the JSON body: %s", strings.TrimPrefix(err.Error(), "json: "))
	case len(bytes.TrimSpace(body[decoder.InputOffset():])) > 0:
		return request, api.Errorf(api.CodeInvalid, "the body must be one JSON object, with nothing after it")
	}
	return request, nil
}

func reply[Body any](w http.ResponseWriter, status int, body Body) {
	extendWriteDeadline(w)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = write(w, body) // the client has left
}

// extendWriteDeadline gives the client its time to read what is written next.
func extendWriteDeadline(w http.ResponseWriter) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(clientTimeout))
}

func write[Body any](w http.ResponseWriter, body Body) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(body)
}

// send writes one line of a stream.
func send[Line any](w http.ResponseWriter, line Line) error {
	return errors.Join(write(w, line), http.NewResponseController(w).Flush())
}

// relay sends a stream's events until it ends or the client leaves.
func relay(ctx context.Context, stream *loop.Stream, send func(*api.Event) error) {
	for {
		select {
		case event, open := <-stream.Events():
			if !open || send(event) != nil {
				return
			}
		case <-ctx.Done():
			return
		}
	}
}
