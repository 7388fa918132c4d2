package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/tidwall/gjson"
)

const maxReply = 4 << 20

// client asks the program itself: it uses no proxy, and follows no redirect. It keeps
// no connection, which would block a server that has only one thread.
var client = &http.Client{
	Transport:     &http.Transport{DisableKeepAlives: true},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

func get(ctx context.Context, address, field string) (bool, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return false, errors.New("the URL is not valid")
	}
	request.Header.Set("User-Agent", "lastcall-probe")
	if field != "" {
		request.Header.Set("Accept", "application/json")
	}
	reply, err := client.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err // the URL may hold a token
	}
	switch refused := errors.Is(err, syscall.ECONNREFUSED); {
	case refused && field == "":
		return false, nil
	case refused:
		return false, errNobodyThere
	case err != nil:
		return false, err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(io.LimitReader(reply.Body, maxReply+1)) // also without a field, or the server logs a broken pipe
	switch succeeded := reply.StatusCode/100 == 2; {
	case field == "":
		return succeeded, nil
	case !succeeded:
		return false, fmt.Errorf("the reply is %s", reply.Status)
	case err != nil:
		return false, fmt.Errorf("read the reply: %w", err)
	case len(body) > maxReply:
		return false, fmt.Errorf("the reply is over the limit of %d MiB", maxReply>>20)
	}
	return isSet(body, field)
}

// isSet takes a field that is missing for an error: if a slip in its name read as
// "idle", the probe would protect nothing and nobody would know.
func isSet(body []byte, field string) (bool, error) {
	if !gjson.ValidBytes(body) {
		return false, errors.New("the reply is not JSON")
	}
	// A path as jq writes it, such as .queues[0].size, means the same.
	path := strings.TrimPrefix(indexes.ReplaceAllString(field, ".$1"), ".")
	value := gjson.GetBytes(body, cmp.Or(path, "@this"))
	switch {
	case !value.Exists():
		return false, fmt.Errorf("the reply has no field %s", field)
	case value.IsArray():
		return len(value.Array()) > 0, nil
	case value.IsObject():
		return len(value.Map()) > 0, nil
	case value.Type == gjson.String:
		return !slices.Contains([]string{"", "0", "false"}, strings.ToLower(value.Str)), nil
	default:
		return value.Bool(), nil
	}
}

var indexes = regexp.MustCompile(`\.?\[(\d+)\]`)
