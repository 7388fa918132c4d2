package fake_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
)

func TestACustomPolicyIsOfferedTheFullestZoneAndMayNameAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var offered []string
		var inB *fake.Instance
		group := faketest.NewCloud(t, fake.Options{}).AddGroup(fake.GroupOptions{
			Zones: []string{"a", "b", "c"},
			Choose: func(candidates []fake.InstanceState, _ int) []string {
				for _, candidate := range candidates {
					offered = append(offered, candidate.Zone)
				}
				return []string{inB.ID()}
			},
		})
		group.SetDesired(4)
		inB = group.Instances()[1]
		group.SetDesired(3)
		pass(time.Second)
		equal(t, "zones offered", offered, []string{"a", "a"})
		equal(t, "zone and power of the one named", []any{inB.State().Zone, inB.State().Power}, []any{"b", fake.Gone})
	})
}
