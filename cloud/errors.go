package cloud

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
)

// Code returns the AWS error code in err, or "" if AWS did not answer with one.
func Code(err error) string {
	if answer, ok := errors.AsType[smithy.APIError](err); ok {
		return answer.ErrorCode()
	}
	return ""
}

// Says reports whether err is AWS's answer with this code and, as one code often
// covers many causes, this phrase in its message.
func Says(err error, code, phrase string) bool {
	answer, ok := errors.AsType[smithy.APIError](err)
	return ok && answer.ErrorCode() == code && strings.Contains(answer.ErrorMessage(), phrase)
}

// Throttled reports whether AWS turned the call away for its rate.
func Throttled(err error) bool {
	_, throttled := retry.DefaultThrottleErrorCodes[Code(err)]
	return throttled || status(err) == http.StatusTooManyRequests
}

// Rejected reports whether AWS answered that it did not carry the call out.
// After any other error the call may have worked.
func Rejected(err error) bool {
	s := status(err)
	return s >= http.StatusMultipleChoices && s < http.StatusInternalServerError
}

// Permanent reports whether sending the same request again is pointless.
func Permanent(err error) bool {
	if _, invalid := errors.AsType[smithy.InvalidParamsError](err); invalid {
		return true
	}
	switch Code(err) {
	case "RequestTimeout", "RequestTimeoutException", "ScalingActivityInProgress", "ConcurrentModification",
		"OperationAborted", "IncompleteBody", "BadDigest", "KMS.ThrottlingException", "KmsThrottled":
		return false
	}
	return Rejected(err) && !Throttled(err) && !staleCredentials(err) && !skewed(err)
}

// staleCredentials reports whether the call could work with new credentials.
// RequestExpired is EC2's word for that, and for a wrong clock.
func staleCredentials(err error) bool {
	code := Code(err)
	return strings.HasPrefix(code, "ExpiredToken") || code == "RequestExpired"
}

// skewed reports whether AWS minded the time of the signature. The client that got
// this answer has learned AWS's time from it, and signs its next call by that.
func skewed(err error) bool {
	return Code(err) == "RequestTimeTooSkewed" ||
		Says(err, "SignatureDoesNotMatch", "Signature") || Says(err, "InvalidSignatureException", "Signature")
}

func status(err error) int {
	var response interface{ HTTPStatusCode() int }
	if errors.As(err, &response) {
		return response.HTTPStatusCode()
	}
	return 0
}

// Explain words an SDK error for people: the cause without request ids, and for
// a denial what to do about it. It still unwraps to err. Nil stays nil.
func Explain(err error) error {
	call, ok := errors.AsType[*smithy.OperationError](err)
	if _, done := errors.AsType[*explained](err); !ok || done {
		return err
	}
	cause := call.Err.Error()
	if unsent, ok := errors.AsType[*url.Error](err); ok {
		cause = unsent.Err.Error()
	}
	if answer, ok := errors.AsType[smithy.APIError](err); ok {
		// For a bad signature, AWS goes on to quote the request, session token and all.
		message, _, _ := strings.Cut(answer.ErrorMessage(), "\n")
		message = fmt.Sprintf("%.1000s", message)
		if cause = fmt.Sprintf("%.100s: %s", answer.ErrorCode(), message); Denied(err) {
			cause = explainDenial(call, message)
		}
	}
	if errors.Is(err, context.DeadlineExceeded) {
		cause = "no answer in time"
	}
	return &explained{call.Operation() + ": " + cause, err}
}

type explained struct {
	text  string
	cause error
}

func (e *explained) Error() string { return e.text }
func (e *explained) Unwrap() error { return e.cause }
