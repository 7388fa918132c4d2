package route53

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/route53/types"
	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/drain"
)

// A registration is the step's entry record: what it may have in DNS while the instance serves.
type registration struct {
	// Entries are those that it added. There are several only while one replaces another.
	Entries []Entry `json:"entries,omitempty"`
	// PublicIP is the address that the instance had. It is kept without register too, since a
	// value that a restore or a boot script added must not outlive the address either.
	PublicIP string `json:"public_ip,omitempty"`
	// Since is when the address or the entry was new, which is when a handover begins.
	Since time.Time `json:"since,omitzero"`
	// OwnSet is the entry's set, if that is named after the instance. A drain can delete it
	// without reading it first.
	OwnSet *types.ResourceRecordSet `json:"own_set,omitempty"`
}

// setsOf returns the sets that hold an entry, or nil if they have to be read.
func (r registration) setsOf(entry Entry) []types.ResourceRecordSet {
	if r.OwnSet == nil || !slices.Contains(r.Entries, entry) {
		return nil
	}
	return []types.ResourceRecordSet{*r.OwnSet}
}

// outdated returns the entries that may still be in DNS, other than today's.
func (s *Step) outdated(env *drain.Env, saved registration, today Entry) []Entry {
	entries, then := slices.Clone(saved.Entries), drain.Env{Instance: env.Instance}
	then.Instance.PublicIP = saved.PublicIP
	if entry, err := s.Entry(&then); err == nil && !slices.Contains(entries, entry) {
		entries = append(entries, entry)
	}
	return slices.DeleteFunc(entries, func(entry Entry) bool { return entry == today })
}

// Enter implements drain.Enterer. It takes outdated values out even if the instance has
// no value today: a dead address is worse than none.
func (s *Step) Enter(ctx context.Context, env *drain.Env) error {
	saved, err := drain.Load[registration](env)
	if err != nil {
		return err
	}
	today, noValue := s.Entry(env)
	now := registration{PublicIP: env.Instance.PublicIP, Since: saved.Since}
	if s.Register && noValue == nil {
		now.Entries = []Entry{today}
	}
	if now.PublicIP != saved.PublicIP || len(now.Entries) > 0 && !slices.Contains(saved.Entries, today) {
		now.Since = time.Now()
	}
	outdated, arrival := s.outdated(env, saved, today), &handover{Entry: today}
	meanwhile := now
	meanwhile.Entries = slices.Concat(outdated, now.Entries)
	if err := drain.Save(env, meanwhile); err != nil {
		return err
	}
	for _, old := range outdated {
		if err := old.replace(ctx, env, arrival); err != nil {
			return err
		}
	}
	if len(now.Entries) > 0 {
		if now.OwnSet, err = s.register(ctx, env, arrival); err != nil {
			return err
		}
	}
	if err := drain.Save(env, now); err != nil {
		return err
	}
	if s.Register && noValue != nil {
		return noValue
	}
	return s.guard(ctx, env, arrival, now.Since)
}

// register adds the entry, and returns its set if that is the instance's own.
func (s *Step) register(ctx context.Context, env *drain.Env, entry *handover) (*types.ResourceRecordSet, error) {
	holders, err := entry.add(ctx, env, func(sets []types.ResourceRecordSet) ([]types.ResourceRecordSet, error) {
		entry.see(sets)
		if holders := entry.holders(sets); len(holders) > 0 {
			return holders, nil
		}
		set, err := entry.newSet(sets, s.TTL)
		return []types.ResourceRecordSet{set}, err
	})
	if err != nil || len(holders) != 1 || !entry.owns(holders[0], env.Instance.ID) {
		return nil, err
	}
	return &holders[0], nil
}

// replace takes the value out of its sets. If the successor is for the same sets, it goes
// in with the same change, so that the name never stops resolving.
func (e Entry) replace(ctx context.Context, env *drain.Env, successor *handover) error {
	sameSets := successor.Entry == Entry{e.Zone, e.Name, e.Type, e.SetID, successor.Value}
	done, err := e.update(ctx, env, nil, func(sets []types.ResourceRecordSet) (changes []types.Change, err error) {
		for _, set := range e.holders(sets) {
			values := e.without(set)
			if sameSets {
				successor.see(sets)
				if !slices.ContainsFunc(values, successor.is) {
					values = append(values, types.ResourceRecord{Value: &successor.Value})
				}
			}
			changes = append(changes, swap(set, values)...)
		}
		return changes, nil
	})
	if err != nil && !zoneGone(err) {
		return fmt.Errorf("remove the outdated %s from %s: %w", e.Value, e, err)
	}
	if done.mayHaveWorked {
		env.Log.Info("removed an outdated value from a DNS record", zap.Stringer("record", e), zap.String("value", e.Value))
	}
	return nil
}
