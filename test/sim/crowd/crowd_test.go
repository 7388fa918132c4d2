package crowd_test

import (
	"testing"
	"time"

	"github.com/lastcalld/lastcall/test/sim/crowd"
)

func TestTwoHundredHostsLeaveOneRecordWithinAMinute(t *testing.T) {
	if testing.Short() {
		t.Skip("it is heavy under the race detector")
	}
	t.Parallel()
	if got := (crowd.Departure{Hosts: 200, Latency: 80 * time.Millisecond}).Run(t); got.Took > time.Minute || got.Calls > 6 {
		t.Errorf("got %+v, want a minute and 6 calls at most", got)
	}
}

func TestHostsWithSetsOfTheirOwnNeedOneChangeEach(t *testing.T) {
	t.Parallel()
	got := crowd.Departure{Hosts: 99, Latency: 300 * time.Millisecond, Scattered: true, OwnSets: true}.Run(t)
	if got.Took > time.Minute || got.Calls > 6 || got.Changes != 1 {
		t.Errorf("got %+v, want a minute, 6 calls and one change at most", got)
	}
}
