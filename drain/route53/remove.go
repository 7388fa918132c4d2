package route53

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/route53/types"
	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/internal/awsstep"
	"github.com/lastcalld/lastcall/internal/when"
)

// usualPropagation is how long a change takes to reach all of Route 53's servers.
// It stands in for their word when that cannot be had.
const usualPropagation = time.Minute

// A removal is the step's saved record.
type removal struct {
	Entry Entry `json:"entry"`
	// Sets are those that held the value, with their TTL and routing policy, and
	// without other hosts' values.
	Sets     []types.ResourceRecordSet `json:"sets"`
	ChangeID string                    `json:"change_id,omitempty"`
	Removed  time.Time                 `json:"removed,omitzero"`
	InSync   time.Time                 `json:"in_sync,omitzero"`

	crowd
}

// Run implements drain.Step.
func (s *Step) Run(ctx context.Context, env *drain.Env) error {
	r, err := drain.Load[removal](env)
	if err != nil {
		return err
	}
	registered, err := drain.LoadEntry[registration](env)
	if err != nil {
		return err
	}
	// Today's value comes first, then any that Enter has not yet replaced.
	var entries []Entry
	today, noValue := s.Entry(env)
	if len(r.Sets) > 0 {
		today, noValue = r.Entry, nil
	}
	if noValue == nil {
		entries = []Entry{today}
	}
	if entries = append(entries, s.outdated(env, registered, today)...); len(entries) == 0 {
		return noValue
	}
	for _, entry := range entries {
		if len(r.Sets) == 0 || entry == r.Entry {
			r.Entry = entry
			err = r.remove(ctx, env, registered.setsOf(entry))
		} else {
			err = entry.replace(ctx, env, new(handover))
		}
		if err != nil && (entry == today || !zoneGone(err)) {
			return err
		}
	}
	drain.ForgetEntry(env) // the address may be another host's by the time this one is back
	if len(r.Sets) == 0 {
		env.Say("%s was not in %s", entries[0].Value, entries[0])
		return nil
	}
	return r.await(ctx, env)
}

// remove takes the value out, and leaves r.Sets empty if this drain never did.
func (r *removal) remove(ctx context.Context, env *drain.Env, known []types.ResourceRecordSet) error {
	begunEarlier := len(r.Sets) > 0
	done, err := r.Entry.update(ctx, env, known, func(sets []types.ResourceRecordSet) (changes []types.Change, err error) {
		var held []types.ResourceRecordSet
		for _, set := range r.Entry.holders(sets) {
			changes = append(changes, swap(set, r.Entry.without(set))...)
			set.ResourceRecords = []types.ResourceRecord{set.ResourceRecords[slices.IndexFunc(set.ResourceRecords, r.Entry.is)]}
			held = append(held, set)
		}
		if len(held) == 0 {
			return nil, nil
		}
		*r = removal{Entry: r.Entry, Sets: held}
		return changes, drain.Save(env, r)
	})
	if err != nil {
		err = fmt.Errorf("remove %s from %s: %w", r.Entry.Value, r.Entry, err)
	}
	if !begunEarlier && !done.mayHaveWorked {
		r.Sets = nil
		drain.Forget(env)
		return err
	}
	if err != nil || !r.Removed.IsZero() {
		return err
	}
	r.Removed, r.crowd = time.Now(), done.crowd
	if done.change != nil {
		r.ChangeID = aws.ToString(done.change.Id)
		if done.change.Status == types.ChangeStatusInsync {
			r.InSync = r.Removed
		}
	}
	return drain.Save(env, r)
}

// await waits until no resolver should give out the value any more.
func (r *removal) await(ctx context.Context, env *drain.Env) error {
	say := func(format string, args ...any) {
		env.Say("removed %s from %s; %s", r.Entry.Value, r.Entry, fmt.Sprintf(format, args...))
	}
	if r.InSync.IsZero() {
		say("waiting for the change to propagate")
		if !r.propagated(ctx, env) {
			say("time ran out before the change had propagated")
			return awsstep.Interrupted(ctx)
		}
		r.InSync = time.Now()
		if err := drain.Save(env, r); err != nil {
			return err
		}
	}
	ttl := longestTTL(r.Sets)
	expired := r.InSync.Add(ttl)
	say("waiting out its TTL of %s", ttl)
	if !when.Sleep(ctx, time.Until(expired)) {
		say("time ran out with %s of its TTL of %s left", max(time.Until(expired).Round(time.Second), time.Second), ttl)
		return awsstep.Interrupted(ctx)
	}
	say("waited out its TTL of %s", ttl)
	return nil
}

// propagated waits until Route 53's servers have the change, or ctx ends. In a crowd
// it waits the usual time instead of asking, since hosts that still have to leave need the calls.
func (r *removal) propagated(ctx context.Context, env *drain.Env) bool {
	client := route53.NewFromConfig(env.AWS)
	first := max(500*time.Millisecond, time.Duration(r.hosts)*turn/2) // a crowd may yet come to a large record
	polling := when.Backoff{First: first, Limit: max(first, 10*time.Second)}
	for polls := 1; r.ChangeID != "" && !r.crowded; polls++ {
		if !polling.Sleep(ctx, polls) {
			return false
		}
		callCtx, cancel := context.WithTimeout(ctx, cloud.CallTimeout)
		out, err := client.GetChange(callCtx, &route53.GetChangeInput{Id: &r.ChangeID})
		cancel()
		r.crowded = rateLimited(err)
		if cloud.Permanent(err) {
			env.Log.Warn("cannot follow the DNS change, so waiting the usual time", zap.Error(cloud.Explain(err)))
			break
		}
		if err == nil && out.ChangeInfo != nil && out.ChangeInfo.Status == types.ChangeStatusInsync {
			return true
		}
	}
	return when.Sleep(ctx, time.Until(r.Removed.Add(usualPropagation)))
}

func longestTTL(sets []types.ResourceRecordSet) (ttl time.Duration) {
	for _, set := range sets {
		ttl = max(ttl, time.Duration(aws.ToInt64(set.TTL))*time.Second)
	}
	return ttl
}
