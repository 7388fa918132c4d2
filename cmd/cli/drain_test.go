package cli

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
)

func TestAShutdownWaitsForTheDrainAndTheHookButNeverForLong(t *testing.T) {
	const never = 1000 * time.Hour
	for name, tc := range map[string]struct{ deadline, drained, hookDone, want time.Duration }{
		"all goes well":             {2 * time.Minute, time.Minute, 61 * time.Second, 61 * time.Second},
		"the drain is stuck":        {2 * time.Minute, never, never, 2*time.Minute + shutdownSlack},
		"the hook is stuck":         {48 * time.Hour, time.Minute, never, time.Minute + shutdownSlack},
		"drained long ago":          {-time.Hour, 0, 0, 0},
		"drained, with a hook left": {-time.Hour, 0, 2 * time.Second, 2 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			began, mayGoOn := time.Now(), shutdownMayGoOn()
			for ; ; time.Sleep(time.Second) {
				status := api.Status{Summary: api.Summary{State: api.Drained, Deadline: began.Add(tc.deadline)}}
				if time.Since(began) < tc.drained {
					status.State = api.Draining
				}
				if time.Since(began) < tc.hookDone {
					status.WaitingFor = "something"
				}
				if mayGoOn(status) {
					break
				}
			}
			if waited := time.Since(began); waited != tc.want {
				t.Errorf("%s: waited %s, want %s", name, waited, tc.want)
			}
		})
	}
}
