package route53

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/service/route53/types"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/finding"
	"github.com/lastcalld/lastcall/drain/internal/awsstep"
	"github.com/lastcalld/lastcall/internal/words"
)

// Check implements drain.Step.
func (s *Step) Check(ctx context.Context, env *drain.Env) []finding.Finding {
	entry, err := s.Entry(env)
	if err != nil {
		return []finding.Finding{finding.Fail("%v", err)}
	}
	var sets []types.ResourceRecordSet
	_, err = entry.update(ctx, env, func(found []types.ResourceRecordSet) ([]types.Change, error) {
		sets = found
		return nil, nil
	})
	if cloud.Code(err) == "NoSuchHostedZone" {
		return []finding.Finding{finding.Fail("there is no hosted zone %s in this account", entry.Zone).FixWith("aws route53 list-hosted-zones")}
	}
	if err != nil {
		return []finding.Finding{finding.Unreadable("zone "+entry.Zone, err)}
	}
	holders := entry.holders(sets)
	if len(holders) == 0 {
		return []finding.Finding{s.checkAbsent(entry, sets)}
	}
	findings := []finding.Finding{finding.Pass("%s is in %s", entry.Value, entry)}
	for _, set := range holders {
		findings = append(findings, checkTTL(entry, set))
	}
	return findings
}

// checkAbsent says what it means that the record does not hold the value.
func (s *Step) checkAbsent(entry Entry, sets []types.ResourceRecordSet) finding.Finding {
	if set, _ := find(sets, entry.SetID); set.AliasTarget != nil {
		return finding.Fail("%s: %v; for a load balancer, use an elb step", entry, errAlias)
	}
	if !s.Register {
		return finding.Warn("%s is not in the %s record %s, so a drain has nothing to remove; correct the step, or give it register: true",
			entry.Value, entry.Type, entry).FixWith("%s", listCommand(entry, ""))
	}
	set, err := entry.newSet(sets, s.TTL)
	if err != nil {
		return finding.Fail("cannot register %s in %s: %v", entry.Value, entry, err)
	}
	if ttl := checkTTL(entry, set); ttl.Level != finding.OK {
		if len(set.ResourceRecords) == 0 { // there is no set to change yet
			return finding.Warn("%s; lower the ttl of the step, or of the record's other sets", ttl.Message)
		}
		return ttl
	}
	return finding.Pass("%s will be added to %s when the instance enters service", entry.Value, entry)
}

func checkTTL(entry Entry, set types.ResourceRecordSet) finding.Finding {
	ttl := longestTTL([]types.ResourceRecordSet{set})
	if ttl < awsstep.SpotCordon {
		return finding.Pass("a TTL of %s leaves %s of a Spot notice for the change to propagate", ttl, awsstep.SpotCordon-ttl)
	}
	// The fix swaps the set as it is when pasted, and so brings back no host that has left since.
	const batch = "{Changes:[{Action:`\"DELETE\"`,ResourceRecordSet:@},{Action:`\"CREATE\"`,ResourceRecordSet:merge(@,{TTL:`20`})}]}"
	from := ""
	if set.SetIdentifier != nil {
		from = " --start-record-identifier " + words.Quote(*set.SetIdentifier)
	}
	return finding.Warn("%s has a TTL of %s, and the two minutes of a Spot notice leave %s for cordon: clients will still come when the work is stopped",
		entry, ttl, awsstep.SpotCordon).FixWith(`aws route53 change-resource-record-sets --hosted-zone-id %s --change-batch "$(%s)"`,
		entry.Zone, listCommand(entry, from+" --output json --query "+words.Quote("ResourceRecordSets[0]|"+batch)))
}

func listCommand(entry Entry, more string) string {
	return fmt.Sprintf("aws route53 list-resource-record-sets --hosted-zone-id %s --start-record-name %s --start-record-type %s --max-items 1%s",
		entry.Zone, words.Quote(entry.Name+"."), entry.Type, more)
}
