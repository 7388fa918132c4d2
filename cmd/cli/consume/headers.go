package consume

import (
	"encoding/base64"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/lastcalld/lastcall/cmd/cli/job"
)

// headers returns sqsd's headers for a message, and our own.
func (s *Server) headers(t *task) http.Header {
	firstReceived, _ := strconv.ParseInt(t.attribute(types.MessageSystemAttributeNameApproximateFirstReceiveTimestamp), 10, 64)
	header := http.Header{
		"Content-Type":                 {s.ContentType},
		"User-Agent":                   {"aws-sqsd/1.1"},
		"X-Aws-Sqsd-Msgid":             {t.id},
		"X-Aws-Sqsd-Queue":             {t.queue.Name},
		"X-Aws-Sqsd-First-Received-At": {time.UnixMilli(firstReceived).UTC().Format(time.RFC3339)},
		"X-Aws-Sqsd-Receive-Count":     {t.attribute(types.MessageSystemAttributeNameApproximateReceiveCount)},
		"Lastcall-Notice-File":         {job.NoticeFile(t.jobID)},
	}
	if group := t.attribute(types.MessageSystemAttributeNameMessageGroupId); group != "" {
		header.Set("Lastcall-Message-Group-Id", group)
	}
	if t.folder != "" {
		header.Set("Lastcall-Checkpoint-Dir", t.folder)
	}

	taken := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(t.MessageAttributes)) {
		// Names go straight into the map, which keeps their case.
		switch value := t.MessageAttributes[name].StringValue; {
		case value == nil: // sqsd leaves binary attributes out too
			continue
		case taken[strings.ToLower(name)]:
			t.logf("goes without its attribute %q, whose header would merge with that of another", name)
		case fitsHeader(*value):
			header["X-Aws-Sqsd-Attr-"+name] = []string{*value}
		default:
			header["Lastcall-Base64-Attr-"+name] = []string{base64.StdEncoding.EncodeToString([]byte(*value))}
		}
		taken[strings.ToLower(name)] = true
	}
	return header
}

// fitsHeader reports whether a header carries this value unchanged.
func fitsHeader(value string) bool {
	control := func(r rune) bool { return (r < ' ' && r != '\t') || r == 0x7f }
	return !strings.ContainsFunc(value, control) && strings.Trim(value, " \t") == value
}
