package route53

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/route53/types"
	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/drain"
)

// Restore implements drain.Restorer. It uses today's value, since a stopped
// instance comes back with another public address.
func (s *Step) Restore(ctx context.Context, env *drain.Env) error {
	r, err := drain.Load[removal](env)
	if err != nil {
		return err
	}
	entry := r.Entry
	if s.recordType() == entry.Type { // or the config has changed, and today's value is for another record
		today, err := s.Entry(env)
		if err != nil {
			return err
		}
		entry.Value = today.Value
		if usesPublicIP(s.Record + s.SetIdentifier) { // or the next drain would not find it
			entry = today
			for i := range r.Sets {
				r.Sets[i].Name = aws.String(today.Name + ".")
				if today.SetID != "" {
					r.Sets[i].SetIdentifier = &today.SetID
				}
			}
		}
	}
	_, err = entry.add(ctx, env, func([]types.ResourceRecordSet) ([]types.ResourceRecordSet, error) { return r.Sets, nil })
	if zoneGone(err) {
		env.Log.Warn("the hosted zone no longer exists, so there is nothing to restore", zap.String("zone", entry.Zone))
		return nil
	}
	return err
}

// add puts the value in each of the wanted sets, creates those that are missing, and
// returns them as they then are.
func (e Entry) add(ctx context.Context, env *drain.Env, want func(sets []types.ResourceRecordSet) ([]types.ResourceRecordSet, error)) (holders []types.ResourceRecordSet, err error) {
	done, err := e.update(ctx, env, nil, func(sets []types.ResourceRecordSet) (changes []types.Change, err error) {
		holders = nil
		wanted, err := want(sets)
		if err != nil {
			return nil, err
		}
		for _, set := range wanted {
			value := types.ResourceRecord{Value: &e.Value}
			if i := slices.IndexFunc(set.ResourceRecords, e.is); i >= 0 {
				value = set.ResourceRecords[i] // as it was spelled
			}
			set.ResourceRecords = nil
			if existing, found := find(sets, aws.ToString(set.SetIdentifier)); found {
				set = existing
			}
			if !slices.ContainsFunc(set.ResourceRecords, e.is) {
				kept, err := e.keptValues(set, env.Instance.ID)
				if err != nil {
					return nil, err
				}
				values := slices.Concat(kept, []types.ResourceRecord{value})
				changes, set.ResourceRecords = append(changes, swap(set, values)...), values
			}
			holders = append(holders, set)
		}
		return changes, nil
	})
	if err != nil {
		return nil, fmt.Errorf("add %s to %s: %w", e.Value, e, err)
	}
	if done.mayHaveWorked {
		env.Log.Info("added this instance to a DNS record", zap.Stringer("record", e), zap.String("value", e.Value))
	}
	return holders, nil
}

// keptValues returns the values that stay in a set when ours is added.
func (e Entry) keptValues(set types.ResourceRecordSet, instanceID string) ([]types.ResourceRecord, error) {
	switch {
	case set.AliasTarget != nil:
		return nil, errAlias
	case e.owns(set, instanceID), e.SetID != "" && holdsOne(set):
		return nil, nil
	case holdsOne(set) && len(set.ResourceRecords) > 0:
		return nil, fmt.Errorf("its set can hold only one value, and has %s; remove that, or name the set in the step's set_identifier to replace it",
			aws.ToString(set.ResourceRecords[0].Value))
	default:
		return slices.Clone(set.ResourceRecords), nil
	}
}

// holdsOne reports whether Route 53 refuses a set a second value.
func holdsOne(set types.ResourceRecordSet) bool {
	return set.Type == types.RRTypeCname || aws.ToBool(set.MultiValueAnswer)
}

var errAlias = errors.New("it is an alias, which holds no values")

func find(sets []types.ResourceRecordSet, setID string) (types.ResourceRecordSet, bool) {
	for _, set := range sets {
		if aws.ToString(set.SetIdentifier) == setID {
			return set, true
		}
	}
	return types.ResourceRecordSet{}, false
}

// owns reports whether a set is named after this instance and has one value. That
// can only be an address which the instance has, or used to have.
func (e Entry) owns(set types.ResourceRecordSet, instanceID string) bool {
	return len(set.ResourceRecords) == 1 && strings.Contains(e.Name+" "+aws.ToString(set.SetIdentifier), instanceID)
}

// newSet returns the set that registering adds the value to. One with an identifier
// follows its siblings, as a name cannot mix routing policies.
func (e Entry) newSet(siblings []types.ResourceRecordSet, ttl time.Duration) (types.ResourceRecordSet, error) {
	if existing, found := find(siblings, e.SetID); found {
		return existing, nil
	}
	set := types.ResourceRecordSet{Name: aws.String(e.Name + "."), Type: e.Type, TTL: aws.Int64(int64(ttl / time.Second))}
	if e.SetID == "" {
		if len(siblings) > 0 {
			return set, errors.New(`the record has a routing policy; give the step a set_identifier such as "{instance_id}"`)
		}
		return set, nil
	}
	set.SetIdentifier = &e.SetID
	if len(siblings) > 0 && siblings[0].TTL != nil {
		set.TTL = siblings[0].TTL // another would change theirs too
	}
	switch {
	case len(siblings) == 0 && e.Type == types.RRTypeCname: // which cannot be multivalue
		set.Weight = aws.Int64(1)
	case len(siblings) == 0 || aws.ToBool(siblings[0].MultiValueAnswer):
		set.MultiValueAnswer = aws.Bool(true)
	case siblings[0].Weight != nil:
		set.Weight = aws.Int64(0)
		for _, sibling := range siblings {
			*set.Weight = max(*set.Weight, aws.ToInt64(sibling.Weight))
		}
	case siblings[0].SetIdentifier == nil:
		return set, errors.New("it is a simple record, which has no set identifiers; remove the step's set_identifier")
	default:
		return set, errors.New("only weighted and multivalue sets can be registered; create this one yourself")
	}
	return set, nil
}
