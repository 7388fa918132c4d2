package fake_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/route53/types"

	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
)

func edit(action types.ChangeAction, name string, values ...string) types.Change {
	set := &types.ResourceRecordSet{Name: &name, Type: "A", TTL: new(int64(60))}
	for _, value := range values {
		set.ResourceRecords = append(set.ResourceRecords, types.ResourceRecord{Value: &value})
	}
	return types.Change{Action: action, ResourceRecordSet: set}
}

func change(t *testing.T, host *faketest.Host, zone *fake.Zone, changes ...types.Change) (*route53.ChangeResourceRecordSetsOutput, error) {
	return route53.NewFromConfig(host.AWS).ChangeResourceRecordSets(t.Context(),
		&route53.ChangeResourceRecordSetsInput{HostedZoneId: new(zone.ID()), ChangeBatch: &types.ChangeBatch{Changes: changes}})
}

func TestABatchIsACompareAndSwap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const name = "workers.example.com"
		host := faketest.Standard(t)
		zone := host.Cloud.AddZone(fake.ZoneOptions{Propagation: time.Minute, Busy: time.Second})
		zone.Put(fake.Record{Name: name, TTL: 60, Values: []string{"10.0.0.1", "10.0.0.2"}})
		whole := edit("DELETE", name, "10.0.0.2", "10.0.0.1")
		refused(t, errOf(change(t, host, zone, edit("DELETE", name, "10.0.0.1"))), "InvalidChangeBatch", "do not match the current values")
		refused(t, errOf(change(t, host, zone, edit("CREATE", name, "10.0.0.1"))), "InvalidChangeBatch", "already exists")
		refused(t, errOf(change(t, host, zone, whole, whole)), "InvalidChangeBatch", "was not found")

		id := must(change(t, host, zone, whole, edit("CREATE", name, "10.0.0.2"))).ChangeInfo.Id
		equal(t, "values", zone.Values(name), []string{"10.0.0.2"})
		refused(t, errOf(change(t, host, zone, whole)), "PriorRequestNotComplete", "")
		for _, want := range []types.ChangeStatus{"PENDING", "INSYNC"} {
			equal(t, "status", must(route53.NewFromConfig(host.AWS).GetChange(t.Context(), &route53.GetChangeInput{Id: id})).ChangeInfo.Status, want)
			pass(time.Minute)
		}
	})
}

func TestABatchErrorHasASecondShape(t *testing.T) {
	host := faketest.Standard(t)
	_, err := change(t, host, host.Cloud.AddZone(fake.ZoneOptions{BatchErrors: true}), edit("DELETE", "a.example.com", "10.0.0.1"))
	batch, ok := errors.AsType[*types.InvalidChangeBatch](err)
	if !ok || !strings.Contains(strings.Join(batch.Messages, ""), "was not found") {
		t.Fatalf("got %v, want the cause in Messages", err)
	}
}

func TestListingStartsAtANameAndGoesOn(t *testing.T) {
	host := faketest.Standard(t)
	zone, client := host.Cloud.AddZone(fake.ZoneOptions{}), route53.NewFromConfig(host.AWS)
	for n := range 400 {
		zone.Put(fake.Record{Name: "w.example.com", SetIdentifier: fmt.Sprint(n), Weight: new(int64(0)), TTL: 5, Values: []string{"10.0.0.1"}})
	}
	zone.Put(fake.Record{Name: "a.example.com"}, fake.Record{Name: "*.W.example.com", Alias: &fake.Alias{ZoneID: "Z2", DNSName: "lb.example.com."}})
	var sets []types.ResourceRecordSet
	pages := route53.NewListResourceRecordSetsPaginator(client, &route53.ListResourceRecordSetsInput{HostedZoneId: new(zone.ID()), StartRecordName: new("b.example.com")})
	for pages.HasMorePages() {
		sets = append(sets, must(pages.NextPage(t.Context())).ResourceRecordSets...)
	}
	equal(t, "sets and pages", [2]int{len(sets), host.Count("route53")}, [2]int{401, 2})
	equal(t, "the last name", *sets[400].Name, `\052.w.example.com.`)

	must(change(t, host, zone, types.Change{Action: "DELETE", ResourceRecordSet: &sets[0]}, types.Change{Action: "DELETE", ResourceRecordSet: &sets[400]}))
	equal(t, "records left", len(zone.Records()), 400)
}

func TestANameHasOneRoutingPolicyAndSomeSetsOneValue(t *testing.T) {
	const name = "workers.example.com"
	host := faketest.Standard(t)
	zone := host.Cloud.AddZone(fake.ZoneOptions{})
	alias, multi := edit("CREATE", name, "a.example.com", "b.example.com"), edit("CREATE", name, "10.0.0.1", "10.0.0.2")
	alias.ResourceRecordSet.Type = "CNAME"
	multi.ResourceRecordSet.SetIdentifier, multi.ResourceRecordSet.MultiValueAnswer = new("a"), new(true)
	refused(t, errOf(change(t, host, zone, alias)), "InvalidChangeBatch", "exactly one")
	refused(t, errOf(change(t, host, zone, multi)), "InvalidChangeBatch", "exactly one")

	multi.ResourceRecordSet.ResourceRecords = multi.ResourceRecordSet.ResourceRecords[:1]
	must(change(t, host, zone, edit("CREATE", name, "10.0.0.3")))
	refused(t, errOf(change(t, host, zone, multi)), "InvalidChangeBatch", "a simple rrset exists")
	must(change(t, host, zone, edit("DELETE", name, "10.0.0.3"), multi))
}
