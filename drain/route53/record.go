package route53

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/route53/types"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/internal/awsstep"
	"github.com/lastcalld/lastcall/internal/when"
)

// An Entry is one instance's value in one record, spelled canonically.
type Entry struct {
	Zone  string       `json:"zone"`
	Name  string       `json:"name"`
	Type  types.RRType `json:"type"`
	SetID string       `json:"set_identifier,omitempty"` // empty is whichever sets hold the value
	Value string       `json:"value"`
}

// Entry fills the options in for an instance.
func (s *Step) Entry(env *drain.Env) (Entry, error) {
	name, nameErr := s.Record.Expand(env)
	setID, setErr := s.SetIdentifier.Expand(env)
	value, err := s.Value.Expand(env)
	if err = errors.Join(nameErr, setErr, err); err != nil {
		return Entry{}, err
	}
	canonical, err := canonicalValue(s.recordType(), value)
	if err != nil {
		return Entry{}, fmt.Errorf("the value %q %w", value, err)
	}
	return Entry{s.zone(), canonicalName(name), s.recordType(), setID, canonical}, nil
}

func (e Entry) String() string {
	if e.SetID != "" {
		return fmt.Sprintf("%s (set %s)", unescape(e.Name), e.SetID)
	}
	return unescape(e.Name)
}

func (e Entry) is(record types.ResourceRecord) bool {
	value, _ := canonicalValue(e.Type, aws.ToString(record.Value))
	return value == e.Value
}

// without returns a set's other values.
func (e Entry) without(set types.ResourceRecordSet) []types.ResourceRecord {
	return slices.DeleteFunc(slices.Clone(set.ResourceRecords), e.is)
}

// holders picks the sets that a drain takes the value out of.
func (e Entry) holders(sets []types.ResourceRecordSet) []types.ResourceRecordSet {
	return slices.DeleteFunc(slices.Clone(sets), func(set types.ResourceRecordSet) bool {
		return e.SetID != "" && e.SetID != aws.ToString(set.SetIdentifier) || !slices.ContainsFunc(set.ResourceRecords, e.is)
	})
}

// maxSets is how many sets one name and type can have, so one page holds them.
const maxSets = 100

// sets lists the record's sets, however large its zone. To Route 53 the name and
// type are only where the list starts.
func (e Entry) sets(ctx context.Context, client *route53.Client) ([]types.ResourceRecordSet, error) {
	page, err := client.ListResourceRecordSets(ctx, &route53.ListResourceRecordSetsInput{
		HostedZoneId: &e.Zone, StartRecordName: aws.String(e.Name + "."), StartRecordType: e.Type, MaxItems: aws.Int32(maxSets),
	})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(page.ResourceRecordSets, func(set types.ResourceRecordSet) bool {
		return set.Type != e.Type || canonicalName(aws.ToString(set.Name)) != e.Name
	}), nil
}

// swap returns the changes that give a set other values, only if it is still as
// it was read.
func swap(set types.ResourceRecordSet, values []types.ResourceRecord) []types.Change {
	var changes []types.Change
	if len(set.ResourceRecords) > 0 {
		changes = append(changes, types.Change{Action: types.ChangeActionDelete, ResourceRecordSet: new(set)})
	}
	if set.ResourceRecords = values; len(values) > 0 {
		changes = append(changes, types.Change{Action: types.ChangeActionCreate, ResourceRecordSet: &set})
	}
	return changes
}

// An edit is how far an update got.
type edit struct {
	change        *types.ChangeInfo // nil unless Route 53 confirmed a change
	mayHaveWorked bool
	crowd
}

// A planner returns the changes to make to a record's sets.
type planner func([]types.ResourceRecordSet) ([]types.Change, error)

// update sends the changes that plan asks for, until they are made or it asks for none.
// It reads the record first, unless it is given the sets, and again after a failure:
// another host may have come first, or an attempt whose answer was lost may have worked.
func (e Entry) update(ctx context.Context, env *drain.Env, sets []types.ResourceRecordSet, plan planner) (done edit, err error) {
	client, pace := route53.NewFromConfig(env.AWS), pacer{env: env, began: time.Now()}
	if strings.Contains(e.SetID, env.Instance.ID) {
		pace.hosts = maxSets
	}
	mustRead := sets == nil
	var planErr error
	attempt := func(ctx context.Context) (err error) {
		defer func() { pace.note(err) }()
		if mustRead {
			if sets, err = e.sets(ctx, client); err != nil {
				return err
			}
			// Hosts that leave are all in the record. How many are joining, it does not say.
			if len(e.holders(sets)) > 0 {
				pace.hosts = countValues(sets)
			}
		}
		var changes []types.Change
		if changes, planErr = plan(sets); planErr != nil || len(changes) == 0 {
			return planErr
		}
		ctx, sent := awsstep.Uncancelled(ctx)
		defer sent()
		out, err := client.ChangeResourceRecordSets(ctx, &route53.ChangeResourceRecordSetsInput{
			HostedZoneId: &e.Zone, ChangeBatch: &types.ChangeBatch{Changes: changes, Comment: aws.String("lastcall on " + env.Instance.ID)},
		})
		if done.mayHaveWorked = done.mayHaveWorked || !cloud.Rejected(err); err == nil {
			done.change = out.ChangeInfo
		}
		// One change alone is to a set that no other host is in, so it can be sent again as it is.
		mustRead = len(changes) > 1 || !cloud.Throttled(err)
		return err
	}
	final := func(err error) bool { return planErr != nil || cloud.Permanent(err) && !conflict(err) }
	err = when.Retry{Wait: pace.wait, Timeout: cloud.CallTimeout, Final: final}.Do(ctx, attempt)
	done.crowd = pace.crowd
	return done, explain(err)
}

func countValues(sets []types.ResourceRecordSet) (n int) {
	for _, set := range sets {
		n += len(set.ResourceRecords)
	}
	return n
}

func zoneGone(err error) bool { return cloud.Code(err) == "NoSuchHostedZone" }

// refusal returns why Route 53 refused a batch, from either shape of its error.
func refusal(err error) string {
	batch, ok := errors.AsType[*types.InvalidChangeBatch](err)
	switch {
	case !ok:
		return ""
	case len(batch.Messages) > 0:
		return strings.Join(batch.Messages, "; ")
	default:
		return batch.ErrorMessage()
	}
}

// conflict reports whether a batch was refused only because the set had changed.
func conflict(err error) bool {
	why := refusal(err)
	return strings.Contains(why, "but it was not found") || strings.Contains(why, "do not match the current values") ||
		strings.Contains(why, "but it already exists")
}

func explain(err error) error {
	if why := refusal(err); why != "" {
		return fmt.Errorf("the change was refused: %s", why)
	}
	return cloud.Explain(err)
}
