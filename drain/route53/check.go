package route53

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/route53/types"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/finding"
	"github.com/lastcalld/lastcall/drain/internal/awsstep"
	"github.com/lastcalld/lastcall/internal/words"
)

const (
	// crowdCeiling is how many hosts can leave one set within a minute if a call takes 300 ms.
	crowdCeiling = 100
	// longestAbsence is how long resolvers may cache a missing name without a warning.
	longestAbsence = time.Minute
)

// Check implements drain.Checker.
func (s *Step) Check(ctx context.Context, env *drain.Env) []finding.Finding {
	entry, err := s.Entry(env)
	if err != nil {
		return []finding.Finding{finding.Fail("%v", err)}
	}
	client := route53.NewFromConfig(env.AWS)
	sets, err := entry.read(ctx, client)
	if zoneGone(err) {
		return []finding.Finding{finding.Fail("there is no hosted zone %s in this account", entry.Zone).FixWith("aws route53 list-hosted-zones")}
	}
	if err != nil {
		return []finding.Finding{finding.Unreadable("zone "+entry.Zone, err)}
	}
	findings := []finding.Finding{finding.Pass("%s is in %s", entry.Value, entry)}
	holders := entry.holders(sets)
	if len(holders) == 0 {
		findings[0] = s.checkAbsent(entry, sets)
	}
	for _, set := range holders {
		findings = append(findings, checkTTL(entry, set))
	}
	for _, set := range sets {
		if len(set.ResourceRecords) > crowdCeiling {
			findings = append(findings, finding.Warn("%s has %d values in one set, and if more than %d hosts leave it at once, the last may take over a minute;"+
				" spread them over several records, or use a load balancer", entry, len(set.ResourceRecords), crowdCeiling))
		}
	}
	if len(holders) > 0 || s.Register {
		findings = append(findings, checkSOA(ctx, client, entry)...)
	}
	return findings
}

// CheckWrite implements drain.WriteChecker. It asks to delete a set that does not exist, which
// Route 53 refuses as invalid only if no policy has refused it first.
func (s *Step) CheckWrite(ctx context.Context, env *drain.Env) []finding.Finding {
	entry, err := s.Entry(env)
	if err != nil {
		return []finding.Finding{finding.Fail("%v", err)}
	}
	absent := types.ResourceRecordSet{
		Name: aws.String(entry.Name + "."), Type: entry.Type, SetIdentifier: aws.String("lastcall-doctor-" + rand.Text()),
		Weight: aws.Int64(0), TTL: aws.Int64(0), ResourceRecords: []types.ResourceRecord{{Value: &entry.Value}},
	}
	_, err = cloud.Retry(ctx, route53.NewFromConfig(env.AWS).ChangeResourceRecordSets, &route53.ChangeResourceRecordSetsInput{
		HostedZoneId: &entry.Zone, ChangeBatch: &types.ChangeBatch{Changes: swap(absent, nil)},
	})
	if err != nil && cloud.Code(err) != "InvalidChangeBatch" {
		return []finding.Finding{finding.Unable("change "+entry.String(), err)}
	}
	return []finding.Finding{finding.Pass("the role may remove values from %s; the test changed nothing", entry)}
}

func (e Entry) read(ctx context.Context, client *route53.Client) ([]types.ResourceRecordSet, error) {
	return cloud.RetryValue(ctx, func(ctx context.Context) ([]types.ResourceRecordSet, error) { return e.sets(ctx, client) })
}

// checkSOA finds how long resolvers go on saying "no such name" once the last host has left
// the record: the lesser of the SOA record's TTL and its last field.
func checkSOA(ctx context.Context, client *route53.Client, entry Entry) []finding.Finding {
	// A zone's own name sorts first.
	first, err := cloud.Retry(ctx, client.ListResourceRecordSets, &route53.ListResourceRecordSetsInput{HostedZoneId: &entry.Zone, MaxItems: aws.Int32(1)})
	var sets []types.ResourceRecordSet
	soa := Entry{Zone: entry.Zone, Type: types.RRTypeSoa}
	if err == nil && len(first.ResourceRecordSets) > 0 {
		soa.Name = canonicalName(aws.ToString(first.ResourceRecordSets[0].Name))
		sets, err = soa.read(ctx, client)
	}
	if err != nil {
		return []finding.Finding{finding.Unreadable("the SOA record of zone "+entry.Zone, err)}
	}
	if countValues(sets) == 0 {
		return nil
	}
	value, cached := aws.ToString(sets[0].ResourceRecords[0].Value), longestTTL(sets)
	if minimum, err := time.ParseDuration(value[strings.LastIndex(value, " ")+1:] + "s"); err == nil {
		cached = min(cached, minimum)
	}
	if cached <= longestAbsence {
		return []finding.Finding{finding.Pass("if the last host leaves, resolvers find the next one within %s", cached)}
	}
	return []finding.Finding{finding.Warn(`if the last host leaves %s, resolvers cache "no such name" for %s, even once another has joined; lower the TTL of the zone's SOA record`,
		entry, cached).FixWith("%s", ttlCommand(soa, sets[0], longestAbsence))}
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
	return finding.Warn("%s has a TTL of %s, and the two minutes of a Spot notice leave %s for cordon: clients will still come when the work is stopped",
		entry, ttl, awsstep.SpotCordon).FixWith("%s", ttlCommand(entry, set, 20*time.Second))
}

// ttlCommand returns the command that gives a set another TTL. It swaps the set as it is
// when pasted, and so brings back no host that has left since.
func ttlCommand(entry Entry, set types.ResourceRecordSet, ttl time.Duration) string {
	batch := fmt.Sprintf("{Changes:[{Action:`\"DELETE\"`,ResourceRecordSet:@},{Action:`\"CREATE\"`,ResourceRecordSet:merge(@,{TTL:`%d`})}]}", ttl/time.Second)
	from := ""
	if set.SetIdentifier != nil {
		from = " --start-record-identifier " + words.Quote(*set.SetIdentifier)
	}
	return fmt.Sprintf(`aws route53 change-resource-record-sets --hosted-zone-id %s --change-batch "$(%s)"`,
		entry.Zone, listCommand(entry, from+" --output json --query "+words.Quote("ResourceRecordSets[0]|"+batch)))
}

func listCommand(entry Entry, more string) string {
	return fmt.Sprintf("aws route53 list-resource-record-sets --hosted-zone-id %s --start-record-name %s --start-record-type %s --max-items 1%s",
		entry.Zone, words.Quote(entry.Name+"."), entry.Type, more)
}
