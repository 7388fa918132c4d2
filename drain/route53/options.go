// Package route53 is the step that takes this instance's value out of a DNS
// record, and leaves every other value as it is.
//
// A record set that several hosts share is only ever changed by compare-and-swap:
// one batch deletes the set exactly as it was read and creates its successor, and
// Route 53 refuses the batch if another host came first.
package route53

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/route53/types"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
)

// Type is the step type "route53".
var Type = drain.Type{
	Name:    "route53",
	Phase:   drain.Cordon,
	Timeout: drain.DefaultTimeout,
	New: func() drain.Step {
		return &Step{RecordType: "A", Value: "{private_ip}", TTL: 30 * time.Second}
	},
}

// A Step holds the options of a "route53" step.
type Step struct {
	ZoneID        string         `mapstructure:"zone_id"`
	Record        drain.Template `mapstructure:"record"`
	RecordType    string         `mapstructure:"record_type"`
	Value         drain.Template `mapstructure:"value"`
	SetIdentifier drain.Template `mapstructure:"set_identifier"`
	// Register adds the value when the instance enters service.
	Register bool `mapstructure:"register"`
	// TTL is for a record set that Register has to create.
	TTL time.Duration `mapstructure:"ttl"`
}

var (
	zoneID      = regexp.MustCompile(`^[A-Z0-9]{1,32}$`)
	recordTypes = []types.RRType{types.RRTypeA, types.RRTypeAaaa, types.RRTypeCname, types.RRTypeSrv, types.RRTypeTxt, types.RRTypeMx, types.RRTypePtr}
)

// zone is the hosted zone's id, without the prefix that the AWS CLI prints.
func (s *Step) zone() string {
	return strings.ToUpper(strings.TrimPrefix(strings.TrimSpace(s.ZoneID), "/hostedzone/"))
}

func (s *Step) recordType() types.RRType {
	return types.RRType(strings.ToUpper(strings.TrimSpace(s.RecordType)))
}

func usesPublicIP(option drain.Template) bool {
	return strings.Contains(strings.ToLower(string(option)), "public_ip")
}

// Validate implements drain.Validator.
func (s *Step) Validate() error {
	var errs []error
	fail := func(format string, args ...any) { errs = append(errs, fmt.Errorf(format, args...)) }
	if !zoneID.MatchString(s.zone()) {
		fail("zone_id: %q is not a hosted zone's id, such as Z0123456789; see aws route53 list-hosted-zones", s.ZoneID)
	}
	if name := strings.TrimSpace(s.Record.Pattern()); !validName(name) {
		fail("record: %q is not a full DNS name, such as workers.example.com", s.Record)
	}
	if !slices.Contains(recordTypes, s.recordType()) {
		fail("record_type: %q is not one of A, AAAA, CNAME, SRV, TXT, MX or PTR", s.RecordType)
	} else if err := s.validValue(); err != nil {
		fail("value: %w", err)
	}
	if len(s.SetIdentifier) > 128 {
		fail("set_identifier: Route 53 allows at most 128 characters")
	}
	if s.TTL < 0 || s.TTL%time.Second != 0 {
		fail("ttl: %s is not a whole number of seconds, such as 30s", s.TTL)
	}
	if strings.Contains(strings.ToLower(string(s.Record+s.Value+s.SetIdentifier)), "{reason}") {
		fail("record: {reason} cannot be part of a record, which exists before any notice does")
	}
	return errors.Join(errs...)
}

// validValue tries the value on a made-up instance, to catch an address of the
// wrong family before a drain does.
func (s *Step) validValue() error {
	sample := &drain.Env{Instance: cloud.Instance{PrivateIP: "10.0.0.1", PublicIP: "192.0.2.1"}}
	value, err := s.Value.Expand(sample)
	if err != nil {
		return nil // it depends on more than the addresses
	}
	if _, err := canonicalValue(s.recordType(), value); err != nil {
		return fmt.Errorf("%q %w", s.Value, err)
	}
	return nil
}

// Permissions implements drain.AWSCaller.
func (s *Step) Permissions() []cloud.Permission {
	const key = "route53:ChangeResourceRecordSets"
	zone := []string{"arn:*:route53:::hostedzone/" + s.zone()}
	return []cloud.Permission{
		{Actions: []string{"route53:ListResourceRecordSets"}, Resources: zone},
		{Actions: []string{"route53:ChangeResourceRecordSets"}, Resources: zone, Conditions: []cloud.Condition{
			{Operator: "ForAllValues:StringLike", Key: key + "NormalizedRecordNames", Values: []string{namePattern(s.Record)}},
			{Operator: "ForAllValues:StringEquals", Key: key + "RecordTypes", Values: []string{string(s.recordType())}},
			{Operator: "ForAllValues:StringEquals", Key: key + "Actions", Values: []string{"CREATE", "DELETE"}},
		}},
		{Actions: []string{"route53:GetChange"}, Resources: []string{"arn:*:route53:::change/*"}},
	}
}
