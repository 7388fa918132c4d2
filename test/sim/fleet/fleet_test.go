package fleet_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcalld/lastcall/test/sim/fleet"
)

type results map[fleet.Way]fleet.Result

// compare plays a scenario in each way, side by side, and holds lastcall's ways to
// the targets.
func compare(t *testing.T, scenario fleet.Scenario) results {
	var mu sync.Mutex
	all := results{}
	t.Run("way", func(t *testing.T) {
		for _, way := range fleet.Ways {
			t.Run(string(way), func(t *testing.T) {
				t.Parallel()
				synctest.Test(t, func(t *testing.T) {
					result := fleet.Run(t.Context(), scenario, way)
					mu.Lock()
					defer mu.Unlock()
					all[way] = result
				})
			})
		}
	})
	for way, r := range all {
		if !way.HasAgent() {
			continue
		}
		if r.CutOff+r.HooksExpired+r.LeftProtected > 0 {
			t.Errorf("%s: %d jobs cut off, %d hooks expired, %d instances left protected", way, r.CutOff, r.HooksExpired, r.LeftProtected)
		}
		if seconds := int(time.Duration(fleet.ScaleIn - fleet.Busy).Seconds()); r.Rereads > seconds {
			t.Errorf("%s: %d re-reads in %d seconds, want one a second at most", way, r.Rereads, seconds)
		}
		if toggling, ran := all[fleet.Toggling]; ran {
			if ours, theirs := r.ByPhase[fleet.Busy].All-r.Rereads, toggling.ByPhase[fleet.Busy].All; 20*ours > theirs {
				t.Errorf("%s: busy workers made %d calls, and toggling only %d", way, ours, theirs)
			}
		}
	}
	return all
}

func TestThrottledFleetLosesNoJob(t *testing.T) {
	scenario := fleet.Standard(30)
	scenario.Burst, scenario.Rate = 3, 0.5 // as tight as the standard limit is for 1,200
	all := compare(t, scenario)
	if r, ran := all[fleet.Nothing]; ran && r.CutOff == 0 {
		t.Error("the scenario costs an unguarded fleet no job, so it shows nothing")
	}
	if r, ran := all[fleet.Protection]; ran && (r.Calls.Throttled == 0 || r.AtWork == 0 || r.ScaledIn == 0 || r.Replaced == 0) {
		t.Errorf("want a fleet that is throttled, and still gets to work, scales in and is replaced: %+v", r)
	}
}
