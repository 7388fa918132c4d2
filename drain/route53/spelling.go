package route53

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/route53/types"

	"github.com/lastcalld/lastcall/drain"
)

var octalEscape, unusual = regexp.MustCompile(`\\[0-3][0-7]{2}`), regexp.MustCompile(`[^\w-]`)

// canonicalName spells a DNS name as Route 53 lists it, but for the trailing dot:
// in lower case, with octal escapes for all but letters, digits, "-" and "_".
// https://docs.aws.amazon.com/Route53/latest/DeveloperGuide/DomainNameFormat.html
func canonicalName(name string) string {
	labels := strings.Split(strings.TrimSuffix(strings.TrimSpace(name), "."), ".")
	for i, label := range labels {
		labels[i] = strings.ToLower(unusual.ReplaceAllStringFunc(unescape(label), func(text string) (escaped string) {
			for _, c := range []byte(text) {
				escaped += fmt.Sprintf(`\%03o`, c)
			}
			return escaped
		}))
	}
	return strings.Join(labels, ".")
}

func unescape(name string) string {
	return octalEscape.ReplaceAllStringFunc(name, func(escape string) string {
		c, _ := strconv.ParseUint(escape[1:], 8, 8)
		return string([]byte{byte(c)})
	})
}

// namePattern is the record's name for an IAM condition, where "*" stands for a
// placeholder and the "*" of a wildcard record is escaped.
func namePattern(record drain.Template) string {
	pattern := drain.Template(strings.ReplaceAll(string(record), "*", `\052`)).Pattern()
	parts := strings.Split(strings.TrimSuffix(strings.TrimSpace(pattern), "."), "*")
	for i, part := range parts {
		parts[i] = canonicalName(part + ".")
	}
	return strings.Join(parts, "*")
}

func validName(name string) bool {
	for label := range strings.SplitSeq(strings.TrimSuffix(name, "."), ".") {
		if n := len(unescape(label)); n == 0 || n > 63 {
			return false
		}
	}
	return len(unescape(name)) <= 255 && !strings.ContainsAny(name, " \t:")
}

// canonicalValue gives every spelling of one value the same text, which Route 53
// accepts. Route 53 itself keeps values as they were written.
func canonicalValue(recordType types.RRType, value string) (string, error) {
	value = strings.TrimSpace(value)
	switch recordType {
	case types.RRTypeA:
		if addr, err := netip.ParseAddr(value); err == nil && addr.Is4() {
			return addr.String(), nil
		}
		return "", errors.New("is not an IPv4 address, which an A record needs")
	case types.RRTypeAaaa:
		if addr, err := netip.ParseAddr(value); err == nil && addr.Is6() {
			return addr.String(), nil
		}
		return "", errors.New("is not an IPv6 address, which an AAAA record needs")
	}
	if value == "" {
		return "", errors.New("is empty")
	}
	if recordType != types.RRTypeTxt {
		// A host name comes last, after the numbers of an SRV or MX value.
		return strings.TrimSuffix(strings.ToLower(strings.Join(strings.Fields(value), " ")), "."), nil
	}
	if !strings.HasPrefix(value, `"`) {
		value = `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(value) + `"`
	}
	return value, nil
}
