// Package finding holds the result of a read-only check, as doctor prints it.
package finding

import (
	"fmt"

	"github.com/lastcalld/lastcall/cloud"
)

// A Level says how much a finding matters.
type Level string

// The levels.
const (
	OK      Level = "ok"
	Warning Level = "warning" // works, but not as well as the user may think
	Failure Level = "failure" // a job or a drain will go wrong
)

// A Finding is the outcome of one check.
type Finding struct {
	Level   Level  `json:"level"`
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"` // a command to paste
}

// Pass makes a finding that all is well.
func Pass(format string, args ...any) Finding {
	return Finding{Level: OK, Message: fmt.Sprintf(format, args...)}
}

// Warn makes a warning.
func Warn(format string, args ...any) Finding {
	return Finding{Level: Warning, Message: fmt.Sprintf(format, args...)}
}

// Fail makes a failure.
func Fail(format string, args ...any) Finding {
	return Finding{Level: Failure, Message: fmt.Sprintf(format, args...)}
}

// Unreadable makes the failure of a check that could not read from AWS.
func Unreadable(what string, err error) Finding { return Unable("read "+what, err) }

// Unable makes the failure of a check whose call to AWS failed.
func Unable(to string, err error) Finding {
	failure := Fail("cannot %s: %v", to, err)
	if cloud.LacksPermission(err) {
		return failure.FixWith("lastcall iam-policy")
	}
	return failure
}

// FixWith adds the command that mends the finding.
func (f Finding) FixWith(format string, args ...any) Finding {
	f.Fix = fmt.Sprintf(format, args...)
	return f
}
