package fake

import (
	"net/http"
	"regexp"
	"strings"
)

// FailEntry is the fault that has SQS carry out a batch except for its first entry,
// which fails with an internal error.
const FailEntry FaultKind = "fail_entry"

const maxEntries = 10

var entryID = regexp.MustCompile(`^[\w-]{1,80}$`)

// sqsAction names a batch after the call that it repeats, as IAM does.
func (r *request) sqsAction() string { return strings.TrimSuffix(r.operation, "Batch") }

type entrySuccess struct {
	EntryID string `json:"Id"`
	jsonMessage
}

type entryFailure struct {
	EntryID       string `json:"Id"`
	Code, Message string
	SenderFault   bool
}

// serveBatch answers 200 even if every entry fails.
func (q *Queue) serveBatch(r *request, entries []sqsInput) (*reply, *apiError) {
	if err := checkBatch(entries); err != nil {
		return nil, err
	}
	var out struct {
		Successful []entrySuccess `json:",omitempty"`
		Failed     []entryFailure `json:",omitempty"`
	}
	for n, entry := range entries {
		var sent jsonMessage
		var err *apiError
		switch {
		case n == 0 && r.fault == FailEntry:
			err = &apiError{http.StatusInternalServerError, "InternalError", "We encountered an internal error. Please try again."}
		case r.sqsAction() == "SendMessage":
			sent, err = q.serveSend(entry)
		case r.sqsAction() == "DeleteMessage":
			err = q.serveDelete(entry)
		default:
			err = q.serveChangeVisibility(entry)
		}
		if err == nil {
			out.Successful = append(out.Successful, entrySuccess{entry.ID, sent})
			continue
		}
		if strings.HasSuffix(err.message, handleHasExpired) {
			err.code = "ReceiptHandleIsInvalid" // a call of its own says InvalidParameterValue
		}
		out.Failed = append(out.Failed, entryFailure{entry.ID, queryCode(err.code), err.message, err.status < http.StatusInternalServerError})
	}
	return jsonReply(sqsJSON, out), nil
}

// checkBatch finds the faults for which SQS refuses a whole batch.
func checkBatch(entries []sqsInput) *apiError {
	switch {
	case len(entries) == 0:
		return badRequest("EmptyBatchRequest", "The batch request doesn't contain any entries.")
	case len(entries) > maxEntries:
		return badRequest("TooManyEntriesInBatchRequest", "Maximum number of entries per request are %d. You have sent %d.", maxEntries, len(entries))
	}
	seen, size := map[string]bool{}, 0
	for _, entry := range entries {
		size += len(entry.MessageBody)
		switch {
		case !entryID.MatchString(entry.ID):
			return badRequest("InvalidBatchEntryId", "A batch entry id is 1 to 80 letters, digits, hyphens and underscores.")
		case seen[entry.ID]:
			return badRequest("BatchEntryIdsNotDistinct", "Id %s repeated.", entry.ID)
		case size > maxMessage:
			return badRequest("BatchRequestTooLong", "Batch requests cannot be longer than %d bytes.", maxMessage)
		}
		seen[entry.ID] = true
	}
	return nil
}
