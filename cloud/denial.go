package cloud

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/aws/smithy-go"
)

// AWS words a denial as "User: U is not authorized to perform: ACTION on resource: R", and
// mostly goes on "because no TYPE policy allows…" or "with an explicit deny in a TYPE policy".
var (
	deniedAction = regexp.MustCompile(`not authorized to perform: ([\w-]+:\w+)`)
	deniedReason = regexp.MustCompile(`(?i)explicit deny|\bbecause\b`)
)

const notInRolesPolicy = "because no identity-based policy allows"

// Denied reports whether a policy refused the call. That includes a key's policy, when the
// service had to call KMS.
func Denied(err error) bool {
	code := Code(err)
	return strings.Contains(code, "AccessDenied") || code == "UnauthorizedOperation"
}

// LacksPermission reports whether a denial may be mended by allowing more in the role's
// policy. It is false if AWS blames an explicit deny, or another policy.
func LacksPermission(err error) bool {
	answer, ok := errors.AsType[smithy.APIError](err)
	return ok && Denied(err) && (strings.Contains(answer.ErrorMessage(), notInRolesPolicy) || !deniedReason.MatchString(answer.ErrorMessage()))
}

// explainDenial adds what to do about it to AWS's own words.
func explainDenial(call *smithy.OperationError, said string) string {
	// EC2 appends a kilobyte that only sts decode-authorization-message can read.
	said, _, _ = strings.Cut(said, " Encoded authorization failure message")
	action := iamAction(call)
	if named := deniedAction.FindStringSubmatch(said); named != nil {
		action = named[1]
	}
	var advice string
	if LacksPermission(call) {
		advice = fmt.Sprintf("; allow %s (see lastcall iam-policy)", action)
		if !strings.Contains(said, notInRolesPolicy) {
			advice += ", unless another policy forbids it"
		}
	}
	if said == "" {
		return "access denied" + advice
	}
	return fmt.Sprintf("access denied%s. AWS said: %s", advice, said)
}

// iamAction is the action that a call is checked against, for a denial that names none.
func iamAction(call *smithy.OperationError) string {
	if strings.HasPrefix(strings.ToLower(Code(call)), "kms") {
		return "the use of the KMS key"
	}
	service := strings.TrimSuffix(strings.ToLower(strings.ReplaceAll(call.Service(), " ", "")), "v2")
	switch operation := call.Operation(); operation {
	case "HeadBucket", "ListObjectsV2":
		return "s3:ListBucket"
	case "HeadObject":
		return "s3:GetObject"
	case "DeleteObjects":
		return "s3:DeleteObject"
	default:
		return service + ":" + strings.TrimSuffix(operation, "Batch")
	}
}
