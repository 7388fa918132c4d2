package route53

import (
	"testing"
	"time"

	"github.com/lastcalld/lastcall/fake"
)

func TestAHostThatHasSeenItIsAloneWaitsForNoTurn(t *testing.T) {
	play(t, fake.ZoneOptions{}, func(s *scene) {
		for range 10 { // a turn comes by the clock, and so may be soon by chance
			s.shared(1, s.ip)
			s.env.Saved = nil
			s.Cloud.Inject(fake.Fault{On: "ChangeResourceRecordSets", Kind: fake.Throttle, Times: 3})
			start := time.Now()
			s.must(s.run())
			s.wantValues()
			for _, call := range s.Cloud.Calls() {
				if took := call.Time.Sub(start); call.Operation == "ChangeResourceRecordSets" && took > 3*time.Second {
					s.t.Fatalf("three refusals held the change up for %s", took)
				}
			}
		}
	})
}
